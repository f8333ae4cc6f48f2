/* kernels/cuda/attention.cuh: what the plain and the flash attention kernels share.
 * kernels/reference/attention.c has the mathematics.
 *
 * Both have three kernels. In each kernel, a block owns some rows of a result in one head, keeps
 * their sums in registers, and loops over tiles along the other side of the score matrix:
 *
 *     forward     owns queries and loops over keys; writes out and lse
 *     queries     does the same; writes dq, and expected_dp for the next kernel
 *     keys        owns keys and loops over the queries of a whole GQA group; writes dk and dv
 *
 * So the backward pass computes each score twice. In return, no two blocks add to the same element,
 * and the result does not depend on the order in which blocks run.
 *
 * A position within a sequence is an int; an offset into memory has 64 bits. */
#pragma once

#include <float.h>
#include <math.h>

#include "kernels/cuda/launch.cuh"

/* An array stays in registers only if every loop that indexes it is unrolled. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is a name being declared */
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

struct AttentionJob {
    Attention op;
    AttentionGradients grads;
    float *expected_dp;        /* (batch, heads, queries): dout . out, in the workspace */
    int max_queries, max_keys; /* of any sequence; the grid is sized for these */
    SequenceMask mask;  /* what all sequences share, until begin_task picks the block's own */
    int heads, group;   /* `group` heads of q share one head of k and v */
    int size;           /* of a head */
    float scale;        /* of the scores */
    float scale_base_2; /* that times log2(e), for fast_exp2 */
    float keep_scale;   /* dropout's factor for what it keeps */
    int wave;           /* see begin_task */
};

/* For bf16, with heads of up to FLASH_LARGEST_HEAD whose rows are whole, aligned 16-byte chunks. */
enum { FLASH_LARGEST_HEAD = 256 };
void flash_attention_forward(Stream *s, const AttentionJob &job);
void flash_attention_backward(Stream *s, const AttentionJob &job);

/* The online softmax's maximum before any score. A window may hide the whole first tile from a
 * query, and -inf less -inf would be NaN. */
static const float NO_MAXIMUM = -FLT_MAX;

/* What one block does: tile number `tile` of one head, which is a query head or a key head. */
struct Task {
    int sequence, head, tile;
};

/* Causal tiles differ in their work, and a GPU finishes soonest if the long ones start first. But
 * the tiles of a head should run together, while its keys and values are in the L2 cache. So heads
 * run in waves, and within a wave the highest tile numbers go first.
 *
 * In a packed batch, a tile may lie past the end of its sequence. Its block returns at once. */
DEVICE Task begin_task(AttentionJob &job, int heads) {
    unsigned all_heads = (unsigned)job.op.batch * heads, tiles = gridDim.x / all_heads;
    unsigned from_end = gridDim.x - 1 - blockIdx.x;
    unsigned first = from_end / tiles / job.wave * job.wave;
    unsigned count = min((unsigned)job.wave, all_heads - first), at = from_end - first * tiles;
    unsigned head = first + at % count;
    job.mask = mask_sequence(job.op.mask, job.mask, head / heads);
    return {(int)(head / heads), (int)(head % heads), (int)(at / count)};
}

DEVICE float &lse_at(const AttentionJob &job, int head, int query) {
    return ((float *)job.op.lse.data)[(job.mask.first_query + query) * job.op.lse.stride + head];
}

DEVICE float &expected_dp_at(const AttentionJob &job, int head, int query) {
    int64_t first = job.mask.first_query * job.heads + (int64_t)head * job.mask.queries;
    return job.expected_dp[first + query];
}

/* A probability's index in the dropout mask. */
DEVICE uint64_t dropout_index(const AttentionJob &job, int sequence, int head, int query, int key) {
    return (((int64_t)sequence * job.heads + head) * job.max_keys + key) * job.max_queries + query;
}
