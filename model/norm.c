#include "model/norm.h"

void norm_forward(Stream *s, const Norm *norm, Tensor y, Tensor x) {
    s->run->norm_forward(s, norm->kind, y, tensor_rows(norm->stats, 0, x.rows), x,
                         norm->weight->value, norm->bias ? norm->bias->value : NO_TENSOR, norm->eps,
                         linear_will_read(s, norm->reader, y));
}

void norm_backward(Stream *s, const Norm *norm, Tensor dx, DxMode mode, Tensor dy, Tensor x) {
    Gradient dweight = param_gradient(norm->weight);
    Gradient dbias = norm->bias ? param_gradient(norm->bias) : (Gradient){0};
    s->run->norm_backward(s, norm->kind, (Gradient){dx, mode == ADD_TO_DX}, dweight, dbias, dy, x,
                          norm->weight->value, tensor_rows(norm->stats, 0, x.rows));
}

void norm_declare(ModelBuilder *b, Norm *norm, const char *name, const Linear *reader) {
    int64_t C = b->shape->d_model;
    *norm = (Norm){family_of(b->shape)->norm, (float)b->shape->norm_eps, .reader = reader};
    norm->weight = declare_param(b, name, ".weight", 0, C, (Init){.mean = 1});
    if (norm->kind == LAYER_NORM) norm->bias = declare_param(b, name, ".bias", 0, C, (Init){0});
}

void norm_reserve(ModelBuilder *b, Norm *norm) {
    reserve_statistics(b, &norm->stats, "a norm's statistics", 2);
}
