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

static void norm_forward(Stream *s, NormKind kind, Tensor out, Tensor stats, Tensor x,
                         Tensor weight, Tensor bias, float eps, Amax out_amax) {
    Row b = bias.data ? row_of(bias, 0) : (Row){0};
#pragma omp parallel num_threads(s->device->threads)
    {
        AmaxTracker tracker = amax_start(s, 0, out_amax, out.cols);
#pragma omp for nowait
        for (int64_t n = 0; n < x.rows; n++) {
            norm_row_forward(kind, row_of(out, n), tensor_at(stats, n, 0), row_of(x, n),
                             row_of(weight, 0), b, eps);
            amax_add_row(&tracker, out, n);
        }
        amax_finish(&tracker);
    }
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

/* dweight and dbias are summed in groups of rows (sums.h). Usually one pass computes both dx and a
 * group's sums. With fewer groups than threads, the same sums are computed first, split by columns,
 * and dx afterwards, split by rows. */
static void norm_backward(Stream *s, NormKind kind, Gradient dx, Gradient dweight, Gradient dbias,
                          Tensor dout, Tensor x, Tensor weight, Tensor stats) {
    int64_t groups = group_count(x.rows), padded = round_up(x.cols, LANES);
    Tensor sums = scratch_matrix(s->device->workspace, groups, 2 * padded); /* dweight | dbias */
    bool one_pass = groups >= s->device->threads;
    int64_t across = one_pass ? 1 : ceil_div(x.cols, SUM_COLS);
#pragma omp parallel num_threads(s->device->threads)
    {
#pragma omp for
        for (int64_t task = 0; task < groups * across; task++) {
            Span rows = span_part(x.rows, 1, groups, task / across);
            Span cols = span_part(x.cols, SUM_COLS, across, task % across);
            float *dw = tensor_at(sums, task / across, cols.first), *db = dw + padded;
            memset(dw, 0, (size_t)round_up(cols.count, LANES) * sizeof(float));
            memset(db, 0, (size_t)round_up(cols.count, LANES) * sizeof(float));
            if (!one_pass)
                norm_terms(dw, db, block_in(dout, rows, cols), block_in(x, rows, cols),
                           rows_in(stats, rows));
            for (int64_t n = rows.first; one_pass && n < rows.first + rows.count; n++)
                norm_row_backward(kind, row_of(dx.tensor, n), dx.accumulate, dw, db,
                                  row_of(dout, n), row_of(x, n), row_of(weight, 0),
                                  tensor_at(stats, n, 0));
        }
        add_groups(dweight, tensor_cols(sums, 0, x.cols));
        add_groups(dbias, tensor_cols(sums, padded, x.cols));
#pragma omp for nowait
        for (int64_t n = 0; n < (one_pass ? 0 : x.rows); n++)
            norm_row_backward(kind, row_of(dx.tensor, n), dx.accumulate, NULL, NULL,
                              row_of(dout, n), row_of(x, n), row_of(weight, 0),
                              tensor_at(stats, n, 0));
    }
}

INLINE Row head_of(Tensor x, int64_t n, int64_t head, int64_t D) {
    return row_of(tensor_cols(x, head * D, D), n);
}

static void head_norm_forward(Stream *s, NormKind kind, Tensor out, Tensor stats, Tensor x,
                              Tensor weight, float eps) {
    int64_t D = weight.cols, heads = x.cols / D;
#pragma omp parallel for num_threads(s->device->threads)
    for (int64_t n = 0; n < x.rows; n++)
        for (int64_t h = 0; h < heads; h++)
            norm_row_forward(kind, head_of(out, n, h, D), tensor_at(stats, n, 2 * h),
                             head_of(x, n, h, D), row_of(weight, 0), (Row){0}, eps);
}

static void head_norm_backward(Stream *s, NormKind kind, Tensor dout, Gradient dweight, Tensor x,
                               Tensor weight, Tensor stats) {
    int64_t D = weight.cols, heads = x.cols / D;
    int64_t groups = group_count(x.rows), padded = round_up(D, LANES);
    Tensor sums = scratch_matrix(s->device->workspace, groups, 2 * padded); /* dweight | unused */
#pragma omp parallel num_threads(s->device->threads)
    {
#pragma omp for
        for (int64_t group = 0; group < groups; group++) {
            Span rows = span_part(x.rows, 1, groups, group);
            float *dw = tensor_at(sums, group, 0);
            memset(dw, 0, (size_t)sums.cols * sizeof(float));
            for (int64_t n = rows.first; n < rows.first + rows.count; n++)
                for (int64_t h = 0; h < heads; h++)
                    norm_row_backward(kind, head_of(dout, n, h, D), false, dw, dw + padded,
                                      head_of(dout, n, h, D), head_of(x, n, h, D),
                                      row_of(weight, 0), tensor_at(stats, n, 2 * h));
        }
        add_groups(dweight, tensor_cols(sums, 0, D));
    }
}
