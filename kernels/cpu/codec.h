/* kernels/cpu/codec.h: decodes and encodes optimizer state a vector at a time, in any format.
 *
 * Work is done in runs of whole blocks, short enough to stay in the L1 cache. No code is known
 * until its block's amax is, so each run takes two passes: the first decodes the old values and
 * holds the new ones, and the second encodes them.
 *
 * A function that takes a format expects a constant, and then compiles to that format's few
 * instructions, from the scalar code in kernels/math/state_formats.h. With ANY_FORMAT, it looks the
 * format up at each call. */
#pragma once

#include "kernels/cpu/codebook_lines.h"
#include "kernels/cpu/simd.h"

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

/* Returns the run as fp32: in place if it is fp32 and whole vectors, else in the buffer. */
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

/* Returns the run's codes, one to a byte: in place if possible, and else in the buffer. */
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
    Vec amax; /* in the block so far */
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

/* Each pass calls codec_enter before a stretch of elements within one block. The first pass calls
 * codec_find_scale after the stretch. */
INLINE void codec_enter(StateFormat format, Codec *c, int64_t start) {
    if (has_codes(format, c)) c->scale = *scale_at(c, start);
}

INLINE void codec_find_scale(StateFormat format, Codec *c, int64_t end, Run run) {
    if (!has_codes(format, c) || (end < run.count && end & (c->moment->block_size - 1))) return;
    const StateTraits *traits = &STATE_FORMATS[format == ANY_FORMAT ? c->moment->format : format];
    *scale_at(c, end - 1) = block_scale(traits->kind, vec_largest(c->amax), traits->max_value);
    c->amax = vec_all(0);
}

__attribute__((noinline)) static VecInt search_codebook(const float *codebook, int bits, Vec y,
                                                        VecInt codes, VecInt doubtful) {
    for (int lane = 0; lane < LANES; lane++)
        if (doubtful[lane]) codes[lane] = (int32_t)codebook_nearest(codebook, bits, y[lane]);
    return codes;
}

/* codebook_nearest for a vector, by the method of kernels/cpu/codebook_lines.h. */
INLINE VecInt codebook_codes(const CodebookLines *lines, const float *codebook, int bits, Vec y) {
    Vec magnitude = vec_max(vec_all(CODEBOOK_FLOOR), vec_abs(y));
    VecInt bucket = (VecInt)magnitude >> 24, negative = (VecInt)y >> 31;
    VecInt past_split = (VecInt)magnitude - (VecInt)vec_look_up_16(lines->split, bucket);
    VecInt run = (VecInt)vec_look_up_16((const float *)lines->run, bucket) + (past_split >> 31);

    Vec steps =
        vec_fma(magnitude, vec_look_up_16(lines->slope, run), vec_look_up_16(lines->offset, run));
    steps = vec_min(vec_look_up_16(lines->last, run),
                    vec_max(vec_look_up_16(lines->first, run), steps));
    Vec shifted = steps + 0x1p23f; /* which rounds it, and leaves the integer in the low bits */
    VecInt codes = lines->origin + ((((VecInt)shifted & 0xff) ^ negative) - negative);
    codes &= ~(codes >> 31); /* no codebook has -1 */

    /* Written so that NaN is doubtful too. */
    VecInt doubtful =
        ~(vec_abs(steps - (shifted - 0x1p23f)) < 0.4997f) | ((VecBits)past_split + 4 < 8);
    return vec_any(doubtful) ? search_codebook(codebook, bits, y, codes, doubtful) : codes;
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
    default: __builtin_trap(); /* the format is missing from COMPUTED_FORMATS */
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
    default: __builtin_trap(); /* the format is missing from COMPUTED_FORMATS */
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
    if (has_codes(format, c)) c->amax = vec_max(is_positive ? x : vec_abs(x), c->amax);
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
