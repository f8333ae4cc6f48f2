/* kernels/cpu/attention.h: FlashAttention, in tiles that stay in the cache.
 * kernels/reference/attention.c has the mathematics.
 *
 * A tile is up to SPAN keys by SPAN queries, with the queries along the vector lanes. The softmax
 * runs over keys, so it needs no operation across lanes. A name that ends in `_t` is a transposed
 * matrix, with one column for each query.
 *
 * A tile that the causal diagonal crosses is computed as a staircase of small blocks, which skips
 * most of the masked scores. At the far edge of a sliding window, only whole tiles are skipped. A
 * head's rows lie too far apart in memory for the hardware prefetcher, so the matmuls prefetch the
 * next tile's rows while they run.
 *
 * partition.h divides the work among threads. The bounds of tiles and stairs depend only on the
 * shape, so every sum has a fixed order. */
#pragma once

#include <float.h>

#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/pack.h"
#include "kernels/cpu/partition.h"
#include "kernels/device.h"

enum { STAIR = LANES == 16 ? 32 : 16, MAX_PREFETCHES = 8 };
_Static_assert(KEY_GRAIN % STAIR == 0, "a piece of the keys must start on a stair");

/* A thread's scratch memory. */
typedef struct {
    Tensor k, v, dk, dv;          /* (keys, D): the whole head */
    Tensor q, dout, rows;         /* (SPAN, D) */
    Tensor q_t, dout_t, result_t; /* (D, SPAN) */
    Tensor p_t, ds_t;             /* (SPAN, SPAN) */
    int64_t floats;
    Lookahead
        prefetches[MAX_PREFETCHES + 1]; /* prefetch what is needed next; the last is always empty */
} HeadScratch;

/* If `memory` is NULL, this only counts the floats. */
static HeadScratch head_scratch(float *memory, int64_t keys, int64_t D) {
    HeadScratch h = {0};
    const struct {
        Tensor *matrix;
        int64_t rows, cols;
    } layout[] = {{&h.k, keys, D},        {&h.v, keys, D},      {&h.dk, keys, D},
                  {&h.dv, keys, D},       {&h.q, SPAN, D},      {&h.dout, SPAN, D},
                  {&h.rows, SPAN, D},     {&h.q_t, D, SPAN},    {&h.dout_t, D, SPAN},
                  {&h.result_t, D, SPAN}, {&h.p_t, SPAN, SPAN}, {&h.ds_t, SPAN, SPAN}};
    for (int64_t i = 0; i < COUNT(layout); i++) {
        Tensor *matrix = layout[i].matrix;
        *matrix = scratch_matrix(memory ? memory + h.floats : NULL, layout[i].rows, layout[i].cols);
        h.floats += matrix->rows * matrix->stride;
    }
    return h;
}

/* out (+)= a * b for scratch matrices, or with a transposed. */
static void tile_matmul(HeadScratch *h, Tensor out, bool accumulate, Tensor a, bool transpose_a,
                        Tensor b) {
    Lookahead *prefetch = h->prefetches;
    while (prefetch < h->prefetches + MAX_PREFETCHES - 1 && prefetch->rows_left == 0) prefetch++;
    Tile whole = {.out = out.data,
                  .out_stride = out.stride,
                  .a = a.data,
                  .a_stride = transpose_a ? 1 : a.stride,
                  .a_step = transpose_a ? a.stride : 1,
                  .b = b.data,
                  .b_stride = b.stride,
                  .depth = b.rows,
                  .addend = accumulate ? out.data : NULL,
                  .addend_stride = out.stride,
                  .near = prefetch,
                  .far = prefetch + 1};
    tiles_multiply(&whole, out.rows, round_up(out.cols, LANES), TILE_COLS);
}

/* Where a tile lies in its head. */
typedef struct {
    int64_t query, queries, key, keys;
    SequenceMask mask;
} TilePlace;

/* One past the last key that any of `count` queries sees, from the tile's query i on. */
INLINE int64_t keys_end(TilePlace at, int64_t i, int64_t count) {
    return mask_keys(at.mask, (int32_t)(at.query + i), (int32_t)count).end;
}

/* Where the first tile starts that holds a key for any query from `query` on. */
INLINE int64_t keys_start(SequenceMask mask, int64_t query) {
    return (int64_t)mask_keys(mask, (int32_t)query, 1).first / SPAN * SPAN;
}

INLINE bool is_first_tile(TilePlace at) {
    return at.key == keys_start(at.mask, at.query);
}

/* The stairs of a tile are this many queries wide and keys high. An unmasked tile is one stair. */
INLINE int64_t stair_size(TilePlace at) {
    return at.key + at.keys > keys_end(at, 0, 1) ? STAIR : SPAN;
}

/* How many of the tile's keys lie in the stairs of its query i. */
INLINE int64_t stair_keys(TilePlace at, int64_t i) {
    int64_t seen = keys_end(at, 0, size_min(i / STAIR * STAIR + STAIR, at.queries)) - at.key;
    return size_min(round_up(size_max(seen, 0), STAIR), at.keys);
}

/* out_t (keys, queries) = x (keys, D) * y_t (D, queries), on the stairs. */
static void dot_keys(HeadScratch *h, TilePlace at, Tensor out_t, Tensor x, Tensor y_t) {
    for (int64_t i = 0, size = stair_size(at); i < at.queries; i += size) {
        int64_t keys = stair_keys(at, i), queries = size_min(size, at.queries - i);
        tile_matmul(h, tensor_block(out_t, 0, keys, i, queries), false,
                    tensor_rows(x, at.key, keys), false, tensor_cols(y_t, i, queries));
    }
}

/* result_t (D, queries) gains x (keys, D), weighted by w_t (keys, queries). */
static void sum_over_keys(HeadScratch *h, TilePlace at, Tensor x, Tensor w_t) {
    for (int64_t i = 0, size = stair_size(at); i < at.queries; i += size) {
        int64_t keys = stair_keys(at, i), queries = size_min(size, at.queries - i);
        tile_matmul(h, tensor_cols(h->result_t, i, queries), !is_first_tile(at),
                    tensor_rows(x, at.key, keys), true, tensor_block(w_t, 0, keys, i, queries));
    }
}

/* out (keys, D) gains y (queries, D), weighted by w_t (keys, queries). */
static void sum_over_queries(HeadScratch *h, TilePlace at, Tensor out, Tensor w_t, Tensor y) {
    for (int64_t j = 0, size = stair_size(at); j < at.keys; j += size) {
        int64_t keys = size_min(size, at.keys - j);
        Range seen_by = mask_queries(at.mask, (int32_t)(at.key + j), (int32_t)keys);
        int64_t first = size_max(seen_by.first - at.query, 0) / STAIR * STAIR;
        int64_t queries = at.queries - first;
        tile_matmul(h, tensor_rows(out, at.key + j, keys), true,
                    tensor_block(w_t, j, keys, first, queries), false,
                    tensor_rows(y, first, queries));
    }
}

/* Sets masked scores to minus infinity, for the vector of queries that starts at i. Does the same
 * past the last key, up to a multiple of INTERLEAVED. Returns the number of keys. */
INLINE int64_t mask_scores(TilePlace at, float *scores, int64_t i) {
    int64_t keys = stair_keys(at, i), last_seen_by_all = keys_end(at, i, 1) - 1 - at.key;
    for (int64_t j = size_max(last_seen_by_all + 1, 0); j < keys; j++) {
        VecInt sees = vec_lane_numbers() >= (int32_t)(j - last_seen_by_all);
        vec_store(scores + j * SPAN,
                  vec_select(sees, vec_load(scores + j * SPAN), vec_all(-INFINITY)));
    }
    int64_t first_seen_by_any = at.query + i + at.mask.window_offset - at.key;
    for (int64_t j = 0; j < size_min(first_seen_by_any + LANES - 1, keys); j++) {
        VecInt sees = vec_lane_numbers() <= (int32_t)(j - first_seen_by_any);
        vec_store(scores + j * SPAN,
                  vec_select(sees, vec_load(scores + j * SPAN), vec_all(-INFINITY)));
    }
    for (int64_t j = keys; j % INTERLEAVED != 0; j++)
        vec_store(scores + j * SPAN, vec_all(-INFINITY));
    return keys;
}

INLINE float score_scale(const Attention *head) {
    return head->scale != 0 ? head->scale : 1 / sqrtf((float)head->q.cols);
}

/* exp(score * scale - base) for INTERLEAVED keys. */
INLINE void exp_scores(Vec weights[INTERLEAVED], const float *scores, float scale, Vec base) {
    UNROLL for (int64_t j = 0; j < INTERLEAVED; j++) {
        weights[j] = vec_load(scores + j * SPAN) * scale - base;
    }
    vec_exp_each(weights, INTERLEAVED);
}

/* x after dropout, for key j and the queries from i on. Out of line, to keep the loops short. */
__attribute__((noinline)) static Vec after_dropout(const Attention *head, const TilePlace *at,
                                                   int64_t j, int64_t i, Vec x) {
    int64_t first = attention_dropout_index(head, at->query + i, at->key + j);
    return x * dropout_factors(head->dropout, first);
}

/* Moves on to the next tile of `keys` that any of the queries can see, if there is one. */
static bool next_keys(TilePlace *at, Span keys) {
    at->key = at->keys ? at->key + at->keys : size_max(keys.first, keys_start(at->mask, at->query));
    int64_t end = size_min(keys.first + keys.count, keys_end(*at, 0, at->queries));
    at->keys = size_min(SPAN, end - at->key);
    return at->keys > 0;
}

/* Transposes the (D, queries) result into its rows of `out`. */
static void store_result(const HeadScratch *h, TilePlace at, Tensor out) {
    pack_transposed(h->rows.data, h->rows.stride, tensor_cols(h->result_t, 0, at.queries));
    copy_rows(tensor_rows(out, at.query, at.queries), h->rows);
}

/* The online softmax: exponentials are relative to the highest score so far, and when a tile raises
 * that maximum, the sums so far are rescaled to match. */
static void softmax_tile(const Attention *head, TilePlace at, Tensor p_t, Tensor out_t,
                         float *maxima, float *totals) {
    float scale = score_scale(head), *p = p_t.data, *out = out_t.data;
    for (int64_t i = 0; i < at.queries; i += LANES, p += LANES) {
        int64_t keys = mask_scores(at, p, i);
        Vec highest = vec_all(-INFINITY), total = vec_all(0), weights[INTERLEAVED];
        for (int64_t j = 0; j < keys; j++) highest = vec_max(highest, vec_load(p + j * SPAN));
        Vec old_max = vec_load(maxima + i), row_max = vec_max(old_max, highest * scale);
        for (int64_t j = 0; j < keys; j += INTERLEAVED) {
            exp_scores(weights, p + j * SPAN, scale, row_max);
            UNROLL for (int n = 0; n < INTERLEAVED; n++) {
                total += weights[n];
                vec_store(p + (j + n) * SPAN, weights[n]);
            }
        }
        for (int64_t j = 0; head->dropout.rate != 0 && j < keys; j++)
            vec_store(p + j * SPAN, after_dropout(head, &at, j, i, vec_load(p + j * SPAN)));
        Vec rescale = vec_exp(old_max - row_max);
        vec_store(maxima + i, row_max);
        vec_store(totals + i, vec_fma(vec_load(totals + i), rescale, total));
        if (is_first_tile(at)) continue;
        for (int64_t d = 0; d < out_t.rows; d++)
            vec_store(out + d * SPAN + i, vec_load(out + d * SPAN + i) * rescale);
    }
}

static void forward_queries(HeadScratch *h, const Attention *head, TilePlace at) {
    Tensor out_t = h->result_t;
    pack_transposed(h->q_t.data, SPAN, tensor_rows(head->q, at.query, at.queries));
    float maxima[SPAN], totals[SPAN] = {0}, *out = out_t.data;
    /* A window may hide the whole first tile from a query, and -inf less -inf would be NaN. */
    for (int i = 0; i < SPAN; i++) maxima[i] = -FLT_MAX;

    while (next_keys(&at, (Span){0, head->k.rows})) {
        dot_keys(h, at, h->p_t, h->k, h->q_t);
        softmax_tile(head, at, h->p_t, out_t, maxima, totals);
        sum_over_keys(h, at, h->v, h->p_t);
    }

    for (int64_t i = 0; i < at.queries; i += LANES) {
        Vec inverse = 1 / vec_load(totals + i);
        for (int64_t d = 0; d < out_t.rows; d++)
            vec_store(out + d * SPAN + i, vec_load(out + d * SPAN + i) * inverse);
    }
    store_result(h, at, head->out);
    for (int64_t i = 0; i < at.queries; i++)
        *(float *)tensor_at(head->lse, at.query + i, 0) = maxima[i] + logf(totals[i]);
}

/* In place: scores become probabilities after dropout, and dp becomes ds * scale. */
static void softmax_tile_backward(const Attention *head, TilePlace at, Tensor p_t, Tensor ds_t,
                                  const float *lse, const float *expected_dp) {
    float scale = score_scale(head), *p = p_t.data, *ds = ds_t.data;
    bool drops = head->dropout.rate != 0;
    for (int64_t i = 0; i < at.queries; i += LANES, p += LANES, ds += LANES) {
        Vec base = vec_load(lse + i), expected = vec_load(expected_dp + i), all[INTERLEAVED];
        for (int64_t j = 0, keys = mask_scores(at, p, i); j < keys; j += INTERLEAVED) {
            exp_scores(all, p + j * SPAN, scale, base);
            UNROLL for (int64_t n = 0; n < INTERLEAVED; n++) {
                Vec kept_p = drops ? after_dropout(head, &at, j + n, i, all[n]) : all[n];
                Vec dp = vec_load(ds + (j + n) * SPAN);
                vec_store(p + (j + n) * SPAN, kept_p);
                vec_store(ds + (j + n) * SPAN, (kept_p * dp - all[n] * expected) * scale);
            }
        }
    }
}

static void backward_queries(HeadScratch *h, const AttentionGradients *grads, const Attention *head,
                             TilePlace at, const AttentionTask *task) {
    if (!next_keys(&at, task->keys)) return;
    Tensor q = tensor_rows(h->q, 0, at.queries), dout = tensor_rows(h->dout, 0, at.queries);
    pack_rows(q.data, q.stride, tensor_rows(head->q, at.query, at.queries));
    pack_rows(dout.data, dout.stride, tensor_rows(grads->dout, at.query, at.queries));
    pack_transposed(h->q_t.data, SPAN, q);
    pack_transposed(h->dout_t.data, SPAN, dout);
    float lse[SPAN] = {0}, expected_dp[SPAN] = {0};
    for (int64_t i = 0; i < at.queries; i++) {
        Row out_row = row_of(head->out, at.query + i), dout_row = row_of(dout, i);
        Vec dot = vec_all(0);
        for (int64_t d = 0; d < q.cols; d += LANES)
            dot = vec_fma(row_load(out_row, d), row_load(dout_row, d), dot);
        expected_dp[i] = vec_total(dot);
        lse[i] = *(const float *)tensor_at(head->lse, at.query + i, 0);
    }

    do {
        dot_keys(h, at, h->p_t, h->k, h->q_t);
        dot_keys(h, at, h->ds_t, h->v, h->dout_t);
        softmax_tile_backward(head, at, h->p_t, h->ds_t, lse, expected_dp);
        if (task->for_keys) sum_over_queries(h, at, h->dv, h->p_t, dout);
        if (task->for_keys) sum_over_queries(h, at, h->dk, h->ds_t, q);
        if (task->for_queries) sum_over_keys(h, at, h->k, h->ds_t);
    } while (next_keys(&at, task->keys));
    if (task->for_queries) store_result(h, at, grads->dq);
}

/* Prefetches up to SPAN rows of t. */
static Lookahead tile_prefetch(Tensor t, int64_t row) {
    return lookahead_over(
        tensor_rows(t, size_min(row, t.rows), size_min(SPAN, size_max(t.rows - row, 0))));
}

/* While a tile of queries is computed, prefetches its outputs, the next tile's inputs, and as many
 * rows of dk, dv and the next head's k and v. */
static void plan_prefetches(HeadScratch *h, const AttentionGradients *all, const Attention *op,
                            int64_t index, int64_t query) {
    int64_t next_head = size_min(index + 1, op->batch * op->heads - 1);
    bool is_last = query + SPAN >= attention_mask(op, index).queries;
    int64_t next = is_last ? next_head : index, next_query = is_last ? 0 : query + SPAN;
    Lookahead *prefetch = h->prefetches;
    *prefetch++ = tile_prefetch(attention_slice(all ? all->dq : op->out, op, index), query);
    *prefetch++ = tile_prefetch(attention_slice(op->q, op, next), next_query);
    *prefetch++ = tile_prefetch(attention_key_slice(op->k, op, next_head), query);
    *prefetch++ = tile_prefetch(attention_key_slice(op->v, op, next_head), query);
    if (!all) return;
    *prefetch++ = tile_prefetch(attention_slice(op->out, op, next), next_query);
    *prefetch++ = tile_prefetch(attention_slice(all->dout, op, next), next_query);
    *prefetch++ = tile_prefetch(attention_key_slice(all->dk, op, index), query);
    *prefetch = tile_prefetch(attention_key_slice(all->dv, op, index), query);
}

/* `all` is NULL in the forward pass. */
static void run_task(float *memory, const AttentionGradients *all, const Attention *op,
                     AttentionTask task) {
    /* Tasks are cut for the padded length, so a short sequence may have no part in one. */
    SequenceMask mask = attention_mask(op, task.heads.first);
    int64_t end = size_min(task.queries.first + task.queries.count, mask.queries);
    if (task.queries.first >= end || task.keys.first >= mask.keys) return;
    Attention head = attention_head(op, task.heads.first);
    HeadScratch h = head_scratch(memory, head.k.rows, head.k.cols);

    /* Gathers the visible keys and values, which lie scattered among those of the other heads. */
    Range seen = mask_keys(mask, (int32_t)task.queries.first, (int32_t)(end - task.queries.first));
    Span keys = {task.keys.first, size_min(task.keys.count, seen.end - task.keys.first)};
    int64_t first = size_max(keys.first, keys_start(mask, task.queries.first));
    Span visible = {first, size_max(keys.first + keys.count - first, 0)};
    pack_rows(rows_in(h.k, visible).data, h.k.stride, rows_in(head.k, visible));
    pack_rows(rows_in(h.v, visible).data, h.v.stride, rows_in(head.v, visible));
    Tensor dk = rows_in(h.dk, keys), dv = rows_in(h.dv, keys);
    if (task.for_keys) {
        memset(dk.data, 0, (size_t)(dk.rows * dk.stride) * sizeof(float));
        memset(dv.data, 0, (size_t)(dv.rows * dv.stride) * sizeof(float));
    }

    for (int64_t index = task.heads.first; index < task.heads.first + task.heads.count; index++) {
        head = attention_head(op, index);
        for (int64_t query = task.queries.first; query < end; query += SPAN) {
            TilePlace at = {.query = query, .queries = size_min(SPAN, end - query), .mask = mask};
            if (task.for_queries) plan_prefetches(&h, all, op, index, query);
            if (all) {
                AttentionGradients grads = attention_head_gradients(all, op, index);
                backward_queries(&h, &grads, &head, at, &task);
            } else {
                forward_queries(&h, &head, at);
            }
        }
    }
    if (!task.for_keys) return;
    copy_rows(rows_in(attention_key_slice(all->dk, op, task.heads.first), keys), dk);
    copy_rows(rows_in(attention_key_slice(all->dv, op, task.heads.first), keys), dv);
}

typedef struct {
    float *workspace;
    const AttentionGradients *all;
    const Attention *op;
    AttentionPlan plan;
} AttentionPass;

static void run_tasks(Worker *w, const void *args) {
    const AttentionPass *pass = args;
    const Attention *op = pass->op;
    int64_t floats = head_scratch(NULL, attention_keys(op), op->q.cols / op->heads).floats;
    EACH_TASK(n, w)
        run_task(pass->workspace + w->thread * floats, pass->all, op,
                 attention_task(&pass->plan, n));
}

/* The backward pass, or the forward pass if `all` is NULL. */
static void attention_pass(Stream *s, const AttentionGradients *all, const Attention *op) {
    int threads = s->device->threads;
    AttentionPass pass = {s->device->workspace, all, op, attention_plan(op, all != NULL, threads)};
    bool are_equal = !op->mask.starts && pass.plan.cut == 0;
    (are_equal ? parallel_for : parallel_for_in_order)(threads, pass.plan.tasks, run_tasks, &pass);
}

static void attention_forward(Stream *s, const Attention *op) {
    attention_pass(s, NULL, op);
}
