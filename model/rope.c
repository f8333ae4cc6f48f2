/* The table of cosines and sines by which rotary positions turn queries and keys.
 * The host computes it, so it is the same on every device. It rounds to fp32 where transformers
 * does: at position 8,000 the last bit of an angle is already 0.001. */
#include "model/rope.h"

static float frequency(const RopeConfig *r, int64_t pair, int64_t head_size) {
    float plain = 1 / powf((float)r->theta, (float)(2 * pair) / (float)head_size);
    double turns = r->context * plain / (2 * M_PI);
    double kept = r->context > 0 ? (turns - r->few_turns) / (r->many_turns - r->few_turns) : 0;
    kept = fmin(fmax(kept, 0), 1);
    return (float)(plain * (kept + (1 - kept) / r->factor));
}

void rope_fill_table(Model *model) {
    Stream *s = model->params->stream;
    Tensor table = model->angles;
    if (!table.data) return;
    int64_t half = table.cols / 2;
    for (int64_t pair = 0; pair < half; pair++) {
        float step = frequency(&model->shape.rope, pair, table.cols);
        for (int64_t position = 0; position < table.rows; position++) {
            float angle = (float)position * step, *row = model->host_angles + position * table.cols;
            row[pair] = cosf(angle);
            row[half + pair] = sinf(angle);
        }
    }
    s->device->copy(s, table.data, model->host_angles, tensor_bytes(table));
}
