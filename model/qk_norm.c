#include "model/qk_norm.h"

static Tensor columns_of(const QkNormPart *part, Tensor x) {
    return tensor_cols(x, part->first, part->width);
}

void qk_norm_forward(Stream *s, const QkNorm *qk, Tensor qkv) {
    if (!qk->input.data) return;
    s->run->convert(s, qk->input, tensor_cols(qkv, 0, qk->input.cols));
    for (const QkNormPart *p = qk->parts; p < qk->parts + COUNT(qk->parts); p++)
        s->run->head_norm_forward(s, p->norm.kind, columns_of(p, qkv), p->norm.stats,
                                  columns_of(p, qk->input), p->norm.weight->value, p->norm.eps);
}

void qk_norm_backward(Stream *s, const QkNorm *qk, Tensor dqkv) {
    if (!qk->input.data) return;
    for (const QkNormPart *p = qk->parts; p < qk->parts + COUNT(qk->parts); p++)
        s->run->head_norm_backward(s, p->norm.kind, columns_of(p, dqkv),
                                   param_gradient(p->norm.weight), columns_of(p, qk->input),
                                   p->norm.weight->value, p->norm.stats);
}

void qk_norm_declare(ModelBuilder *b, QkNorm *qk) {
    QkNormKind kind = family_of(b->shape)->qk_norm;
    if (kind == NO_QK_NORM) return;
    int64_t Q = query_width(b->shape), K = key_width(b->shape), D = b->shape->head_size;
    *qk = (QkNorm){{{.first = 0, .width = Q}, {.first = Q, .width = K}}};
    norm_declare(b, &qk->parts[0].norm, b->names->q_norm, kind == QK_NORM_EACH_HEAD ? D : Q);
    norm_declare(b, &qk->parts[1].norm, b->names->k_norm, kind == QK_NORM_EACH_HEAD ? D : K);
}

void qk_norm_reserve(ModelBuilder *b, QkNorm *qk) {
    if (family_of(b->shape)->qk_norm == NO_QK_NORM) return;
    reserve_activation(b, &qk->input, "queries and keys before their norms",
                       query_width(b->shape) + key_width(b->shape));
    for (QkNormPart *p = qk->parts; p < qk->parts + COUNT(qk->parts); p++)
        reserve_statistics(b, &p->norm.stats, "a norm's statistics",
                           2 * p->width / p->norm.weight->count);
}
