/* kernels/cpu/attention.h: attention in tiles that stay in the cache (FlashAttention's method).
 * kernels/reference/attention.c has the mathematics.
 *
 * A tile is up to SPAN keys by SPAN queries, with the queries along the vector lanes. A softmax
 * runs over keys, so it is then plain lane-wise arithmetic down the rows. A name that ends in `_t`
 * is a transposed matrix, with one column for each query.
 *
 * One thread does one head, or in the backward pass one group of heads, so every sum has a fixed
 * order. */
#pragma once

#include <omp.h>

#include "kernels/cpu/tile.h"
#include "kernels/device.h"

enum { SPAN = 64 };

/* A thread's scratch memory. */
typedef struct {
    Tensor k, v, dk, dv;          /* (keys, D): the whole head */
    Tensor q, dout, rows;         /* (SPAN, D) */
    Tensor q_t, dout_t, result_t; /* (D, SPAN) */
    Tensor p_t, ds_t;             /* (SPAN, SPAN) */
    int64_t floats;
} HeadScratch;

/* With no memory, only counts the floats. */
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
static void product(Tensor out, bool accumulate, Tensor a, bool transpose_a, Tensor b) {
    Tile whole = {.out = out.data,
                  .out_stride = out.stride,
                  .a = a.data,
                  .a_stride = transpose_a ? 1 : a.stride,
                  .a_step = transpose_a ? a.stride : 1,
                  .b = b.data,
                  .b_stride = b.stride,
                  .depth = b.rows,
                  .addend = accumulate ? out.data : NULL,
                  .addend_stride = out.stride};
    tiles_multiply(&whole, out.rows, round_up(out.cols, LANES), TILE_COLS);
}

/* Where a tile lies in its head. */
typedef struct {
    int64_t query, queries, key, keys;
    int64_t lead; /* the head's attention_lead */
} TilePlace;

/* Scores of key `key + j` against queries `query + i` and on; minus infinity where it
 * comes later. */
INLINE Vec masked_scores(TilePlace at, Tensor scores_t, int64_t j, int64_t i, float scale) {
    int64_t first_to_see = at.key + j - at.lead - at.query - i;
    Vec scores = vec_load((const float *)scores_t.data + j * SPAN + i) * scale;
    if (first_to_see <= 0) return scores;
    return vec_select(vec_lane_numbers() >= (int32_t)first_to_see, scores, vec_all(-INFINITY));
}

INLINE Vec dropout_factors(Dropout dropout, int64_t first) {
    Vec factors;
    EACH_LANE factors[lane] = dropout_factor(dropout, (uint64_t)(first + lane));
    return factors;
}

INLINE Vec kept(const Attention *head, TilePlace at, int64_t j, int64_t i, Vec x) {
    if (head->dropout.rate == 0) return x;
    return x * dropout_factors(head->dropout, (at.key + j) * head->q.rows + at.query + i);
}

/* The keys that the tile's last query can see. */
static int64_t keys_in_sight(const Attention *head, TilePlace at) {
    return size_min(head->k.rows, at.query + at.queries + at.lead);
}

/* Transposes a (D, queries) result into its rows of `out`. */
static void store_result(Tensor out, TilePlace at, Tensor result_t, Tensor rows) {
    pack_transposed(rows.data, rows.stride, result_t);
    copy_rows(tensor_rows(out, at.query, at.queries), rows);
}

/* The online softmax: weights are taken relative to the highest score so far, and when a tile
 * raises that peak, what has been summed already shrinks to match. */
static void softmax_tile(const Attention *head, TilePlace at, Tensor p_t, Tensor out_t,
                         float *peaks, float *totals) {
    float scale = 1 / sqrtf((float)head->q.cols), *p = p_t.data, *out = out_t.data;
    for (int64_t i = 0; i < at.queries; i += LANES) {
        Vec old_peak = vec_load(peaks + i), peak = old_peak, total = vec_all(0);
        for (int64_t j = 0; j < at.keys; j++)
            peak = vec_max(peak, masked_scores(at, p_t, j, i, scale));
        for (int64_t j = 0; j < at.keys; j++) {
            Vec weight = vec_exp(masked_scores(at, p_t, j, i, scale) - peak);
            total += weight;
            vec_store(p + j * SPAN + i, kept(head, at, j, i, weight));
        }
        Vec shrink = vec_exp(old_peak - peak);
        vec_store(peaks + i, peak);
        vec_store(totals + i, vec_fma(vec_load(totals + i), shrink, total));
        if (at.key == 0) continue;
        for (int64_t d = 0; d < out_t.rows; d++)
            vec_store(out + d * SPAN + i, vec_load(out + d * SPAN + i) * shrink);
    }
}

static void forward_queries(const Attention *head, TilePlace at, const HeadScratch *h) {
    Tensor q_t = tensor_cols(h->q_t, 0, at.queries),
           out_t = tensor_cols(h->result_t, 0, at.queries);
    pack_transposed(q_t.data, SPAN, tensor_rows(head->q, at.query, at.queries));
    float peaks[SPAN], totals[SPAN] = {0}, *out = out_t.data;
    for (int i = 0; i < SPAN; i++) peaks[i] = -INFINITY;

    for (at.key = 0; at.key < keys_in_sight(head, at); at.key += SPAN) {
        at.keys = size_min(SPAN, keys_in_sight(head, at) - at.key);
        Tensor p_t = tensor_block(h->p_t, 0, at.keys, 0, at.queries);
        product(p_t, false, tensor_rows(h->k, at.key, at.keys), false, q_t);
        softmax_tile(head, at, p_t, out_t, peaks, totals);
        product(out_t, at.key > 0, tensor_rows(h->v, at.key, at.keys), true, p_t);
    }

    for (int64_t i = 0; i < at.queries; i += LANES) {
        Vec inverse = 1 / vec_load(totals + i);
        for (int64_t d = 0; d < out_t.rows; d++)
            vec_store(out + d * SPAN + i, vec_load(out + d * SPAN + i) * inverse);
    }
    store_result(head->out, at, out_t, h->rows);
    for (int64_t i = 0; i < at.queries; i++)
        *(float *)tensor_at(head->lse, at.query + i, 0) = peaks[i] + logf(totals[i]);
}

/* Turns scores into kept probabilities, and dp into ds (with its 1 / sqrt(D)), both in place. */
static void softmax_tile_backward(const Attention *head, TilePlace at, Tensor p_t, Tensor ds_t,
                                  const float *lse, const float *expected_dp) {
    float scale = 1 / sqrtf((float)head->q.cols), *p = p_t.data, *ds = ds_t.data;
    for (int64_t j = 0; j < at.keys; j++) {
        for (int64_t i = 0; i < at.queries; i += LANES) {
            Vec all = vec_exp(masked_scores(at, p_t, j, i, scale) - vec_load(lse + i));
            Vec left = kept(head, at, j, i, all), dp = vec_load(ds + j * SPAN + i);
            vec_store(p + j * SPAN + i, left);
            vec_store(ds + j * SPAN + i, (left * dp - all * vec_load(expected_dp + i)) * scale);
        }
    }
}

static void backward_queries(const AttentionGradients *grads, const Attention *head, TilePlace at,
                             const HeadScratch *h) {
    Tensor q = tensor_rows(h->q, 0, at.queries), dout = tensor_rows(h->dout, 0, at.queries);
    Tensor q_t = tensor_cols(h->q_t, 0, at.queries), dout_t = tensor_cols(h->dout_t, 0, at.queries);
    Tensor dq_t = tensor_cols(h->result_t, 0, at.queries);
    pack_rows(q.data, q.stride, tensor_rows(head->q, at.query, at.queries));
    pack_rows(dout.data, dout.stride, tensor_rows(grads->dout, at.query, at.queries));
    pack_transposed(q_t.data, SPAN, q);
    pack_transposed(dout_t.data, SPAN, dout);
    float lse[SPAN] = {0}, expected_dp[SPAN] = {0};
    for (int64_t i = 0; i < at.queries; i++) {
        Row out_row = row_of(head->out, at.query + i), dout_row = row_of(dout, i);
        Vec dot = vec_all(0);
        for (int64_t d = 0; d < q.cols; d += LANES)
            dot = vec_fma(row_load(out_row, d), row_load(dout_row, d), dot);
        expected_dp[i] = vec_total(dot);
        lse[i] = *(const float *)tensor_at(head->lse, at.query + i, 0);
    }

    for (at.key = 0; at.key < keys_in_sight(head, at); at.key += SPAN) {
        at.keys = size_min(SPAN, keys_in_sight(head, at) - at.key);
        Tensor k = tensor_rows(h->k, at.key, at.keys), v = tensor_rows(h->v, at.key, at.keys);
        Tensor p_t = tensor_block(h->p_t, 0, at.keys, 0, at.queries);
        Tensor ds_t = tensor_block(h->ds_t, 0, at.keys, 0, at.queries);
        product(p_t, false, k, false, q_t);
        product(ds_t, false, v, false, dout_t);
        softmax_tile_backward(head, at, p_t, ds_t, lse, expected_dp);
        product(tensor_rows(h->dv, at.key, at.keys), true, p_t, false, dout);
        product(tensor_rows(h->dk, at.key, at.keys), true, ds_t, false, q);
        product(dq_t, at.key > 0, k, true, ds_t);
    }
    store_result(grads->dq, at, dq_t, h->rows);
}

/* Gathers the head's keys and values, which lie scattered among those of the other heads. */
static HeadScratch start_head(Stream *s, const Attention *head) {
    int64_t floats = head_scratch(NULL, head->k.rows, head->k.cols).floats;
    float *memory = (float *)s->device->workspace + omp_get_thread_num() * floats;
    HeadScratch h = head_scratch(memory, head->k.rows, head->k.cols);
    pack_rows(h.k.data, h.k.stride, head->k);
    pack_rows(h.v.data, h.v.stride, head->v);
    return h;
}

static TilePlace queries_from(const Attention *head, int64_t query) {
    return (TilePlace){.query = query,
                       .queries = size_min(SPAN, head->q.rows - query),
                       .lead = attention_lead(head)};
}

static void attention_forward(Stream *s, const Attention *op) {
#pragma omp parallel for num_threads(s->device->threads)
    for (int64_t index = 0; index < op->batch * op->heads; index++) {
        Attention head = attention_head(op, index);
        HeadScratch h = start_head(s, &head);
        for (int64_t query = 0; query < head.q.rows; query += SPAN)
            forward_queries(&head, queries_from(&head, query), &h);
    }
}

/* The heads from `first` on that share one k and v. */
static void backward_group(Stream *s, const AttentionGradients *all, const Attention *op,
                           int64_t first) {
    Attention head = attention_head(op, first);
    HeadScratch h = start_head(s, &head);
    memset(h.dk.data, 0, (size_t)(h.dk.rows * h.dk.stride) * sizeof(float));
    memset(h.dv.data, 0, (size_t)(h.dv.rows * h.dv.stride) * sizeof(float));
    for (int64_t index = first; index < first + attention_group(op); index++) {
        head = attention_head(op, index);
        AttentionGradients grads = attention_head_gradients(all, op, index);
        for (int64_t query = 0; query < head.q.rows; query += SPAN)
            backward_queries(&grads, &head, queries_from(&head, query), &h);
    }
    copy_rows(attention_key_slice(all->dk, op, first), h.dk);
    copy_rows(attention_key_slice(all->dv, op, first), h.dv);
}

static void attention_backward(Stream *s, const AttentionGradients *all, const Attention *op) {
    int64_t group = attention_group(op);
#pragma omp parallel for num_threads(s->device->threads)
    for (int64_t first = 0; first < op->batch * op->heads; first += group)
        backward_group(s, all, op, first);
}

static int64_t attention_workspace(int threads, KernelLimits limits) {
    return size_mul(head_scratch(NULL, limits.seq_len, limits.head_size).floats,
                    (int64_t)sizeof(float) * threads);
}
