/* model/layers.h: the layers that have weights, each with its backward pass.
 *
 * `dy` is the gradient of the loss with respect to y. A backward pass takes dy and what the forward
 * pass read, contributes to the weights' gradients, and gives dx. */
#pragma once

#include "model/arch/family.h"
#include "params/params.h"

typedef struct {
    Param *weight; /* (in, out), or (out, in) if transposed */
    Param *bias;   /* optional */
    bool transposed;
    float *largest; /* in float8: the weight's largest magnitudes, from forward to backward */
} Linear;

static inline int64_t linear_outputs(const Linear *layer) {
    return layer->transposed ? layer->weight->value.rows : layer->weight->value.cols;
}

/* y = x W + b + residual, which is optional. So is dx. */
void linear_forward(Stream *s, const Linear *layer, Tensor y, Tensor x, Tensor residual);
void linear_backward(Stream *s, const Linear *layer, Gradient dx, Tensor dy, Tensor x);

typedef struct {
    NormKind kind;
    Param *weight;
    Param *bias; /* optional */
    float eps;
} Norm;

/* What a norm leaves for the backward pass. */
typedef struct {
    Tensor y;     /* (N, C) */
    Tensor stats; /* (N, 2) */
} Normed;

void norm_layer_forward(Stream *s, const Norm *layer, Normed out, Tensor x, Amax of_out);
void norm_layer_backward(Stream *s, const Norm *layer, Tensor dx, bool add_to_dx, Tensor dy,
                         Tensor x, Normed out);

/* y[n] = table[ids[n]] + addend[n], which is optional. */
void lookup_forward(Stream *s, const Param *table, Tensor y, Tensor ids, Tensor addend);
void lookup_backward(Stream *s, Param *table, Tensor dy, Tensor ids, int32_t padding);
