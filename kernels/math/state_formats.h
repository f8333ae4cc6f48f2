/* kernels/math/state_formats.h: the number formats of optimizer state, each defined once.
 *
 * A quantised moment is cut into blocks of consecutive elements, 256 of them at 8 bits; the last
 * block may be short. A block keeps one fp32 scale, and each element keeps a code:
 *
 *     encode:  scale = amax / max_value         where amax is the block's largest |x|
 *              code = x / scale, rounded to one of the format's values       (state_code)
 *     decode:  x = value(code) * scale                                       (state_value)
 *
 * Our own formats, the default, are dithered: they round stochastically, so a code is right on
 * average. With nearest rounding, a moment that moves by less than half a step between codes would
 * never move at all. 8-bit Adam keeps m in STATE_R8 and v in STATE_L8. The other formats are
 * torchao's and the papers', which round to the nearest codebook entry or E4M3 value.
 *
 * A new format needs a name in StateFormat, a row in STATE_FORMATS, and its rule: either a case in
 * codebook_entry, or a case in state_value and state_code and a place in COMPUTED_FORMATS. */
#pragma once

#include "kernels/math/codebook.h"
#include "kernels/math/float8.h"

typedef enum {
    STATE_F32, /* 0, so that a zeroed Moment is a plain one */
    STATE_BF16,
    STATE_FACTORED, /* v as row and column statistics: kernels/math/adafactor.h */
    STATE_R8,       /* dithered, for m: the ratio m / sqrt(v), in equal steps */
    STATE_R4,
    STATE_L8, /* dithered, for v: logarithmic steps */
    STATE_L4,
    STATE_F8, /* dithered E4M3: signed for m, positive for v */
    STATE_P8,
    STATE_E4M3, /* torchao's fp8 */
    STATE_S8,   /* dynamic codebooks: signed for m, unsigned for v */
    STATE_U8,
    STATE_SL8, /* linear codebooks that include zero: signed and unsigned */
    STATE_UL8,
    STATE_S4, /* the same four codebooks in 4 bits */
    STATE_UD4,
    STATE_SL4,
    STATE_UL4,
    STATE_U4, /* a linear codebook without zero (arXiv 2309.01507) */
    STATE_FORMAT_COUNT,
} StateFormat;

/* The formats whose codes are computed, not looked up in a codebook, each with its bits. The SIMD
 * and CUDA kernels compile a case for each, in which the format is a constant. */
// clang-format off
#define COMPUTED_FORMATS(CASE) \
    CASE(STATE_R8, 8) CASE(STATE_R4, 4) CASE(STATE_L8, 8) CASE(STATE_L4, 4) \
    CASE(STATE_F8, 8) CASE(STATE_P8, 8) CASE(STATE_E4M3, 8)
// clang-format on

typedef enum {
    STORES_FLOATS,
    STORES_FACTORS,
    STORES_CODEBOOK, /* the index of the nearest entry */
    STORES_NEAREST,  /* a computed code, rounded to nearest */
    STORES_DITHERED, /* a computed code, rounded stochastically */
    STORES_RATIO,    /* a dithered code for m / sqrt(v), not for m itself */
} StateKind;

enum { FOR_M = 1, FOR_V = 2 };

typedef struct {
    const char *name;  /* as in checkpoints */
    const char *label; /* as in options and messages */
    StateKind kind;
    int moments; /* FOR_M, FOR_V or both: the self-test tries every such pair of formats */
    DType storage;
    int bits;
    int64_t block_size;  /* the default; 0 for plain floats, which have no scales */
    float max_value;     /* the value that a block's amax maps to */
    float min_value;     /* for a dithered v: the value of the lowest code. Else 0 */
    bool starts_at_zero; /* code 0 means zero, and code 1 the least positive value */
} StateTraits;

extern const StateTraits STATE_FORMATS[STATE_FORMAT_COUNT];

enum { MIN_BLOCK_SIZE = 16, MAX_BLOCK_SIZE = 4096 }; /* a block size is a power of two */

/* The format's 2^bits values in host memory, or NULL if the format has no codebook. */
const float *state_codebook(StateFormat format);

/* m or v of one tensor. All-zero bytes decode to zero in every format. */
typedef struct {
    StateFormat format;
    int64_t block_size;
    /* Never store a positive value as zero. If v vanished while m survived, only eps would be left
     * in Adam's denominator, and the weight would jump by thousands of steps. */
    bool keep_positive;
    Tensor values; /* floats or codes; of two 4-bit codes, the first is the high nibble */
    Tensor scales; /* (1, blocks) fp32 */
} Moment;

static inline StateKind moment_kind(const Moment *moment) {
    return STATE_FORMATS[moment->format].kind;
}

/* The lengths of `values` and of `scales` for a moment of `elements` elements. */
static inline int64_t moment_values(const Moment *moment, int64_t elements) {
    return STATE_FORMATS[moment->format].bits == 4 ? ceil_div(elements, 2) : elements;
}

static inline int64_t moment_scales(const Moment *moment, int64_t elements) {
    return moment->block_size > 0 ? ceil_div(elements, moment->block_size) : 0;
}

ELEMENTWISE bool is_dithered(StateKind kind) {
    return kind == STORES_DITHERED || kind == STORES_RATIO;
}

/* A floor under amax keeps the scale positive. torchao's floor, 1e-12, is the square of a gradient
 * of 1e-6, and real gradients go below that. Ours only keep decoded values from being subnormal. */
ELEMENTWISE float block_scale(StateKind kind, float amax, float max_value) {
    float floor = kind == STORES_RATIO ? 0x1p-50f : kind == STORES_DITHERED ? 0x1p-90f : 1e-12f;
    return (amax > floor ? amax : floor) / max_value;
}

/* Moment.keep_positive: a positive x that rounded to code 0 gets code 1. */
ELEMENTWISE uint32_t code_kept_positive(uint32_t code, float x) {
    return code | ((code == 0) & (x > 0));
}

/* About sqrt(v): halving v's exponent comes within 7% of the root, which is close enough for a unit
 * that encoding and decoding share. */
ELEMENTWISE float approx_sqrt(float v) {
    return float_from_bits((float_to_bits(v) >> 1) + (float_to_bits(1) >> 1));
}

/* Adam moves a weight by m / sqrt(v), which is usually below 1 whatever the size of the gradient.
 * So evenly spaced levels of that ratio serve small and large gradients alike.
 *
 * A v that is too small for its format's lowest code decodes as `min_v`, larger than it was. m is
 * rebuilt as ratio * sqrt(v), so it would grow too, in every step. Dividing by the v that will be
 * decoded prevents that. */
ELEMENTWISE float ratio_of(float m, float v, float min_v) {
    return m / approx_sqrt(v > min_v ? v : min_v);
}

/* The random bits that round element i, given the seed of its moment in this step. Neighbours get
 * bits that are spread evenly, not independently, which costs only one addition. */
ELEMENTWISE uint32_t dither_at(uint32_t seed, int64_t i) {
    return seed + (uint32_t)i * 0x9e3779b9u;
}

/* A dithered code is a float without its lowest `dropped` bits, counted up from the float `first`:
 *
 *     bits(value) = bits(first) + code * 2^dropped
 *
 * Between two powers of two a float's bits rise evenly with its value, so the steps are equal.
 * Across many powers of two the bits are nearly a logarithm, so the steps grow with the value. */
ELEMENTWISE float grid_value(uint32_t code, float first, int dropped) {
    return float_from_bits(float_to_bits(first) + (code << dropped));
}

/* Stochastic rounding: add random bits to those that will be dropped, then drop them. A y that lies
 * a third of the way from one code to the next carries into the next code one time in three. */
ELEMENTWISE int32_t grid_code(float y, uint32_t dither, float first, int dropped) {
    return (int32_t)(float_to_bits(y) - float_to_bits(first) + (dither >> (32 - dropped))) >>
           dropped;
}

ELEMENTWISE uint32_t code_within(int32_t code, int32_t low, int32_t high) {
    code = code > low ? code : low;
    return (uint32_t)(code < high ? code : high);
}

ELEMENTWISE uint32_t code_at_most(int32_t code, uint32_t high) {
    return (uint32_t)code < high ? (uint32_t)code : high;
}

#define L8_MIN 0x1.2p-32f
#define L4_MIN 0x1p-23f

/* Dithered E4M3. Its subnormal values, from 0 to 2^-6, are evenly spaced, so they are mapped to the
 * floats from 2^-7 to 2^-6, and then one grid covers the whole format. */
ELEMENTWISE float e4m3_magnitude(uint32_t code) {
    float y = grid_value(code, 0x1p-7f, 20), stretched = fmaf(y, 2, -0x1p-6f);
    return stretched < y ? stretched : y;
}

ELEMENTWISE int32_t e4m3_code(float magnitude, uint32_t dither) {
    float squeezed = fmaf(magnitude, 0.5f, 0x1p-7f);
    return grid_code(squeezed > magnitude ? squeezed : magnitude, dither, 0x1p-7f, 20);
}

/* L4 first rounds to a power of two. Below 2^-7 only every second power has a code. A power without
 * one lies a third of the way from the code below to the code above, so it rounds up with
 * probability 171 / 512. */
ELEMENTWISE int32_t l4_code(float y, uint32_t dither) {
    int32_t power = grid_code(y, dither, L4_MIN, 23), goes_up = (int32_t)(dither & 511) < 171;
    int32_t fine = power - 8, coarse = (power + goes_up) >> 1;
    return fine > coarse ? fine : coarse;
}

/* What a code stands for, before the block's scale:
 *
 *     R8, R4   the integers from -127 to 127, and from -7 to 7
 *     L8       eight values between each power of two and the next, from 2^-32 up to 1
 *     L4       every second power of two from 2^-23 to 2^-7, and then every one up to 1
 *
 * The formats for v leave out zero, which would leave only eps in Adam's denominator. */
ELEMENTWISE float state_value(StateFormat format, const float *codebook, uint32_t code) {
    switch (format) {
    case STATE_R8: return (float)((int32_t)code - 128);
    case STATE_R4: return (float)((int32_t)code - 8);
    case STATE_L8: return grid_value(code, L8_MIN, 20);
    case STATE_L4: return grid_value(code + (code < 8 ? code : 8), L4_MIN, 23);
    case STATE_F8:
        return float_from_bits(float_to_bits(e4m3_magnitude(code & 127)) | code >> 7 << 31);
    case STATE_P8: return e4m3_magnitude(code);
    case STATE_E4M3: return float8_value(E4M3, code);
    default: return codebook[code];
    }
}

/* The code for x / scale. A float has 23 bits of mantissa, of which grid_code drops some.
 *
 * L8 drops 20, which leaves 8 levels for each of the 32 powers of two from L8_MIN to 1. R8 adds
 * 384, which moves -127..127 to between 256 and 512; dropping 15 bits leaves 256 levels there, one
 * apart. R4 adds 24 for the same reason. */
ELEMENTWISE uint32_t state_code(StateFormat format, const float *codebook, int bits, float x,
                                float scale, uint32_t dither) {
    float inverse = 1 / scale, y = x * inverse;
    switch (format) {
    case STATE_R8: return code_at_most(grid_code(fmaf(x, inverse, 384), dither, 256, 15), 255);
    case STATE_R4: return code_at_most(grid_code(fmaf(x, inverse, 24), dither, 16, 19), 15);
    case STATE_L8: return code_within(grid_code(y, dither, L8_MIN, 20), 0, 255);
    case STATE_L4: return code_within(l4_code(y, dither), 0, 15);
    case STATE_F8:
        return code_at_most(e4m3_code(fabsf(y), dither), FLOAT8_NAN - 1) |
               float_to_bits(y) >> 31 << 7;
    case STATE_P8: return code_within(e4m3_code(y, dither), 1, FLOAT8_NAN - 1);
    case STATE_E4M3: return float8_nearest(E4M3, x / scale);
    default: /* with a constant for the bits, the search unrolls */
        return bits == 4 ? codebook_nearest(codebook, 4, x / scale)
                         : codebook_nearest(codebook, 8, x / scale);
    }
}

/* Entry `code` of a codebook. A signed linear one spans -1 to 1 and never uses its last code. */
ELEMENTWISE float codebook_entry(StateFormat format, int bits, int code) {
    int size = 1 << bits, zero = size / 2 - 1;
    switch (format) {
    case STATE_SL8:
    case STATE_SL4: return (float)(code - zero) / (float)zero;
    case STATE_UL8:
    case STATE_UL4: return (float)code / (float)(size - 1);
    case STATE_U4: return (float)(code + 1) / (float)size;
    default: return dynamic_entry(format == STATE_S8 || format == STATE_S4, size, code);
    }
}
