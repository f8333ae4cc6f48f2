#include "model/linears.h"

/* The columns of y that belong to one of the layers. */
static Tensor part_of(Tensor y, const Linears *layers, int part) {
    int64_t first = 0;
    for (int i = 0; i < part; i++) first += linear_outputs(&layers->parts[i]);
    return tensor_cols(y, first, linear_outputs(&layers->parts[part]));
}

void linears_forward(Stream *s, const Linears *layers, Tensor y, Tensor x, Tensor residual) {
    Float8Input *input = layers->input;
    Float8Matrix codes = input ? float8_cast_input(s, input, x, true) : (Float8Matrix){0};
    for (int i = 0; i < layers->count; i++) {
        const Linear *layer = &layers->parts[i];
        if (input && layer->weight->in_float8)
            float8_linear_forward(s, input->float8, layer, part_of(y, layers, i), codes, residual);
        else
            linear_forward(s, layer, part_of(y, layers, i), x, residual);
    }
}

/* x reaches y by every part, so its gradient is the sum of theirs. */
void linears_backward(Stream *s, const Linears *layers, Tensor dx, Tensor dy, Tensor x) {
    Float8Input *input = layers->input;
    Float8Matrix codes = input ? float8_recall_input(s, input, x) : (Float8Matrix){0};
    for (int i = 0; i < layers->count; i++) {
        const Linear *layer = &layers->parts[i];
        Gradient sum = {dx, i > 0};
        if (input && layer->weight->in_float8)
            float8_linear_backward(s, input->float8, layer, i, sum, part_of(dy, layers, i), x,
                                   codes);
        else
            linear_backward(s, layer, sum, part_of(dy, layers, i), x);
    }
}

void linears_keep_input(Stream *s, const Linears *layers, Tensor x) {
    if (layers->input) float8_cast_input(s, layers->input, x, false);
}

Amax linears_watch_input(Stream *s, const Linears *layers, Tensor x) {
    return layers->input ? float8_watch_input(s, layers->input, x) : NO_AMAX;
}

Amax linears_watch_gradient(Stream *s, const Linears *layers, int part, Tensor dy) {
    if (part >= layers->count || !layers->parts[part].weight->in_float8) return NO_AMAX;
    return float8_watch_gradient(s, layers->input->float8, part, part_of(dy, layers, part));
}
