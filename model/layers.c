#include "model/layers.h"

static Tensor optional_value(const Param *param) {
    return param ? param->value : NO_TENSOR;
}

static Gradient optional_gradient(Param *param) {
    return param ? param_gradient(param) : (Gradient){0};
}

void linear_forward(Stream *s, const Linear *layer, Tensor y, Tensor x, Tensor residual) {
    s->run->matmul(s, &(Matmul){y, x, layer->weight->value, .transpose_b = layer->transposed,
                                .bias = optional_value(layer->bias), .addend = residual});
}

/* From y[n][o] = sum over i of x[n][i] * W[i][o] + b[o]:
 *
 *     db = sum of dy's rows        dW = x^T dy        dx = dy W^T
 *
 * dx comes last, so it may overwrite x. */
void linear_backward(Stream *s, const Linear *layer, Gradient dx, Tensor dy, Tensor x) {
    if (layer->bias) s->run->sum_rows(s, param_gradient(layer->bias), dy);
    Gradient dw = param_gradient(layer->weight);
    if (dw.tensor.data)
        s->run->matmul(s, &(Matmul){dw.tensor, layer->transposed ? dy : x,
                                    layer->transposed ? x : dy, .transpose_a = true,
                                    .addend = dw.accumulate ? dw.tensor : NO_TENSOR});
    if (dx.tensor.data)
        s->run->matmul(s, &(Matmul){dx.tensor, dy, layer->weight->value,
                                    .transpose_b = !layer->transposed,
                                    .addend = dx.accumulate ? dx.tensor : NO_TENSOR});
}

void norm_layer_forward(Stream *s, const Norm *layer, Normed out, Tensor x, Amax of_out) {
    s->run->norm_forward(s, layer->kind, out.y, out.stats, x, layer->weight->value,
                         optional_value(layer->bias), layer->eps, of_out);
}

void norm_layer_backward(Stream *s, const Norm *layer, Tensor dx, bool add_to_dx, Tensor dy,
                         Tensor x, Normed out) {
    s->run->norm_backward(s, layer->kind, (Gradient){dx, add_to_dx}, param_gradient(layer->weight),
                          optional_gradient(layer->bias), dy, x, layer->weight->value, out.stats);
}

void lookup_forward(Stream *s, const Param *table, Tensor y, Tensor ids, Tensor addend) {
    s->run->embedding_forward(s, y, table->value, ids, addend);
}

void lookup_backward(Stream *s, Param *table, Tensor dy, Tensor ids, int32_t padding) {
    if (!table->frozen) s->run->embedding_backward(s, param_gradient(table), dy, ids, padding);
}
