/* model/mlp.h: a block's second branch, out = x + mlp(norm(x)). */
#pragma once

#include "model/branch_end.h"

typedef struct {
    Norm norm;
    Linear up_proj;
    Activation function;
    BranchEnd down_proj;

    Tensor normed, dnormed; /* (N, C) */
    Tensor hidden;    /* (N, F), or (N, 2 F) if gated: the gate, and then what it multiplies */
    Tensor activated; /* (N, F) */
} Mlp;

void mlp_declare(ModelBuilder *b, Mlp *m);
void mlp_reserve(ModelBuilder *b, Mlp *m, Tensor *x);
void mlp_forward(Stream *s, const Mlp *m, Tensor out, Tensor x, const Batch *batch);
void mlp_backward(Stream *s, const Mlp *m, Tensor dresidual, Tensor x, const Batch *batch);
