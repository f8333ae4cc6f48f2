/* model/branch_end.h: how attention and the MLP both end. A linear layer projects back to C, and
 * the result joins the residual stream:
 *
 *     out = residual + dropout(post_norm(x W + b))
 *
 * Most models have neither the dropout nor the norm, and then this is one matmul. */
#pragma once

#include "model/norm.h"

typedef struct {
    Linear linear;
    Norm post_norm;
    DropoutSite site;
    Tensor projected, dprojected; /* (N, C): the post-norm's input */
    Tensor dropped;               /* (N, C): the gradient after dropout's mask */
} BranchEnd;

void branch_end_declare(ModelBuilder *b, BranchEnd *end, const char *name, const char *norm_name,
                        int64_t in, bool has_bias, DropoutSite site);
void branch_end_reserve(ModelBuilder *b, BranchEnd *end);

/* Without an `out`, forward computes only what backward will read. dx may overwrite x. */
void branch_end_forward(Stream *s, const BranchEnd *end, Tensor out, Tensor x, Tensor residual,
                        const Batch *batch);
void branch_end_backward(Stream *s, const BranchEnd *end, Tensor dx, Tensor dout, Tensor x,
                         const Batch *batch);
