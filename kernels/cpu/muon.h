/* kernels/cpu/muon.h: Muon's elementwise steps, a run at a time, built from kernels/cpu/adam.h. The
 * Newton-Schulz matmuls between them take far longer, so one version serves every format. */
#pragma once

#include "kernels/cpu/adam.h"
#include "kernels/cpu/pack.h"
#include "kernels/math/muon.h"

static void look_ahead_run(const Update *u, Run run) {
    const AdamTensor *t = u->tensor;
    AdamStep step = u->step;
    float *g = floats_open(t->grad, run, &u->scratch->grad);
    Codec m = codec_open(ANY_FORMAT, &t->m, run, u->dithers[MOMENT_M], u->scratch->moments);
    for (int64_t start = 0; start < run.count; start += u->stretch) {
        int64_t end = size_min(start + u->stretch, run.count);
        codec_enter(ANY_FORMAT, &m, start);
        for (int64_t i = start; i < end; i += LANES) {
            Vec gs = vec_load(g + i) * u->rates.clip, ms = codec_read(ANY_FORMAT, &m, i);
            EACH_LANE {
                ms[lane] = muon_momentum(&step, ms[lane], gs[lane]);
                gs[lane] = muon_direction(&step, ms[lane], gs[lane]);
            }
            vec_store(g + i, gs);
            codec_hold(ANY_FORMAT, &m, i, ms, run);
        }
        codec_find_scale(ANY_FORMAT, &m, end, run);
        codec_enter(ANY_FORMAT, &m, start);
        for (int64_t i = start; i < end; i += LANES) codec_write(ANY_FORMAT, &m, i);
    }
    floats_close(t->grad, run, g);
    codec_close(&m, run);
}

static void descend_run(const Update *u, Run run) {
    AdamRates rates = u->rates;
    float *p = weights_open(u, run);
    const float *d = floats_open(u->tensor->grad, run, &u->scratch->grad);
#pragma omp simd
    for (int64_t i = 0; i < run.count; i++) p[i] = muon_weight(rates, p[i], d[i]);
    weights_close(u, run, p);
}

static void muon_look_ahead(Stream *s, const AdamTensor *t, const AdamStep *step) {
    if (!gradient_is_usable(*step->grad_squares)) return;
    share_runs(s, t, step, look_ahead_run, look_ahead_run);
}

static void muon_descend(Stream *s, const AdamTensor *t, const AdamStep *step) {
    if (!gradient_is_usable(*step->grad_squares)) return;
    share_runs(s, t, step, descend_run, descend_run);
}

/* A task is LANES rows, up to the diagonal. The longest come first. */
static void mirror_rows(Worker *w, const void *args) {
    Tensor x = *(const Tensor *)args;
    EACH_TASK(n, w) {
        Span rows = span_piece(x.rows, LANES, ceil_div(x.rows, LANES) - 1 - n);
        for (int64_t c = 0; c <= rows.first; c += LANES) {
            Span cols = {c, size_min(LANES, x.cols - c)};
            Vec square[LANES];
            pack_transposed((float *)square, LANES, block_in(x, cols, rows));
            for (int64_t r = 0; r < rows.count; r++) {
                Row to = row_of(block_in(x, rows, cols), r);
                VecInt is_below = vec_lane_numbers() < (int32_t)(rows.first + r - c);
                row_store(to, 0,
                          c < rows.first ? square[r]
                                         : vec_select(is_below, square[r], row_load(to, 0)));
            }
        }
    }
}

static void mirror(Stream *s, Tensor x) {
    parallel_for_in_order(s->device->threads, ceil_div(x.rows, LANES), mirror_rows, &x);
}
