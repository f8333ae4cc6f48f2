/* kernels/cpu/tensor_scales.h: decodes and encodes a moment with per-tensor or rank-1 scales. The
 * Codec is given a scale of 1, and each element's real scale is applied around it. */
#pragma once

#include "kernels/cpu/adam.h"

/* tensor_scale_at for a whole run, padded with ones to a whole number of vectors. */
static void spread_scales(float *out, const TensorScaledMoment *w, Run run) {
    const float *scales = w->moment.scales.data;
    for (int64_t i = 0; i < round_up(run.count, LANES); i++) out[i] = i < run.count ? scales[0] : 1;
    for (int64_t i = 0, count; w->cols > 0 && i < run.count; i += count) {
        int64_t at = w->first + run.first + i, col = at % w->cols;
        float row_scale = scales[w->cols + at / w->cols];
        count = size_min(run.count - i, w->cols - col);
        for (int64_t k = 0; k < count; k++)
            out[i + k] = row_scale < scales[col + k] ? row_scale : scales[col + k];
    }
}

static void recode_run(const TensorScaledMoment *w, Run run, bool encodes, AdamScratch *scratch) {
    const Moment *moment = &w->moment;
    Codec c = {moment,
               state_codebook(moment->format),
               codebook_lines(moment->format),
               floats_open(w->x, run, scratch->moments),
               codes_open(moment, run, scratch->moments),
               .scale = 1};
    spread_scales(scratch->m, w, run);
    for (int64_t i = 0; i < run.count; i += LANES) {
        Vec scales = vec_load(scratch->m + i);
        if (!encodes) {
            vec_store(c.values + i, values_of_any(&c, vec_widen_bytes(c.codes + i)) * scales);
            continue;
        }
        Vec x = vec_load(c.values + i);
        VecBits codes = codes_of_any(&c, x / scales);
        if (moment->keep_positive) EACH_LANE codes[lane] = code_kept_positive(codes[lane], x[lane]);
        vec_narrow_bytes(c.codes + i, codes);
    }
    if (encodes)
        codes_close(moment, run, c.codes);
    else
        floats_close(w->x, run, c.values);
}

typedef struct {
    const TensorScaledMoment *moment;
    bool encodes;
    AdamScratch *scratch; /* for each thread */
} Recoding;

static void recode_runs(Worker *w, const void *args) {
    const Recoding *op = args;
    EACH_TASK(n, w) {
        Span run = span_piece(op->moment->x.cols, SHORTEST_RUN, n);
        recode_run(op->moment, (Run){run.first, run.count}, op->encodes, op->scratch + w->thread);
    }
}

static void recode(Stream *s, const TensorScaledMoment *w, bool encodes) {
    parallel_for(s->device->threads, ceil_div(w->x.cols, SHORTEST_RUN), recode_runs,
                 &(Recoding){w, encodes, s->device->workspace});
}

static void tensor_scaled_decode(Stream *s, const TensorScaledMoment *w) {
    recode(s, w, false);
}

static void tensor_scaled_encode(Stream *s, const TensorScaledMoment *w, const float *amax,
                                 const double *grad_squares) {
    if (!gradient_is_usable(*grad_squares)) return;
    const StateTraits *traits = &STATE_FORMATS[w->moment.format];
    float *scales = w->moment.scales.data;
    for (int64_t i = 0; i < w->moment.scales.cols; i++)
        scales[i] = block_scale(traits->kind, amax[i], traits->max_value);
    recode(s, w, true);
}
