/* kernels/cpu/adafactor.h: the row and column sums of a squared gradient, in one pass.
 *
 * A task sums a patch of the matrix in the L1 cache, and adds its sums to the totals atomically.
 * The sums are exact (kernels/math/adafactor.h), so the order of the threads does not matter. */
#pragma once

#include "kernels/cpu/codec.h"
#include "kernels/cpu/partition.h"
#include "kernels/device.h"

enum { STAT_ROWS = 256, STAT_COLS = 2048 };

static void add_atomically(double *sum, double term) {
#pragma omp atomic
    *sum += term;
}

static void sum_patch(FactoredStats factored, Tensor grad, int64_t first, Span rows, Span cols,
                      double ceiling) {
    double columns[STAT_COLS] = {0}, total = 0;
    RunBuffer buffer;
    for (int64_t r = rows.first; r < rows.first + rows.count; r++) {
        /* A shard may start and end inside a row. */
        int64_t left = r * factored.cols + cols.first - first, start = size_max(left, 0);
        Run run = {start, size_min(left + cols.count, grad.cols) - start};
        if (run.count <= 0) continue;
        const float *g = floats_open(grad, run, &buffer);
        double *column = columns + (start - left), row = 0;
#pragma omp simd reduction(+ : row)
        for (int64_t c = 0; c < run.count; c++) {
            double term = factored_term(g[c], ceiling);
            row += term, column[c] += term;
        }
        add_atomically(&factored.sums[r], row);
        total += row;
    }
    for (int64_t c = 0; c < cols.count; c++)
        add_atomically(&factored.sums[factored.rows + cols.first + c], columns[c]);
    add_atomically(&factored.sums[factored.rows + factored.cols], total);
}

static void sum_factored_stats(Stream *s, FactoredStats factored, Tensor grad, int64_t first,
                               const double *grad_squares) {
    if (!gradient_is_usable(*grad_squares)) return;
    int64_t end = ceil_div(first + grad.cols, factored.cols);
#pragma omp parallel for collapse(2) num_threads(s->device->threads)
    for (int64_t r = first / factored.cols; r < end; r += STAT_ROWS)
        for (int64_t c = 0; c < factored.cols; c += STAT_COLS)
            sum_patch(factored, grad, first, (Span){r, size_min(STAT_ROWS, end - r)},
                      (Span){c, size_min(STAT_COLS, factored.cols - c)},
                      factored_ceiling(*grad_squares));
}

/* Elements `first` to `first + count` of the v that these statistics estimate. */
static void expand_factored_stats(float *v, const float *stats, FactoredStats factored,
                                  int64_t first, int64_t count) {
    const float *columns = stats + factored.rows;
    int64_t r = first / factored.cols, c = first % factored.cols;
    for (int64_t done = 0; done < count; done += factored.cols - c, r++, c = 0) {
        float share = factored_row_share(stats[r], columns[factored.cols]);
        int64_t length = size_min(count - done, factored.cols - c);
#pragma omp simd
        for (int64_t i = 0; i < length; i++) v[done + i] = share * columns[c + i];
    }
}
