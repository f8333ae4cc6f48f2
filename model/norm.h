/* model/norm.h: LayerNorm or RMSNorm over each row of (N, C):
 *
 *     y = (x - mean) * rstd * weight + bias        rstd = 1 / sqrt(variance + eps)
 *
 * RMSNorm takes the mean to be 0, and has no bias. */
#pragma once

#include "model/linear.h"

typedef struct {
    NormKind kind;
    float eps;
    Param *weight, *bias; /* the bias is optional */
    const Linear *reader; /* the block's linear layer that reads y, or NULL */
    Tensor stats;         /* (N, 2) fp32: each row's mean and rstd, saved for the backward pass */
} Norm;

typedef enum { OVERWRITE_DX, ADD_TO_DX } DxMode;

void norm_declare(ModelBuilder *b, Norm *norm, const char *name, const Linear *reader);
void norm_reserve(ModelBuilder *b, Norm *norm);
void norm_forward(Stream *s, const Norm *norm, Tensor y, Tensor x);
void norm_backward(Stream *s, const Norm *norm, Tensor dx, DxMode mode, Tensor dy, Tensor x);
