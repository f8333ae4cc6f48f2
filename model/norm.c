#include "model/norm.h"

void norm_forward(Stream *s, const Norm *norm, Tensor y, Tensor x) {
    if (!norm->weight) return;
    s->run->norm_forward(s, norm->kind, y, tensor_rows(norm->stats, 0, x.rows), x,
                         norm->weight->value, norm->bias ? norm->bias->value : NO_TENSOR, norm->eps,
                         linear_will_read(s, norm->reader, y));
}

void norm_backward(Stream *s, const Norm *norm, Tensor dx, DxMode mode, Tensor dy, Tensor x) {
    if (!norm->weight) {
        s->run->dropout(s, dx, dy, mode == ADD_TO_DX ? dx : NO_TENSOR, (Dropout){0}); /* a sum */
        return;
    }
    Gradient dweight = param_gradient(norm->weight);
    Gradient dbias = norm->bias ? param_gradient(norm->bias) : (Gradient){0};
    s->run->norm_backward(s, norm->kind, (Gradient){dx, mode == ADD_TO_DX}, dweight, dbias, dy, x,
                          norm->weight->value, tensor_rows(norm->stats, 0, x.rows));
}

void norm_declare(ModelBuilder *b, Norm *norm, const char *name, int64_t width) {
    *norm = (Norm){family_of(b->shape)->norm, (float)b->shape->norm_eps};
    Init unit_gain = {.mean = 1 - norm_gain_offset(norm->kind)};
    norm->weight = declare_param(b, name, ".weight", 0, width, unit_gain);
    if (norm->kind == LAYER_NORM) norm->bias = declare_param(b, name, ".bias", 0, width, (Init){0});
}

void norm_reserve(ModelBuilder *b, Norm *norm) {
    reserve_statistics(b, &norm->stats, "a norm's statistics", 2);
}

void pre_norm_declare(ModelBuilder *b, Norm *norm, const char *name, Linear *reader) {
    if (family_of(b->shape)->norm_placement != POST_NORM)
        norm_declare(b, norm, name, b->shape->d_model);
    norm->reader = reader;
}

void pre_norm_reserve(ModelBuilder *b, Norm *norm, Tensor *y, Tensor *x) {
    if (!norm->weight) {
        linear_borrow_input(b, norm->reader, y, x);
        return;
    }
    norm_reserve(b, norm);
    linear_reserve_input(b, norm->reader, y, "a norm's output", &b->scratch[SCRATCH_NORMED]);
}
