/* kernels/cuda/attention.cuh: what the plain and the flash attention kernels share.
 * kernels/reference/attention.c has the mathematics.
 *
 * Both have three kernels. In each, a block owns some rows of a result in one head, keeps their
 * sums in registers, and walks through the other side of the table of scores tile by tile:
 *
 *     forward     owns queries and walks through keys; writes out and lse
 *     queries     does the same; writes dq, and expected_dp for the next kernel
 *     keys        owns keys and walks through the queries of a whole group; writes dk and dv
 *
 * So the backward pass computes each score twice. In return no two blocks add to one element, and
 * the result does not depend on the order in which they run.
 *
 * A position within a sequence is an int; an offset into memory has 64 bits. */
#pragma once

#include <math.h>

#include "kernels/cuda/launch.cuh"

/* An array stays in registers only if every loop that indexes it is unrolled. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is a name being declared */
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

struct AttentionJob {
    Attention op;
    AttentionGradients grads;
    float *expected_dp; /* (batch, heads, queries): dout . out, in the workspace */
    int queries, keys;  /* of one sequence */
    int heads, group;   /* `group` heads of q share one head of k and v */
    int size;           /* of a head */
    int lead;           /* query i sees the keys up to i + lead */
    float scale;        /* 1 / sqrt(size) */
    float scale_base_2; /* that times log2(e), for fast_exp2 */
    float boost;        /* dropout's factor for what it keeps */
    int bunch;          /* see find_task */
};

/* For any dtype, head size and alignment. */
void plain_attention_forward(Stream *s, const AttentionJob &job);
void plain_attention_backward(Stream *s, const AttentionJob &job);

/* For bf16, with heads of up to FLASH_LARGEST_HEAD whose rows are whole, aligned 16-byte chunks. */
enum { FLASH_LARGEST_HEAD = 128 };
void flash_attention_forward(Stream *s, const AttentionJob &job);
void flash_attention_backward(Stream *s, const AttentionJob &job);

/* What one block does: tile number `tile` of one head, which is a query head or a key head. */
struct Task {
    int sequence, head, tile;
};

/* Causal tiles differ in their work, and a GPU finishes soonest if the long ones start first. But
 * the tiles of a head should run together, while what they all read is in the L2 cache. So heads go
 * in bunches, and within a bunch the highest tile numbers go first. */
DEVICE Task find_task(const AttentionJob &job, int heads) {
    unsigned all_heads = (unsigned)job.op.batch * heads, tiles = gridDim.x / all_heads;
    unsigned from_end = gridDim.x - 1 - blockIdx.x;
    unsigned first = from_end / tiles / job.bunch * job.bunch;
    unsigned count = min((unsigned)job.bunch, all_heads - first), at = from_end - first * tiles;
    unsigned head = first + at % count;
    return {(int)(head / heads), (int)(head % heads), (int)(at / count)};
}

DEVICE bool sees(const AttentionJob &job, int query, int key) {
    return key <= query + job.lead && key < job.keys;
}

/* How many keys the queries before `end` see between them. */
DEVICE int keys_in_sight(const AttentionJob &job, int end) {
    return min(job.keys, end + job.lead);
}

DEVICE int first_to_see(const AttentionJob &job, int key) {
    return max(0, key - job.lead);
}

DEVICE int64_t head_number(const AttentionJob &job, int sequence, int head) {
    return (int64_t)sequence * job.heads + head;
}

DEVICE float &lse_at(const AttentionJob &job, int sequence, int head, int query) {
    int64_t row = (int64_t)sequence * job.queries + query;
    return ((float *)job.op.lse.data)[row * job.op.lse.stride + head];
}

DEVICE float &expected_dp_at(const AttentionJob &job, int sequence, int head, int query) {
    return job.expected_dp[head_number(job, sequence, head) * job.queries + query];
}

/* The number that dropout knows a probability by. */
DEVICE uint64_t dropout_index(const AttentionJob &job, int sequence, int head, int query, int key) {
    return (head_number(job, sequence, head) * job.keys + key) * job.queries + query;
}
