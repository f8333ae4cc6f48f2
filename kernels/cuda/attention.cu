/* Describes an attention problem to the kernels, and chooses among them. */
#include "kernels/cuda/attention.cuh"

/* A bunch's keys and values fill at most about a third of the L2 cache of an A100 or an H100. This
 * changes the order of the blocks, and never a result. */
enum { BUNCH_BYTES = 16 << 20, LARGEST_BUNCH = 64 };

static AttentionJob describe(const Attention *op) {
    int64_t queries = op->q.rows / op->batch, keys = op->k.rows / op->batch;
    int64_t size = op->q.cols / op->heads;
    assert(size_max(queries, keys) < 1 << 30 && (op->bidirectional || keys >= queries));
    int64_t head_bytes = 2 * keys * size * DTYPES[op->k.dtype].size;
    AttentionJob job = {*op};
    job.queries = (int)queries;
    job.keys = (int)keys;
    job.heads = (int)op->heads;
    job.group = (int)attention_group(op);
    job.size = (int)size;
    job.lead = (int)attention_offset(op);
    job.scale = (float)(1 / sqrt((double)size));
    job.scale_base_2 = (float)(M_LOG2E / sqrt((double)size));
    job.boost = 1 / (1 - op->dropout.rate);
    job.bunch = (int)size_min(LARGEST_BUNCH, ceil_div(BUNCH_BYTES, head_bytes));
    return job;
}

static bool suits_copies(const Tensor &t) {
    bool fits_ints = t.rows <= INT32_MAX && 2 * t.stride <= INT32_MAX;
    return fits_ints && t.dtype == DTYPE_BF16 && (uintptr_t)t.data % 16 == 0 && t.stride % 8 == 0;
}

static bool suits_flash(const AttentionJob &job) {
    return job.size % 8 == 0 && job.size <= FLASH_LARGEST_HEAD && suits_copies(job.op.out) &&
           suits_copies(job.op.q) && suits_copies(job.op.k) && suits_copies(job.op.v);
}

void cuda_attention_forward(Stream *s, const Attention *op) {
    AttentionJob job = describe(op);
    if (suits_flash(job))
        flash_attention_forward(s, job);
    else
        plain_attention_forward(s, job);
}

void cuda_attention_backward(Stream *s, const AttentionGradients *grads, const Attention *op) {
    AttentionJob job = describe(op);
    job.grads = *grads;
    job.expected_dp = (float *)s->device->workspace;
    assert(op->q.rows * op->heads * (int64_t)sizeof(float) <= s->device->workspace_size);
    if (suits_flash(job) && suits_copies(grads->dq) && suits_copies(grads->dk) &&
        suits_copies(grads->dv) && suits_copies(grads->dout))
        flash_attention_backward(s, job);
    else
        plain_attention_backward(s, job);
}
