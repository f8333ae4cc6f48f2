/* kernels/cpu/amax.h: the amax of a matrix, of its rows and of its columns, a row at a time.
 *
 * A kernel passes each row that it has just written to amax_add_row, while the row is still in the
 * L1 cache. A maximum has no rounding, so threads may merge their results in any order. */
#pragma once

#include "base/threads.h"
#include "kernels/cpu/simd.h"
#include "kernels/device.h"

enum { MAX_TRACKERS = 2 }; /* in one thread */

/* One thread's running maxima, as magnitude_bits. */
typedef struct {
    Amax amax;
    int64_t cols;
    int32_t *of_cols; /* in the workspace */
    VecInt of_all;
} AmaxTracker;

INLINE AmaxTracker amax_start(const Stream *s, int thread, int number, Amax amax, int64_t cols) {
    AmaxTracker w = {amax, cols};
    if (!amax.of_cols) return w;
    int64_t padded = round_up(cols, LANES);
    w.of_cols = (int32_t *)s->device->workspace + (MAX_TRACKERS * thread + number) * padded;
    memset(w.of_cols, 0, (size_t)padded * sizeof *w.of_cols);
    return w;
}

INLINE void raise_to(float *amax, int32_t bits) {
    if ((uint32_t)bits > float_to_bits(*amax)) *amax = float_from_bits((uint32_t)bits);
}

INLINE void amax_add_row(AmaxTracker *w, Tensor x, int64_t n) {
    if (!w->amax.of_all && !w->amax.of_rows && !w->of_cols) return;
    Row row = row_of(x, n);
    int32_t *of_cols = w->of_cols;
    VecInt row_max = {0};
    for (int64_t c = 0; c < row.length; c += LANES) {
        VecInt bits = (VecInt)vec_abs(row_load(row, c));
        row_max = vec_max_ints(row_max, bits);
        if (of_cols)
            vec_store((float *)of_cols + c, (Vec)vec_max_ints(bits, vec_load_ints(of_cols + c)));
    }
    w->of_all = vec_max_ints(w->of_all, row_max);
    if (w->amax.of_rows) raise_to(&w->amax.of_rows[n], vec_largest_int(row_max));
}

INLINE void amax_finish(const AmaxTracker *w) {
    if (!w->amax.of_all && !w->of_cols) return;
    workers_lock();
    if (w->amax.of_all) raise_to(w->amax.of_all, vec_largest_int(w->of_all));
    for (int64_t c = 0; w->of_cols && c < w->cols; c++)
        raise_to(&w->amax.of_cols[c], w->of_cols[c]);
    workers_unlock();
}

typedef struct {
    const Stream *s;
    Amax amax;
    Tensor x;
} AmaxSearch;

static void find_amax_in_rows(Worker *w, const void *args) {
    const AmaxSearch *op = args;
    AmaxTracker tracker = amax_start(op->s, w->thread, 0, op->amax, op->x.cols);
    EACH_TASK(n, w) amax_add_row(&tracker, op->x, n);
    amax_finish(&tracker);
}

static void find_amax(Stream *s, Amax amax, Tensor x) {
    parallel_for(s->device->threads, x.rows, find_amax_in_rows, &(AmaxSearch){s, amax, x});
}
