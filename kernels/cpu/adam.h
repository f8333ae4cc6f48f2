/* kernels/cpu/adam.h: the optimizer's update in one pass over memory.
 *
 * A thread takes a short run of whole blocks, widens whatever is not fp32 into arrays that stay in
 * the L1 cache, applies kernels/adam.h to them, and narrows the results. Nothing of a tensor's size
 * is ever made. The `omp simd` loops vectorise the very functions that the reference calls. */
#pragma once

#include <omp.h>

#include "kernels/cpu/book_index.h"
#include "kernels/cpu/tile.h"
#include "kernels/device.h"

/* A moment, with its format's tables at hand. */
typedef struct {
    Moment moment;
    StateTraits format;
    const float *book;
    const int32_t *index;
} Codec;

static Codec codec_for(Moment moment) {
    return (Codec){moment, STATE_FORMATS[moment.format], state_book(moment.format),
                   book_index(moment.format)};
}

/* Room for one run, and for the rest of its last vector. */
typedef struct {
    _Alignas(CACHE_LINE) float p[MAX_BLOCK_SIZE + LANES];
    float g[MAX_BLOCK_SIZE + LANES], remainder[MAX_BLOCK_SIZE + LANES];
    float m[MAX_BLOCK_SIZE + LANES], v[MAX_BLOCK_SIZE + LANES], z[MAX_BLOCK_SIZE + LANES];
    int32_t codes[MAX_BLOCK_SIZE + LANES];
} RunScratch;

/* Elements [first, first + count) as floats: where they are if possible, else in `spare`. */
INLINE float *widen(float *spare, Tensor t, int64_t first, int count) {
    if (t.dtype == DTYPE_F32) return (float *)t.data + first;
    const uint16_t *from = (const uint16_t *)t.data + first;
#pragma omp simd
    for (int i = 0; i < count; i++) spare[i] = bf16_to_float(from[i]);
    return spare;
}

/* Puts back what `widen` gave. */
INLINE void narrow(Tensor t, const float *x, int64_t first, int count) {
    if (t.dtype == DTYPE_F32) return;
    uint16_t *to = (uint16_t *)t.data + first;
#pragma omp simd
    for (int i = 0; i < count; i++) to[i] = bf16_nearest(x[i]);
}

INLINE void load_codes(int32_t *codes, const Codec *codec, int64_t first, int count) {
    const uint8_t *bytes =
        (const uint8_t *)codec->moment.values.data + first * codec->format.bits / 8;
    if (codec->format.bits == 8) {
#pragma omp simd
        for (int i = 0; i < count; i++) codes[i] = bytes[i];
    } else {
#pragma omp simd
        for (int64_t i = 0; i < (count + 1) / 2; i++)
            codes[2 * i] = bytes[i] >> 4, codes[2 * i + 1] = bytes[i] & 15;
    }
    if (count % LANES != 0) memset(codes + count, 0, LANES * sizeof *codes);
}

INLINE void store_codes(const Codec *codec, int32_t *codes, int64_t first, int count) {
    uint8_t *bytes = (uint8_t *)codec->moment.values.data + first * codec->format.bits / 8;
    if (codec->format.bits == 8) {
#pragma omp simd
        for (int i = 0; i < count; i++) bytes[i] = (uint8_t)codes[i];
    } else {
        codes[count] = 0;
#pragma omp simd
        for (int64_t i = 0; i < (count + 1) / 2; i++)
            bytes[i] = (uint8_t)(codes[2 * i] << 4 | codes[2 * i + 1]);
    }
}

/* These two work on whole vectors: past `count`, the floats are zero or a finite leftover. */
INLINE void decode_block(float *x, const int32_t *codes, const float *book, float scale,
                         int count) {
    if (book) {
        for (int i = 0; i < count; i += LANES)
            vec_store(x + i, (Vec)vec_gather(book, vec_load_ints(codes + i)) * scale);
    } else {
#pragma omp simd
        for (int i = 0; i < count; i++) x[i] = e4m3_to_float((uint32_t)codes[i]) * scale;
    }
}

/* book_nearest, by way of kernels/cpu/book_index.h. */
INLINE VecInt book_codes(const int32_t *index, Vec y) {
    y = vec_max(y, vec_all(-1)); /* so NaN too gets code 0 */
    VecInt negative = (VecInt)y >> 31, position = ((VecInt)y ^ negative) & 0xffff;
    Vec magnitude = vec_min(vec_max(vec_abs(y), vec_all(0x1p-24f)), vec_all(1));
    VecInt bucket = ((VecInt)magnitude >> 16) - LOWEST_BUCKET + (negative & BUCKETS_PER_SIGN);
    return (vec_gather(index, bucket) + position) >> 16;
}

/* Returns the block's scale. */
INLINE float encode_block(int32_t *codes, const float *x, const Codec *codec, int count) {
    Vec largest = vec_all(0);
    for (int i = 0; i < count; i += LANES) largest = vec_max(vec_abs(vec_load(x + i)), largest);
    float scale = block_scale(vec_largest(largest), codec->format.largest);
    const int32_t *index = codec->index;
    if (index) {
        for (int i = 0; i < count; i += LANES)
            vec_store((float *)codes + i, (Vec)book_codes(index, vec_load(x + i) / scale));
    } else {
#pragma omp simd
        for (int i = 0; i < count; i++) codes[i] = (int32_t)e4m3_nearest(x[i] / scale);
    }
    if (codec->moment.keep_positive) {
#pragma omp simd
        for (int i = 0; i < count; i++)
            codes[i] = (int32_t)code_kept_positive((uint32_t)codes[i], x[i]);
    }
    return scale;
}

/* `widen` for a moment in any format. */
static float *decode(float *spare, int32_t *codes, const Codec *codec, int64_t first, int count) {
    int block = (int)codec->moment.block_size;
    if (block == 0) return widen(spare, codec->moment.values, first, count);
    const float *scale = (const float *)codec->moment.scales.data + (first >> __builtin_ctz(block));
    load_codes(codes, codec, first, count);
    for (int i = 0; i < count; i += block)
        decode_block(spare + i, codes + i, codec->book, *scale++, (int)size_min(block, count - i));
    return spare;
}

/* Puts back what `decode` gave. */
static void encode(const Codec *codec, float *x, int32_t *codes, int64_t first, int count) {
    int block = (int)codec->moment.block_size;
    if (block == 0) {
        narrow(codec->moment.values, x, first, count);
        return;
    }
    float *scale = (float *)codec->moment.scales.data + (first >> __builtin_ctz(block));
    vec_store(x + count, vec_all(0));
    for (int i = 0; i < count; i += block)
        *scale++ = encode_block(codes + i, x + i, codec, (int)size_min(block, count - i));
    store_codes(codec, codes, first, count);
}

/* What one tensor's runs share. */
typedef struct {
    const AdamTensor *tensor;
    const AdamStep *step;
    AdamRates rates;
    Codec m, v, v_max;
} Update;

static void store_weights(const Update *u, float *p, float *spare, int64_t first, int count) {
    const AdamTensor *t = u->tensor;
    if (t->weight.dtype == DTYPE_BF16 && u->step->rounding == ROUND_STOCHASTIC) {
        uint16_t *to = (uint16_t *)t->weight.data + first;
        RandomKey key = adam_rounding_key(u->step, t);
#pragma omp simd
        for (int i = 0; i < count; i++)
            to[i] = bf16_stochastic(p[i], random_bits(key, (uint64_t)(first + i)));
        return;
    }
    narrow(t->weight, p, first, count);
    if (!t->remainder.data) return;
    const float *rounded = widen(spare, t->weight, first, count);
#pragma omp simd
    for (int i = 0; i < count; i++) p[i] -= rounded[i];
    narrow(t->remainder, p, first, count);
}

static void update_run(const Update *u, RunScratch *spare, int64_t first, int count) {
    const AdamTensor *t = u->tensor;
    float *p = widen(spare->p, t->weight, first, count),
          *g = widen(spare->g, t->grad, first, count);
    float *m = decode(spare->m, spare->codes, &u->m, first, count);
    float *v = decode(spare->v, spare->codes, &u->v, first, count);
    if (t->remainder.data) {
        const float *remainder = widen(spare->remainder, t->remainder, first, count);
#pragma omp simd
        for (int i = 0; i < count; i++) p[i] += remainder[i];
    }

    const AdamStep step = *u->step; /* copies, which no store can alias */
    const AdamRates rates = u->rates;
    if (step.amsgrad) {
        float *z = decode(spare->z, spare->codes, &u->v_max, first, count);
#pragma omp simd
        for (int i = 0; i < count; i++)
            p[i] = adam_element(&step, rates, p[i], g[i], &m[i], &v[i], &z[i]);
        encode(&u->v_max, z, spare->codes, first, count);
    } else {
#pragma omp simd
        for (int i = 0; i < count; i++)
            p[i] = adam_element(&step, rates, p[i], g[i], &m[i], &v[i], NULL);
    }

    encode(&u->m, m, spare->codes, first, count);
    encode(&u->v, v, spare->codes, first, count);
    store_weights(u, p, spare->remainder, first, count);
}

/* The stages of a run take turns, so the processor cannot see far enough ahead by itself. */
INLINE void prefetch_elements(const void *data, int64_t bits, int64_t first, int64_t count) {
    for (int64_t at = first * bits / 8; at < (first + count) * bits / 8; at += CACHE_LINE)
        __builtin_prefetch((const char *)data + at, 0, 2);
}

static void adam_update(Stream *s, const AdamTensor *tensors, int64_t count, const AdamStep *step) {
    if (!gradient_is_usable(*step->grad_squares)) return;
#pragma omp parallel num_threads(s->device->threads)
    for (const AdamTensor *t = tensors; t < tensors + count; t++) {
        RunScratch *spare = (RunScratch *)s->device->workspace + omp_get_thread_num();
        Update u = {
            t, step, adam_rates(step, t), codec_for(t->m), codec_for(t->v), codec_for(t->v_max)};
        int64_t size = t->weight.cols,
                run = size_max(256, size_max(t->m.block_size, t->v.block_size));
#pragma omp for nowait
        for (int64_t first = 0; first < size; first += run) {
            update_run(&u, spare, first, (int)size_min(run, size - first));
        }
    }
}

static int64_t adam_workspace(int threads) {
    return threads * (int64_t)sizeof(RunScratch);
}
