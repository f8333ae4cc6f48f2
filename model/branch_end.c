#include "model/branch_end.h"

static Dropout mask_of(const BranchEnd *end, Tensor y, const Batch *batch) {
    return batch_dropout(batch, end->linear.block, end->site, batch->length * y.cols);
}

void branch_end_forward(Stream *s, const BranchEnd *end, Tensor out, Tensor x, Tensor residual,
                        const Batch *batch) {
    if (end->post_norm.weight) {
        linear_forward(s, &end->linear, end->projected, x);
        /* Backward needs the norm's statistics, so without an `out` its output goes to waste. */
        norm_forward(s, &end->post_norm, out.data ? out : end->dprojected, end->projected);
    } else if (!out.data) {
        linear_save_input(s, &end->linear, x);
    } else if (batch->dropout > 0) {
        linear_forward(s, &end->linear, out, x);
    } else {
        linear_add_forward(s, &end->linear, out, x, residual); /* the matmul adds it on the way */
        return;
    }
    if (out.data) s->run->dropout(s, out, out, residual, mask_of(end, out, batch));
}

void branch_end_backward(Stream *s, const BranchEnd *end, Tensor dx, Tensor dout, Tensor x,
                         const Batch *batch) {
    if (batch->dropout > 0) {
        s->run->dropout(s, end->dropped, dout, NO_TENSOR, mask_of(end, dout, batch));
        dout = end->dropped;
    }
    if (end->post_norm.weight) {
        norm_backward(s, &end->post_norm, end->dprojected, OVERWRITE_DX, dout, end->projected);
        dout = end->dprojected;
    }
    linear_backward(s, &end->linear, dx, dout, x);
}

void branch_end_declare(ModelBuilder *b, BranchEnd *end, const char *name, const char *norm_name,
                        int64_t in, bool has_bias, DropoutSite site) {
    /* The residual stream sums 2 * layers branches, and its variance should not grow with depth. */
    float std = INIT_STD / sqrtf(2 * (float)b->shape->layers);
    end->site = site;
    linear_declare(b, &end->linear, name, in, b->shape->d_model, std, has_bias);
    if (family_of(b->shape)->norm_placement != PRE_NORM)
        norm_declare(b, &end->post_norm, norm_name, b->shape->d_model);
}

void branch_end_reserve(ModelBuilder *b, BranchEnd *end) {
    int64_t C = b->shape->d_model;
    if (b->workload->drops) reserve_gradient(b, &end->dropped, SCRATCH_BRANCH, C);
    if (!end->post_norm.weight) return;
    norm_reserve(b, &end->post_norm);
    reserve_activation(b, &end->projected, "a post-norm's input", C);
    reserve_gradient(b, &end->dprojected, SCRATCH_PROJECTED, C);
}
