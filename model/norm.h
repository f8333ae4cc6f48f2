/* model/norm.h: LayerNorm or RMSNorm over each row of (N, C):
 *
 *     y = (x - mean) * rstd * weight + bias        rstd = 1 / sqrt(variance + eps)
 *
 * RMSNorm takes the mean to be 0, and has no bias. A norm without a weight is one that the family
 * lacks: its y is x itself. */
#pragma once

#include "model/linear.h"

typedef struct {
    NormKind kind;
    float eps;
    Param *weight, *bias; /* the bias is optional */
    Linear *reader;       /* the block's linear layer that reads y, or NULL */
    Tensor stats;         /* (N, 2) fp32: each row's mean and rstd, saved for the backward pass */
} Norm;

typedef enum { OVERWRITE_DX, ADD_TO_DX } DxMode;

void norm_declare(ModelBuilder *b, Norm *norm, const char *name, int64_t width);
void norm_reserve(ModelBuilder *b, Norm *norm);

/* For the norm at the start of a branch, whose x is the residual stream. This reserves y too. */
void pre_norm_declare(ModelBuilder *b, Norm *norm, const char *name, Linear *reader);
void pre_norm_reserve(ModelBuilder *b, Norm *norm, Tensor *y, Tensor *x);

void norm_forward(Stream *s, const Norm *norm, Tensor y, Tensor x);
void norm_backward(Stream *s, const Norm *norm, Tensor dx, DxMode mode, Tensor dy, Tensor x);
