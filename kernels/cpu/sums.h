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
    enum { CHAINS = 4, RUN = CHAINS * LANES * 16, AHEAD = 1024 };
    double total = 0;
    for (int64_t first = 0; first < x.length; first += RUN) {
        Vec sums[CHAINS] = {0};
        for (int64_t i = first; i < size_min(first + RUN, x.length); i += CHAINS * LANES) {
            UNROLL for (int v = 0; v < CHAINS; v++) {
                if (v * LANES % 16 == 0) row_prefetch(x, i + v * LANES + AHEAD);
                Vec term = row_load(x, i + v * LANES);
                sums[v] = vec_fma(term, what == SUM_SQUARES ? term : vec_all(1), sums[v]);
            }
        }
        total += vec_total((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    return total;
}

enum { SUM_GRAIN = 4096 };

typedef struct {
    double *sums;
    int64_t groups;
    Tensor x;
    SumOf what;
} PartialSums;

static void sum_parts(Worker *w, const void *args) {
    const PartialSums *op = args;
    EACH_TASK(g, w) {
        Span part = span_part(op->x.cols, SUM_GRAIN, op->groups, g);
        op->sums[g] = sum_of_row(row_of(cols_in(op->x, part), 0), op->what);
    }
}

static void add_sum(Stream *s, double *total, const Tensor *xs, int64_t count, SumOf what) {
    for (int64_t i = 0; i < count; i++) {
        Tensor x = tensor_flat(xs[i]);
        int64_t groups = size_min(ceil_div(x.cols, SUM_GRAIN), MAX_GROUPS);
        double sums[MAX_GROUPS];
        parallel_for(s->device->threads, groups, sum_parts, &(PartialSums){sums, groups, x, what});
        for (int64_t g = 0; g < groups; g++) *total += sums[g];
    }
}

/* Adds the rows of x, in order, into the one row of `out`. */
static void add_rows(Gradient out, Tensor x) {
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

typedef struct {
    Gradient out;
    Tensor x;
    int64_t width; /* of a task */
} GroupSums;

static void add_group_columns(Worker *w, const void *args) {
    const GroupSums *op = args;
    int64_t across = ceil_div(op->x.cols, op->width);
    EACH_TASK(i, w) {
        Span group = {i / across, 1}, cols = span_piece(op->x.cols, op->width, i % across);
        Span rows = span_part(op->x.rows, 1, op->out.tensor.rows, group.first);
        add_rows((Gradient){block_in(op->out.tensor, group, cols), op->out.accumulate},
                 block_in(op->x, rows, cols));
    }
}

/* Cuts x's rows into as many groups as `out` has rows, and sums each group into its row. */
static void add_groups(Stream *s, Gradient out, Tensor x) {
    if (!out.tensor.data) return;
    int64_t width = x.rows == 1 ? PIECE : SUM_COLS;
    parallel_for(s->device->threads, out.tensor.rows * ceil_div(x.cols, width), add_group_columns,
                 &(GroupSums){out, x, width});
}

static void sum_rows(Stream *s, Gradient out, Tensor x) {
    if (!out.tensor.data) return;
    if (x.rows > 1) {
        Tensor sums = scratch_matrix(s->device->workspace, group_count(x.rows), x.cols);
        add_groups(s, (Gradient){sums, false}, x);
        x = sums;
    }
    add_groups(s, out, x);
}
