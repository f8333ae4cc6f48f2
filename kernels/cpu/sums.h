/* kernels/cpu/sums.h: the sum of a whole tensor, and the sum of its rows.
 *
 * Rows are summed in groups whose bounds depend only on the number of rows, and the groups' sums
 * are added in order, so the number of threads cannot change a result. Columns are independent, so
 * they are divided among threads too. */
#pragma once

#include "kernels/cpu/pack.h"
#include "kernels/cpu/partition.h"
#include "kernels/device.h"

/* Short runs are summed in float, and the runs in double. */
static double sum_of_row(Row x, SumOf what) {
    enum { CHAINS = 4, RUN = CHAINS * LANES * 16 };
    double total = 0;
    for (int64_t first = 0; first < x.length; first += RUN) {
        Vec sums[CHAINS] = {0};
        for (int64_t i = first; i < size_min(first + RUN, x.length); i += CHAINS * LANES) {
            UNROLL for (int v = 0; v < CHAINS; v++) {
                Vec term = row_load(x, i + v * LANES);
                sums[v] = vec_fma(term, what == SUM_SQUARES ? term : vec_all(1), sums[v]);
            }
        }
        total += vec_total((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    return total;
}

static void add_sum(Stream *s, double *total, const Tensor *xs, int64_t count, SumOf what) {
    enum { GRAIN = 4096 };
    for (int64_t i = 0; i < count; i++) {
        Tensor x = tensor_flat(xs[i]);
        int64_t groups = size_min(ceil_div(x.cols, GRAIN), MAX_GROUPS);
        double sums[MAX_GROUPS];
#pragma omp parallel for num_threads(s->device->threads) if (groups > 1)
        for (int64_t g = 0; g < groups; g++) {
            Span part = span_part(x.cols, GRAIN, groups, g);
            sums[g] = sum_of_row(row_of(tensor_cols(x, part.first, part.count), 0), what);
        }
        for (int64_t g = 0; g < groups; g++) *total += sums[g];
    }
}

/* Adds the rows of x, in order, into the one row of `out`. */
static void add_rows(Gradient out, Tensor x) {
    if (!out.tensor.data) return;
    enum { CHAINS = 4 }; /* independent sums, to hide the adder's latency */
    Row to = row_of(out.tensor, 0);
    for (int64_t c = 0; c < x.cols; c += CHAINS * LANES) {
        Vec sums[CHAINS] = {0};
        for (int64_t r = 0; r < x.rows; r++) {
            Row row = row_of(x, r);
            UNROLL for (int v = 0; v < CHAINS; v++) {
                if (v * LANES % 16 == 0) row_prefetch(row, c + SUM_COLS + v * LANES);
                sums[v] += row_load(row, c + v * LANES);
            }
        }
        for (int64_t v = 0, at = c; v < CHAINS && at < x.cols; v++, at += LANES)
            row_store(to, at, out.accumulate ? sums[v] + row_load(to, at) : sums[v]);
    }
}

/* Called by every thread of a parallel region. Cuts x's rows into as many groups as `out` has rows,
 * and sums each group into its row. There is no barrier at the end. */
static void add_groups(Gradient out, Tensor x) {
    if (!out.tensor.data) return;
#pragma omp for collapse(2) nowait
    for (int64_t g = 0; g < out.tensor.rows; g++) {
        for (int64_t c = 0; c < x.cols; c += SUM_COLS) {
            Span rows = span_part(x.rows, 1, out.tensor.rows, g);
            int64_t cols = size_min(SUM_COLS, x.cols - c);
            add_rows((Gradient){tensor_block(out.tensor, g, 1, c, cols), out.accumulate},
                     tensor_block(x, rows.first, rows.count, c, cols));
        }
    }
}

static void sum_rows(Stream *s, Gradient out, Tensor x) {
    if (!out.tensor.data) return;
    if (x.rows == 1) {
#pragma omp parallel for num_threads(s->device->threads) if (x.cols > PIECE)
        for (int64_t c = 0; c < x.cols; c += PIECE) {
            int64_t cols = size_min(PIECE, x.cols - c);
            add_rows((Gradient){tensor_cols(out.tensor, c, cols), out.accumulate},
                     tensor_cols(x, c, cols));
        }
        return;
    }
    Tensor sums = scratch_matrix(s->device->workspace, group_count(x.rows), x.cols);
#pragma omp parallel num_threads(s->device->threads)
    {
        add_groups((Gradient){sums, false}, x);
#pragma omp barrier
        add_groups(out, sums);
    }
}
