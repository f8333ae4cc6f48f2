/* kernels/cpu/codec.h: reads and writes optimizer state a vector at a time, in any format.
 *
 * Work goes in runs of whole blocks, short enough to stay in the L1 cache. No code is known until
 * its block's largest magnitude is, so a run is walked twice: once to read the codes and hold the
 * new values, and once to write their codes.
 *
 * Functions that take a format expect a constant, and then compile to that format's few
 * instructions, from the scalar code of kernels/math/state_formats.h. ANY_FORMAT looks it up at
 * each call. */
#pragma once

#include <stdlib.h>

#include "kernels/cpu/codebook_search.h"

#define ANY_FORMAT STATE_FORMAT_COUNT
enum { PREFETCH_AHEAD = 1024 }; /* in elements */

/* Elements `first` to `first + count` of a tensor. */
typedef struct {
    int64_t first, count;
} Run;

typedef struct {
    float values[MAX_BLOCK_SIZE];
    uint8_t codes[MAX_BLOCK_SIZE];
} RunBuffer;

/* A run of floats is used where it lies if it is fp32 and whole vectors, and else in the buffer. */
static float *floats_open(Tensor t, Run run, RunBuffer *buffer) {
    Row row = row_of(tensor_cols(t, run.first, run.count), 0);
    if (!row.is_bf16 && run.count % LANES == 0) return row.data;
    for (int64_t i = 0; i < run.count; i += LANES) vec_store(buffer->values + i, row_load(row, i));
    return buffer->values;
}

static void floats_close(Tensor t, Run run, const float *x) {
    Row row = row_of(tensor_cols(t, run.first, run.count), 0);
    for (int64_t i = 0; x != row.data && i < run.count; i += LANES)
        row_store(row, i, vec_load(x + i));
}

INLINE uint8_t *stored_codes(const Moment *moment, Run run) {
    return (uint8_t *)moment->values.data + run.first * STATE_FORMATS[moment->format].bits / 8;
}

/* Likewise codes, which are wanted as a byte each. */
static uint8_t *codes_open(const Moment *moment, Run run, RunBuffer *buffer) {
    uint8_t *bytes = stored_codes(moment, run), *codes = buffer->codes;
    int bits = STATE_FORMATS[moment->format].bits;
    for (int64_t i = 0; i < run.count * bits / 8; i += 64)
        __builtin_prefetch(ahead_of(bytes, PREFETCH_AHEAD + i), 0, 2);
    if (bits == 8) return run.count % LANES == 0 ? bytes : memcpy(codes, bytes, (size_t)run.count);
#pragma omp simd
    for (int64_t i = 0; i < (run.count + 1) / 2; i++)
        codes[2 * i] = bytes[i] >> 4, codes[2 * i + 1] = bytes[i] & 15;
    return codes;
}

static void codes_close(const Moment *moment, Run run, uint8_t *codes) {
    uint8_t *bytes = stored_codes(moment, run);
    if (STATE_FORMATS[moment->format].bits == 8) {
        if (codes != bytes) memcpy(bytes, codes, (size_t)run.count);
        return;
    }
    if (run.count % 2) codes[run.count] = 0;
#pragma omp simd
    for (int64_t i = 0; i < (run.count + 1) / 2; i++)
        bytes[i] = (uint8_t)(codes[2 * i] << 4 | codes[2 * i + 1]);
}

/* One moment, opened for one run. */
typedef struct {
    const Moment *moment;
    const float *codebook;
    const CodebookLines *lines;
    float *values;
    uint8_t *codes; /* NULL for plain floats */
    float *scales, scale;
    Vec largest; /* in the block so far */
    VecBits dither;
} Codec;

INLINE bool has_codes(StateFormat format, const Codec *c) {
    return format == ANY_FORMAT ? c->codes != NULL
                                : format != STATE_F32 && format != STATE_FACTORED;
}

INLINE Codec codec_open(StateFormat format, const Moment *moment, Run run, uint32_t dither,
                        RunBuffer *buffer) {
    if (format == STATE_F32 || moment->block_size == 0)
        return (Codec){moment, .values = floats_open(moment->values, run, buffer)};
    VecBits dithers = {0};
    EACH_LANE dithers[lane] = dither_at(dither, run.first + lane);
    return (Codec){moment,
                   format == ANY_FORMAT ? state_codebook(moment->format) : NULL,
                   format == ANY_FORMAT ? codebook_lines(moment->format) : NULL,
                   buffer->values,
                   codes_open(moment, run, buffer),
                   (float *)moment->scales.data +
                       (run.first >> __builtin_ctzll((uint64_t)moment->block_size)),
                   .dither = dithers};
}

INLINE void codec_close(const Codec *c, Run run) {
    if (c->codes)
        codes_close(c->moment, run, c->codes);
    else
        floats_close(c->moment->values, run, c->values);
}

INLINE float *scale_at(const Codec *c, int64_t i) {
    return c->scales + (i >> __builtin_ctzll((uint64_t)c->moment->block_size));
}

/* A walk calls these around each stretch of elements that lies within one block. */
INLINE void codec_enter(StateFormat format, Codec *c, int64_t start) {
    if (has_codes(format, c)) c->scale = *scale_at(c, start);
}

INLINE void codec_find_scale(StateFormat format, Codec *c, int64_t end, Run run) {
    if (!has_codes(format, c) || (end < run.count && end & (c->moment->block_size - 1))) return;
    const StateTraits *traits = &STATE_FORMATS[format == ANY_FORMAT ? c->moment->format : format];
    *scale_at(c, end - 1) = block_scale(traits->kind, vec_largest(c->largest), traits->max_value);
    c->largest = vec_all(0);
}

INLINE Vec values_of(StateFormat format, VecBits codes) {
    Vec values = {0};
    EACH_LANE values[lane] = state_value(format, NULL, codes[lane]);
    return values;
}

INLINE VecBits codes_of(StateFormat format, Vec x, float scale, VecBits dither) {
    VecBits codes = {0};
    EACH_LANE codes[lane] = state_code(format, NULL, 0, x[lane], scale, dither[lane]);
    return codes;
}

INLINE Vec values_of_any(const Codec *c, VecBits codes) {
#define DECODE(format, bits)                                                                       \
    case format: return values_of(format, codes);
    if (c->codebook)
        return STATE_FORMATS[c->moment->format].bits == 4
                   ? vec_look_up_16(c->codebook, (VecInt)codes)
                   : vec_look_up_256(c->codebook, (VecInt)codes);
    switch (c->moment->format) {
        COMPUTED_FORMATS(DECODE)
    default: abort();
    }
}

INLINE VecBits codes_of_any(const Codec *c, Vec x) {
#define ENCODE(format, bits)                                                                       \
    case format: return codes_of(format, x, c->scale, c->dither);
    if (c->codebook)
        return (VecBits)codebook_codes(c->lines, c->codebook, STATE_FORMATS[c->moment->format].bits,
                                       x / c->scale);
    switch (c->moment->format) {
        COMPUTED_FORMATS(ENCODE)
    default: abort();
    }
}

INLINE Vec codec_read(StateFormat format, const Codec *c, int64_t i) {
    if (!has_codes(format, c)) return vec_load(c->values + i);
    VecBits codes = vec_widen_bytes(c->codes + i);
    return (format == ANY_FORMAT ? values_of_any(c, codes) : values_of(format, codes)) * c->scale;
}

/* Only ANY_FORMAT is given runs that end within a vector. */
INLINE void codec_hold(StateFormat format, Codec *c, int64_t i, Vec x, Run run) {
    vec_store(c->values + i, x);
    if (format == ANY_FORMAT)
        x = vec_select(vec_lane_numbers() < (int32_t)(run.count - i), x, vec_all(0));
    bool is_positive = format == STATE_L8 || format == STATE_L4 || format == STATE_P8;
    if (has_codes(format, c)) c->largest = vec_max(is_positive ? x : vec_abs(x), c->largest);
}

/* To be called for each vector in order. */
INLINE void codec_write(StateFormat format, Codec *c, int64_t i) {
    if (!has_codes(format, c)) return;
    Vec x = vec_load(c->values + i);
    VecBits codes =
        format == ANY_FORMAT ? codes_of_any(c, x) : codes_of(format, x, c->scale, c->dither);
    if (format == ANY_FORMAT && c->moment->keep_positive)
        EACH_LANE codes[lane] = code_kept_positive(codes[lane], x[lane]);
    vec_narrow_bytes(c->codes + i, codes);
    c->dither += dither_at(0, LANES);
}
