/* Describes an attention problem to the kernels, and chooses among them. */
#include "kernels/cuda/attention.cuh"

#include <math.h>

/* A third of the L2 cache of an A100 or an H100. It changes the blocks' order, never a result. */
enum { BUNCH_BYTES = 16 << 20 };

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
    job.lead = (int)attention_lead(op);
    job.scale = (float)(1 / sqrt((double)size));
    job.boost = 1 / (1 - op->dropout.rate);
    job.bunch = (int)size_max(1, BUNCH_BYTES / head_bytes);
    return job;
}

void cuda_attention_forward(Stream *s, const Attention *op) {
    plain_attention_forward(s, describe(op));
}

void cuda_attention_backward(Stream *s, const AttentionGradients *grads, const Attention *op) {
    AttentionJob job = describe(op);
    job.grads = *grads;
    job.expected_dp = (float *)s->device->workspace;
    assert(op->q.rows * op->heads * (int64_t)sizeof(float) <= s->device->workspace_size);
    plain_attention_backward(s, job);
}
