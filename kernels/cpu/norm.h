/* kernels/cpu/norm.h: LayerNorm and RMSNorm. kernels/reference/layers.c has the mathematics. */
#pragma once

#include "kernels/cpu/amax.h"
#include "kernels/cpu/sums.h"

INLINE Vec load_gain(NormKind kind, Row w, int64_t c) {
    return row_load(w, c) + norm_gain_offset(kind);
}

INLINE void norm_row_forward(NormKind kind, Row to, float *stats, Row in, Row w, Row b, float eps) {
    Vec sum = vec_all(0), squares = vec_all(0);
    for (int64_t c = 0; kind == LAYER_NORM && c < in.length; c += LANES) sum += row_load(in, c);
    float mean = vec_total(sum) / (float)in.length;
    for (int64_t c = 0; c < in.length; c += LANES) {
        Vec centred = vec_select(row_lanes(in, c), row_load(in, c) - mean, vec_all(0));
        squares = vec_fma(centred, centred, squares);
    }
    float rstd = 1 / sqrtf(vec_total(squares) / (float)in.length + eps);
    for (int64_t c = 0; c < in.length; c += LANES)
        row_store(to, c,
                  vec_fma((row_load(in, c) - mean) * rstd, load_gain(kind, w, c),
                          b.data ? row_load(b, c) : vec_all(0)));
    stats[0] = mean, stats[1] = rstd;
}

INLINE Row head_of(Tensor x, int64_t n, int64_t head, int64_t D) {
    return row_of(tensor_cols(x, head * D, D), n);
}

/* Each row of x is one or more heads as wide as the weight, and each head has its own norm. */
typedef struct {
    const Stream *s;
    NormKind kind;
    Tensor out, stats, x, weight, bias;
    float eps;
    Amax out_amax;
} NormForward;

static void norm_rows_forward(Worker *w, const void *args) {
    NormForward op = *(const NormForward *)args;
    int64_t D = op.weight.cols, heads = op.x.cols / D;
    Row b = op.bias.data ? row_of(op.bias, 0) : (Row){0};
    AmaxTracker tracker = amax_start(op.s, w->thread, 0, op.out_amax, op.out.cols);
    EACH_TASK(n, w) {
        for (int64_t h = 0; h < heads; h++)
            norm_row_forward(op.kind, head_of(op.out, n, h, D), tensor_at(op.stats, n, 2 * h),
                             head_of(op.x, n, h, D), row_of(op.weight, 0), b, op.eps);
        amax_add_row(&tracker, op.out, n);
    }
    amax_finish(&tracker);
}

static void norm_forward(Stream *s, NormKind kind, Tensor out, Tensor stats, Tensor x,
                         Tensor weight, Tensor bias, float eps, Amax out_amax) {
    parallel_for(s->device->threads, x.rows, norm_rows_forward,
                 &(NormForward){s, kind, out, stats, x, weight, bias, eps, out_amax});
}

static void head_norm_forward(Stream *s, NormKind kind, Tensor out, Tensor stats, Tensor x,
                              Tensor weight, float eps) {
    norm_forward(s, kind, out, stats, x, weight, NO_TENSOR, eps, NO_AMAX);
}

INLINE void add_norm_terms(float *dweight, float *dbias, Vec dy, Vec u) {
    vec_store(dweight, vec_fma(dy, u, vec_load(dweight)));
    vec_store(dbias, dy + vec_load(dbias));
}

/* dweight and dbias are optional. */
INLINE void norm_row_backward(NormKind kind, Row dx, bool add_to_dx, float *dweight, float *dbias,
                              Row dout, Row x, Row w, const float *stats) {
    float mean = stats[0], rstd = stats[1];
    Vec sum_du = vec_all(0), sum_du_u = vec_all(0);
    for (int64_t c = 0; c < x.length; c += LANES) {
        Vec dy = row_load(dout, c), u = (row_load(x, c) - mean) * rstd;
        Vec du = dy * load_gain(kind, w, c);
        sum_du += du;
        sum_du_u = vec_fma(du, u, sum_du_u);
        if (dweight) add_norm_terms(dweight + c, dbias + c, dy, u);
    }
    float mean_du = kind == LAYER_NORM ? vec_total(sum_du) / (float)x.length : 0;
    float mean_du_u = vec_total(sum_du_u) / (float)x.length;
    for (int64_t c = 0; c < x.length; c += LANES) {
        Vec u = (row_load(x, c) - mean) * rstd, du = row_load(dout, c) * load_gain(kind, w, c);
        Vec through = (du - mean_du - u * mean_du_u) * rstd;
        row_store(dx, c, add_to_dx ? through + row_load(dx, c) : through);
    }
}

/* The terms of dweight and dbias alone. */
static void norm_terms(float *dweight, float *dbias, Tensor dout, Tensor x, Tensor stats) {
    for (int64_t n = 0; n < x.rows; n++) {
        const float *row_stats = tensor_at(stats, n, 0);
        for (int64_t c = 0; c < x.cols; c += LANES)
            add_norm_terms(dweight + c, dbias + c, row_load(row_of(dout, n), c),
                           (row_load(row_of(x, n), c) - row_stats[0]) * row_stats[1]);
    }
}

typedef struct {
    NormKind kind;
    Gradient dx;
    Tensor dout, x, weight, stats;
    Tensor sums;    /* for each group of rows (sums.h), dweight | dbias */
    int64_t across; /* tasks for each group; if there is one, it computes dx too */
} NormBackward;

INLINE void norm_heads_backward(const NormBackward *op, int64_t n, float *dweight, float *dbias) {
    for (int64_t D = op->weight.cols, h = 0; h * D < op->x.cols; h++)
        norm_row_backward(op->kind, head_of(op->dx.tensor, n, h, D), op->dx.accumulate, dweight,
                          dbias, head_of(op->dout, n, h, D), head_of(op->x, n, h, D),
                          row_of(op->weight, 0), tensor_at(op->stats, n, 2 * h));
}

static void norm_groups_backward(Worker *w, const void *args) {
    NormBackward op = *(const NormBackward *)args;
    EACH_TASK(task, w) {
        Span rows = span_part(op.x.rows, 1, op.sums.rows, task / op.across);
        Span cols = span_part(op.weight.cols, SUM_COLS, op.across, task % op.across);
        float *dw = tensor_at(op.sums, task / op.across, cols.first), *db = dw + op.sums.cols / 2;
        memset(dw, 0, (size_t)round_up(cols.count, LANES) * sizeof(float));
        memset(db, 0, (size_t)round_up(cols.count, LANES) * sizeof(float));
        if (op.across > 1)
            norm_terms(dw, db, block_in(op.dout, rows, cols), block_in(op.x, rows, cols),
                       rows_in(op.stats, rows));
        for (int64_t n = rows.first; op.across == 1 && n < rows.first + rows.count; n++)
            norm_heads_backward(&op, n, dw, db);
    }
}

static void norm_rows_backward(Worker *w, const void *args) {
    NormBackward op = *(const NormBackward *)args;
    EACH_TASK(n, w) norm_heads_backward(&op, n, NULL, NULL);
}

/* Usually one pass computes both dx and a group's sums. With fewer groups than threads, the same
 * sums are computed first, split by columns, and dx afterwards, split by rows. */
static void norm_backward(Stream *s, NormKind kind, Gradient dx, Gradient dweight, Gradient dbias,
                          Tensor dout, Tensor x, Tensor weight, Tensor stats) {
    int threads = s->device->threads;
    int64_t D = weight.cols, groups = group_count(x.rows), padded = round_up(D, LANES);
    NormBackward op = {kind,
                       dx,
                       dout,
                       x,
                       weight,
                       stats,
                       scratch_matrix(s->device->workspace, groups, 2 * padded),
                       groups >= threads || x.cols > D ? 1 : ceil_div(D, SUM_COLS)};
    parallel_for(threads, groups * op.across, norm_groups_backward, &op);
    add_groups(s, dweight, tensor_cols(op.sums, 0, D));
    add_groups(s, dbias, tensor_cols(op.sums, padded, D));
    if (op.across > 1) parallel_for(threads, x.rows, norm_rows_backward, &op);
}

static void head_norm_backward(Stream *s, NormKind kind, Tensor dout, Gradient dweight, Tensor x,
                               Tensor weight, Tensor stats) {
    norm_backward(s, kind, (Gradient){dout}, dweight, (Gradient){0}, dout, x, weight, stats);
}
