#include "model/layers.h"

void linear_forward(Stream *s, const Linear *layer, Tensor y, Tensor x, Tensor residual) {
    s->run->matmul(s, &(Matmul){y, x, layer->weight->value, .transpose_b = layer->transposed,
                                .bias = layer->bias ? layer->bias->value : NO_TENSOR,
                                .addend = residual});
}

/* From y[n][o] = sum over i of x[n][i] * W[i][o] + b[o]:
 *
 *     db = sum of dy's rows        dW = x^T dy        dx = dy W^T
 *
 * dx comes last, so it may overwrite x. */
void linear_backward(Stream *s, const Linear *layer, Tensor dx, Tensor dy, Tensor x) {
    if (layer->bias) s->run->sum_rows(s, param_gradient(layer->bias), dy);
    Gradient dw = param_gradient(layer->weight);
    if (dw.tensor.data)
        s->run->matmul(s, &(Matmul){dw.tensor, layer->transposed ? dy : x,
                                    layer->transposed ? x : dy, .transpose_a = true,
                                    .addend = dw.accumulate ? dw.tensor : NO_TENSOR});
    s->run->matmul(s, &(Matmul){dx, dy, layer->weight->value, .transpose_b = !layer->transposed});
}

void norm_forward(Stream *s, const Norm *layer, Normed out, Tensor x) {
    s->run->layernorm_forward(s, out.y, out.stats, x, layer->weight->value, layer->bias->value,
                              layer->eps);
}

void norm_backward(Stream *s, const Norm *layer, Tensor dx, bool add_to_dx, Tensor dy, Tensor x,
                   Normed out) {
    s->run->layernorm_backward(s, dx, add_to_dx, param_gradient(layer->weight),
                               param_gradient(layer->bias), dy, x, layer->weight->value, out.stats);
}

void lookup_forward(Stream *s, const Param *table, Tensor y, Tensor ids, Tensor addend) {
    s->run->embedding_forward(s, y, table->value, ids, addend);
}

void lookup_backward(Stream *s, Param *table, Tensor dy, Tensor ids) {
    if (!table->frozen) s->run->embedding_backward(s, param_gradient(table), dy, ids);
}
