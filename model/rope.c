#include "model/rope.h"

void rope_forward(Stream *s, const Rope *rope, Tensor qkv, Tensor positions) {
    if (!rope->table.data) return;
    s->run->rope(s, tensor_cols(qkv, 0, rope->qk_width), positions, rope->table, 1);
}

/* The transpose of a rotation is the rotation by the opposite angle. */
void rope_backward(Stream *s, const Rope *rope, Tensor dqkv, Tensor positions) {
    if (!rope->table.data) return;
    s->run->rope(s, tensor_cols(dqkv, 0, rope->qk_width), positions, rope->table, -1);
}

void ropes_reserve(ModelBuilder *b, Rope ropes[ROPE_COUNT]) {
    const ModelShape *shape = b->shape;
    for (int64_t layer = 0; layer < shape->layers; layer++) {
        RopeId id = layer_spec(shape, layer).rope;
        Rope *rope = &ropes[id];
        if (id == NO_ROPE || rope->config) continue;
        rope->config = id == LOCAL_ROPE ? &shape->local_rope : &shape->rope;
        rope->qk_width = query_width(shape) + key_width(shape);
        memory_tensor(b->memory, &rope->table, "the RoPE table", PLACE_DEVICE, USE_OTHER, DTYPE_F32,
                      b->workload->length, shape->head_size);
        memory_reserve(b->memory, &rope->host_table, "the RoPE table", PLACE_PINNED, USE_OTHER,
                       tensor_bytes(rope->table));
    }
}

/* The number of the pair, not always whole, that makes so many turns in the original context. */
static double pair_with_turns(const RopeConfig *r, double turns, int64_t head_size) {
    return (double)head_size * log(r->context / (turns * 2 * M_PI)) / (2 * log(r->theta));
}

/* Llama 3 blends evenly by a pair's turns, but YaRN by its number. */
static float yarn_frequency(const RopeConfig *r, float period, int64_t pair, int64_t head_size) {
    double first = pair_with_turns(r, r->many_turns, head_size);
    double last = pair_with_turns(r, r->few_turns, head_size);
    first = fmax(r->truncates ? floor(first) : first, 0);
    last = fmin(r->truncates ? ceil(last) : last, (double)head_size - 1);
    float ramp = ((float)pair - (float)first) / (float)(last == first ? 0.001 : last - first);
    float kept = 1 - fminf(fmaxf(ramp, 0), 1);
    return 1 / ((float)r->factor * period) * (1 - kept) + 1 / period * kept;
}

float rope_frequency(const RopeConfig *r, int64_t pair, int64_t head_size) {
    float period = powf((float)r->theta, (float)(2 * pair) / (float)head_size); /* of a radian */
    float unscaled = 1 / period;
    if (r->scaling == ROPE_UNSCALED) return unscaled;
    if (r->scaling == ROPE_YARN) return yarn_frequency(r, period, pair, head_size);
    double turns = r->context * unscaled / (2 * M_PI), kept = 0;
    if (r->scaling == ROPE_LLAMA3)
        kept = fmin(fmax((turns - r->few_turns) / (r->many_turns - r->few_turns), 0), 1);
    return (float)(unscaled * (kept + (1 - kept) / r->factor));
}

/* The host computes the table, so it is the same on every device. It rounds to fp32 where
 * transformers does: at position 8,000 the last bit of an angle is already 0.001. */
void rope_start(Stream *s, const Rope *rope) {
    if (!rope->table.data) return;
    const RopeConfig *config = rope->config;
    float gain = config->scaling == ROPE_YARN ? (float)config->attention_factor : 1;
    int64_t D = rope->table.cols;
    for (int64_t pair = 0; pair < D / 2; pair++) {
        float step = rope_frequency(config, pair, D);
        for (int64_t position = 0; position < rope->table.rows; position++) {
            float angle = (float)position * step, *row = rope->host_table + position * D;
            row[pair] = cosf(angle) * gain;
            row[D / 2 + pair] = sinf(angle) * gain;
        }
    }
    s->device->copy(s, rope->table.data, rope->host_table, tensor_bytes(rope->table));
}
