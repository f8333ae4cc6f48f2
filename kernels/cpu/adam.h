/* kernels/cpu/adam.h: the optimizer's update in one pass over memory.
 *
 * Each vector of a tensor is decoded, updated by the very function that the reference calls, and
 * rounded, all in registers. Nothing of a tensor's size is ever made. The update's divisions leave
 * the rest of the processor idle, and the decoding happens in their shadow. */
#pragma once

#include <omp.h>

#include "kernels/cpu/codec.h"
#include "kernels/device.h"

enum { MOMENTS = 3, SHORTEST_RUN = 512 };

/* What all the runs of one tensor share. */
typedef struct {
    Row weight, grad, remainder;
    Codec m, v, v_max;
    AdamStep step;
    AdamRates rates;
    bool stochastic;
    RandomKey key;
    int64_t key_offset;
} Update;

INLINE void store_weight(const Update *u, int64_t at, Vec p) {
    if (u->stochastic) {
        VecBits nudges;
        EACH_LANE nudges[lane] =
            ~random_bits(u->key, (uint64_t)(u->key_offset + at + lane)) & 0xffff;
        p = vec_to_bf16(p, nudges);
    }
    row_store(u->weight, at, p);
    if (u->remainder.data) row_store(u->remainder, at, p - row_load(u->weight, at));
}

/* `u` is a copy, which no store can alias, so the compiler keeps it in registers. */
static void update_run(const Update u, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        Vec p = row_load(u.weight, first + i), g = row_load(u.grad, first + i);
        Vec m = codec_read(&u.m, first, i), v = codec_read(&u.v, first, i);
        Vec z = u.step.amsgrad ? codec_read(&u.v_max, first, i) : vec_all(0);
        if (u.remainder.data) p += row_load(u.remainder, first + i);
        row_prefetch(u.weight, first + i + SHORTEST_RUN);
        row_prefetch(u.grad, first + i + SHORTEST_RUN);
        EACH_LANE {
            AdamElement e = {p[lane], m[lane], v[lane], z[lane]};
            e = adam_element(&u.step, u.rates, e, g[lane]);
            p[lane] = e.p, m[lane] = e.m, v[lane] = e.v, z[lane] = e.z;
        }
        codec_write(&u.m, first, i, m);
        codec_write(&u.v, first, i, v);
        if (u.step.amsgrad) codec_write(&u.v_max, first, i, z);
        store_weight(&u, first + i, p);
    }
}

static void adam_update(Stream *s, const AdamTensor *tensors, int64_t count, const AdamStep *step) {
    if (!gradient_is_usable(*step->grad_squares)) return;
#pragma omp parallel num_threads(s->device->threads)
    for (const AdamTensor *t = tensors; t < tensors + count; t++) {
        RunBuffer *buffers =
            (RunBuffer *)s->device->workspace + (int64_t)MOMENTS * omp_get_thread_num();
        Update u = {.weight = row_of(t->weight, 0),
                    .grad = row_of(t->grad, 0),
                    .remainder = row_of(t->remainder, 0),
                    .m = codec_for(&t->m, &buffers[0]),
                    .v = codec_for(&t->v, &buffers[1]),
                    .v_max = codec_for(&t->v_max, &buffers[2]),
                    .step = *step,
                    .rates = adam_rates(step, t->lr_scale, t->decay),
                    .stochastic =
                        t->weight.dtype == DTYPE_BF16 && step->rounding == ROUND_STOCHASTIC,
                    .key = adam_rounding_key(step, t->key),
                    .key_offset = t->first};
        const Codec *codecs[MOMENTS] = {&u.m, &u.v, &u.v_max};
        int64_t run = size_max(SHORTEST_RUN, size_max(t->m.block_size, t->v.block_size));
#pragma omp for nowait
        for (int64_t first = 0; first < t->weight.cols; first += run) {
            int64_t length = size_min(run, t->weight.cols - first);
            for (int i = 0; i < MOMENTS; i++)
                if (codecs[i]->run) codec_open(codecs[i], first, length);
            update_run(u, first, length);
            for (int i = 0; i < MOMENTS; i++)
                if (codecs[i]->run) codec_close(codecs[i], first, length);
        }
    }
}

static int64_t adam_workspace(int threads) {
    return (int64_t)sizeof(RunBuffer) * MOMENTS * threads;
}
