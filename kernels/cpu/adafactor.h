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
    double old, added;
    __atomic_load(sum, &old, __ATOMIC_RELAXED);
    do added = old + term;
    while (!__atomic_compare_exchange(sum, &old, &added, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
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

typedef struct {
    FactoredStats factored;
    Tensor grad;
    int64_t first;
    Span rows; /* that the shard touches */
    double ceiling;
} StatPatches;

static void sum_patches(Worker *w, const void *args) {
    const StatPatches *op = args;
    int64_t across = ceil_div(op->factored.cols, STAT_COLS);
    EACH_TASK(i, w) {
        Span rows = span_piece(op->rows.count, STAT_ROWS, i / across);
        sum_patch(op->factored, op->grad, op->first,
                  (Span){op->rows.first + rows.first, rows.count},
                  span_piece(op->factored.cols, STAT_COLS, i % across), op->ceiling);
    }
}

static void sum_factored_stats(Stream *s, FactoredStats factored, Tensor grad, int64_t first,
                               const double *grad_squares) {
    if (!gradient_is_usable(*grad_squares)) return;
    int64_t top = first / factored.cols, rows = ceil_div(first + grad.cols, factored.cols) - top;
    parallel_for(
        s->device->threads, ceil_div(rows, STAT_ROWS) * ceil_div(factored.cols, STAT_COLS),
        sum_patches,
        &(StatPatches){factored, grad, first, {top, rows}, factored_ceiling(*grad_squares)});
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
