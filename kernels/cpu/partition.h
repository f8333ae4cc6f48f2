/* kernels/cpu/partition.h: which thread computes what.
 *
 * Sums are cut at places that depend only on shapes. The number of threads decides only which
 * thread computes which outputs, so it cannot change a result. tests/unit/thread_partition.c
 * measures how evenly the work is spread. */
#pragma once

#include "base/threads.h"
#include "kernels/kernels.h"

typedef struct {
    int64_t first, count;
} Span;

/* Part `index` of `parts` nearly equal parts of [0, length), cut at multiples of `grain`. Empty
 * past the last. */
static inline Span span_part(int64_t length, int64_t grain, int64_t parts, int64_t index) {
    int64_t grains = ceil_div(length, grain);
    int64_t first = size_min(grains * index / parts * grain, length);
    return (Span){first, size_min(grains * (index + 1) / parts * grain, length) - first};
}

/* span_part, for as few parts of `whole` as keep each within `limit`. Empty past the last. */
static inline Span span_block(Span whole, int64_t grain, int64_t limit, int64_t index) {
    Span part = span_part(whole.count, grain, ceil_div(whole.count, limit), index);
    return (Span){whole.first + part.first, part.count};
}

static inline Tensor rows_in(Tensor t, Span rows) {
    return tensor_rows(t, rows.first, rows.count);
}

static inline Tensor block_in(Tensor t, Span rows, Span cols) {
    return tensor_block(t, rows.first, rows.count, cols.first, cols.count);
}

/* Part of a matmul's operand, as it is stored. */
static inline Tensor operand_block(Tensor t, bool transposed, Span rows, Span cols) {
    return transposed ? block_in(t, cols, rows) : block_in(t, rows, cols);
}

enum { PIECE = 1 << 14 }; /* what a thread takes of one long row, such as a shard */

/* Piece `index` of [0, length), where all but the last have `size` elements. */
static inline Span span_piece(int64_t length, int64_t size, int64_t index) {
    return (Span){index * size, size_min(size, length - index * size)};
}

static inline Tensor cols_in(Tensor t, Span cols) {
    return tensor_cols(t, cols.first, cols.count);
}

typedef struct {
    Span rows, cols;
} Rectangle;

/* A thread's part of an (M, N) matmul. Among the grids with at most one rectangle per thread, this
 * picks the one whose largest rectangle is cheapest: 61 threads do better as 6 x 10 than as 1 x 61.
 * A rectangle's cost is its area, plus packing its columns of b and loading its rows of a. */
static inline Rectangle matmul_share(int64_t M, int64_t N, int64_t tile_cols, int threads,
                                     int thread) {
    int64_t best_down = 1, best_cost = INT64_MAX;
    for (int64_t down = 1; down <= threads; down++) {
        int64_t rows = size_min(round_up(ceil_div(M, down), 16), M);
        int64_t cols = size_min(round_up(ceil_div(N, threads / down), tile_cols), N);
        int64_t cost = rows * cols + 24 * cols + 16 * rows;
        if (cost < best_cost) best_cost = cost, best_down = down;
    }
    return (Rectangle){span_part(M, 16, best_down, thread % best_down),
                       span_part(N, tile_cols, threads / best_down, thread / best_down)};
}

/* Column sums go in groups of at least SUM_ROWS rows. A task is SUM_COLS columns of a group. */
enum { MAX_GROUPS = 64, SUM_ROWS = 32, SUM_COLS = 64 };

static inline int64_t group_count(int64_t rows) {
    return size_min(ceil_div(rows, SUM_ROWS), MAX_GROUPS);
}

/* Attention's tiles are SPAN keys by SPAN queries. Keys can be divided more finely. */
enum { SPAN = 64, KEY_GRAIN = 32 };

/* Some queries of some heads, against some of the keys that those heads share. */
typedef struct {
    Span heads, queries, keys;
    bool for_queries; /* computes out or dq for these queries; needs all the keys */
    bool for_keys;    /* computes dk and dv for these keys; needs all the group's queries */
} AttentionTask;

/* A unit of work is a head, or a GQA group of heads in the backward pass. Threads take whole units
 * while there is one for each thread. The units left over are cut up: by queries for out and dq,
 * and by keys for dk and dv. Each output is still computed by one thread, with the same sums as in
 * a whole unit. But both kinds of piece need the scores and dp, so 5 matmuls become 7. */
typedef struct {
    int64_t queries, keys, unit_heads;
    bool backward;
    int64_t whole, cut;           /* units */
    int64_t key_cuts, query_cuts; /* pieces of a cut unit, and of each of its heads */
    int64_t tasks;                /* the whole units come first, and then the longest pieces */
} AttentionPlan;

static inline AttentionPlan attention_plan(const Attention *op, bool backward, int threads) {
    AttentionPlan p = {attention_queries(op), attention_keys(op),
                       backward ? attention_group(op) : 1, backward};
    int64_t units = op->batch * op->heads / p.unit_heads, left = units % threads;
    double price = backward ? 1.5 : 1.1; /* of cutting, including repeated packing */
    p.cut = (double)left * price < threads ? left : 0;
    p.whole = units - p.cut;
    int64_t wanted =
        p.cut ? ceil_div(INT64_C(4) * threads, p.cut) : 0; /* pieces differ in length */
    p.key_cuts = backward ? size_min(wanted, ceil_div(p.keys, KEY_GRAIN)) : 0;
    p.query_cuts = size_min(ceil_div(wanted, p.unit_heads), ceil_div(p.queries, SPAN));
    p.tasks = p.whole + p.cut * (p.key_cuts + p.unit_heads * p.query_cuts);
    return p;
}

/* Under a causal mask, the first keys and the last queries take longest. */
static inline AttentionTask attention_task(const AttentionPlan *p, int64_t n) {
    AttentionTask task = {
        {n * p->unit_heads, p->unit_heads}, {0, p->queries}, {0, p->keys}, true, p->backward};
    if (n < p->whole) return task;
    n -= p->whole;
    assert(p->cut > 0 && p->unit_heads > 0);
    if (n < p->cut * p->key_cuts) {
        task.heads.first = (p->whole + n % p->cut) * p->unit_heads;
        task.keys = span_part(p->keys, KEY_GRAIN, p->key_cuts, n / p->cut);
        task.for_queries = false;
    } else {
        n -= p->cut * p->key_cuts;
        int64_t heads = p->cut * p->unit_heads;
        task.heads = (Span){p->whole * p->unit_heads + n % heads, 1};
        task.queries = span_part(p->queries, SPAN, p->query_cuts, p->query_cuts - 1 - n / heads);
        task.for_keys = false;
    }
    return task;
}
