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

void rope_reserve(ModelBuilder *b, Rope *rope) {
    if (!family_of(b->shape)->rotary) return;
    rope->qk_width = query_width(b->shape) + key_width(b->shape);
    memory_tensor(b->memory, &rope->table, "the RoPE table", PLACE_DEVICE, USE_OTHER, DTYPE_F32,
                  b->workload->length, b->shape->head_size);
    memory_reserve(b->memory, &rope->host_table, "the RoPE table", PLACE_PINNED, USE_OTHER,
                   tensor_bytes(rope->table));
}

/* Radians for each position, after the scaling that RopeConfig describes. */
static float frequency(const RopeConfig *r, int64_t pair, int64_t head_size) {
    float unscaled = 1 / powf((float)r->theta, (float)(2 * pair) / (float)head_size);
    double turns = r->context * unscaled / (2 * M_PI);
    double kept = r->context > 0 ? (turns - r->few_turns) / (r->many_turns - r->few_turns) : 0;
    kept = fmin(fmax(kept, 0), 1);
    return (float)(unscaled * (kept + (1 - kept) / r->factor));
}

/* The host computes the table, so it is the same on every device. It rounds to fp32 where
 * transformers does: at position 8,000 the last bit of an angle is already 0.001. */
void rope_start(Stream *s, const Rope *rope, const RopeConfig *config) {
    if (!rope->table.data) return;
    int64_t D = rope->table.cols;
    for (int64_t pair = 0; pair < D / 2; pair++) {
        float step = frequency(config, pair, D);
        for (int64_t position = 0; position < rope->table.rows; position++) {
            float angle = (float)position * step, *row = rope->host_table + position * D;
            row[pair] = cosf(angle);
            row[D / 2 + pair] = sinf(angle);
        }
    }
    s->device->copy(s, rope->table.data, rope->host_table, tensor_bytes(rope->table));
}
