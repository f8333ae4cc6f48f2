/* kernels/cpu/amax.h: the largest magnitudes of a matrix, found a row at a time.
 *
 * A kernel shows a Watcher each row that it has just written, while that is still in the L1 cache.
 * A maximum has no rounding, so threads may merge what they have found in any order. */
#pragma once

#include <omp.h>

#include "kernels/cpu/simd.h"
#include "kernels/device.h"

enum { MOST_WATCHERS = 2 }; /* in one thread */

/* One thread's findings, as magnitude_bits. */
typedef struct {
    Amax largest;
    int64_t cols;
    int32_t *of_cols; /* in the workspace */
    VecInt of_all;
} Watcher;

INLINE Watcher watcher_start(const Stream *s, int number, Amax largest, int64_t cols) {
    Watcher w = {largest, cols};
    if (!largest.of_cols) return w;
    int64_t room = round_up(cols, LANES);
    w.of_cols =
        (int32_t *)s->device->workspace + (MOST_WATCHERS * omp_get_thread_num() + number) * room;
    memset(w.of_cols, 0, (size_t)room * sizeof *w.of_cols);
    return w;
}

INLINE void raise_to(float *largest, int32_t bits) {
    if ((uint32_t)bits > float_to_bits(*largest)) *largest = float_from_bits((uint32_t)bits);
}

INLINE void watcher_see(Watcher *w, Tensor x, int64_t n) {
    if (!w->largest.of_all && !w->largest.of_rows && !w->of_cols) return;
    Row row = row_of(x, n);
    int32_t *of_cols = w->of_cols;
    VecInt most = {0};
    for (int64_t c = 0; c < row.length; c += LANES) {
        VecInt bits = (VecInt)vec_abs(row_load(row, c));
        most = vec_max_ints(most, bits);
        if (of_cols)
            vec_store((float *)of_cols + c, (Vec)vec_max_ints(bits, vec_load_ints(of_cols + c)));
    }
    w->of_all = vec_max_ints(w->of_all, most);
    if (w->largest.of_rows) raise_to(&w->largest.of_rows[n], vec_largest_int(most));
}

INLINE void watcher_finish(const Watcher *w) {
    if (!w->largest.of_all && !w->of_cols) return;
#pragma omp critical(largest)
    {
        if (w->largest.of_all) raise_to(w->largest.of_all, vec_largest_int(w->of_all));
        for (int64_t c = 0; w->of_cols && c < w->cols; c++)
            raise_to(&w->largest.of_cols[c], w->of_cols[c]);
    }
}

static void find_amax(Stream *s, Amax largest, Tensor x) {
#pragma omp parallel num_threads(s->device->threads)
    {
        Watcher watcher = watcher_start(s, 0, largest, x.cols);
#pragma omp for nowait
        for (int64_t n = 0; n < x.rows; n++) watcher_see(&watcher, x, n);
        watcher_finish(&watcher);
    }
}

static int64_t largest_workspace(int threads, KernelLimits limits) {
    return round_up(size_max(limits.float8_width, MIN_AMAX_COLS), LANES) * threads * MOST_WATCHERS *
           (int64_t)sizeof(int32_t);
}
