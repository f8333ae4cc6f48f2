/* kernels/math/float8.h: the two float8 formats, and the matrices of them that linear layers
 * multiply.
 *
 * A matrix is scaled so that its largest magnitude, or that of each of its lines, becomes the
 * largest value of the format, and is then rounded:
 *
 *     code = nearest(x * scale)        x is about value(code) / scale
 *
 * Every rounding is where torchao has it, so equal matrices give equal codes and scales.
 *
 * Tensor cores read both operands along the sum, and a scale cannot change along it. So a product
 * is always a * b^T, and a matrix that is summed both ways is cast both ways. */
#pragma once

#include <math.h>

#include "kernels/tensor.h"

/* Named for their bits of exponent and of mantissa. After E4M3's largest value comes NaN; E5M2 has
 * an infinity and then three NaNs. */
typedef enum { E4M3, E5M2 } Float8Format;

enum { FLOAT8_SIGN = 0x80, FLOAT8_NAN = 0x7f, E5M2_INFINITY = 0x7c };
#define E4M3_MAX 448.0f
#define E5M2_MAX 57344.0f

ELEMENTWISE int float8_digits(Float8Format format) {
    return format == E4M3 ? 3 : 2;
}

ELEMENTWISE int float8_bias(Float8Format format) {
    return format == E4M3 ? 7 : 15;
}

ELEMENTWISE float float8_max(Float8Format format) {
    return format == E4M3 ? E4M3_MAX : E5M2_MAX;
}

ELEMENTWISE uint32_t float8_max_code(Float8Format format) {
    return format == E4M3 ? FLOAT8_NAN - 1 : E5M2_INFINITY - 1;
}

ELEMENTWISE float float8_value(Float8Format format, uint32_t code) {
    uint32_t rest = code & (FLOAT8_SIGN - 1);
    float finite = minifloat_value(rest, float8_digits(format), float8_bias(format));
    float beyond = format == E5M2 && rest == E5M2_INFINITY ? INFINITY : NAN;
    float magnitude = rest > float8_max_code(format) ? beyond : finite;
    return float_from_bits(float_to_bits(magnitude) | (code & FLOAT8_SIGN) << 24);
}

/* To nearest even. Whatever is too large becomes the largest value, never infinity. */
ELEMENTWISE uint32_t float8_nearest(Float8Format format, float x) {
    float magnitude = fabsf(x), largest = float8_max(format);
    uint32_t code = minifloat_code(magnitude < largest ? magnitude : largest, float8_digits(format),
                                   float8_bias(format));
    return (isnan(x) ? (uint32_t)FLOAT8_NAN : code) | (float_to_bits(x) >> 24 & FLOAT8_SIGN);
}

/* 2^floor(log2f(x)), for a normal x > 0, without a logarithm that libraries could disagree on. It
 * is not quite x with its mantissa cleared: at x = 2^e (1 - gap) the logarithm is e - gap / ln 2,
 * and where that rounds to e, x goes up. */
ELEMENTWISE float power_of_two_below(float x) {
    uint32_t bits = float_to_bits(x);
    float e = (float)((int32_t)(bits >> 23) - 126);
    float gap = (float)(0x800000 - (int32_t)(bits & 0x7fffff)) * 0x1p-24f;
    float logarithm = e - gap * 1.44269504f;
    return float_from_bits((bits & 0x7f800000) + (logarithm == e ? 0x800000u : 0));
}

/* A scale as it is computed, rounded down to a power of two, or always 1. */
typedef enum { ANY_SCALE, POWER_OF_TWO, UNIT_SCALE } ScaleRule;

/* The floor keeps the scale of zeros finite. An infinity gives 0 and a NaN gives NaN, either of
 * which turns the products that follow into NaN. */
ELEMENTWISE float float8_scale(Float8Format format, float largest_magnitude, ScaleRule rule) {
    double floored = (double)largest_magnitude < 1e-12 ? 1e-12 : (double)largest_magnitude;
    float scale = (float)((double)float8_max(format) / floored);
    if (rule == ANY_SCALE || !(scale > 0)) return scale;
    return rule == POWER_OF_TWO ? power_of_two_below(scale) : 1;
}

/* Processors differ in the sign of a product that is NaN, so that is dropped. */
ELEMENTWISE uint32_t float8_code(Float8Format format, float x, float scale) {
    float scaled = x * scale;
    return isnan(scaled) ? (uint32_t)FLOAT8_NAN : float8_nearest(format, scaled);
}

/* x was not zero, and its code is. */
ELEMENTWISE bool float8_underflowed(float x, uint32_t code) {
    return (x != 0) & ((code & (FLOAT8_SIGN - 1)) == 0);
}

/* A scale that is taken from the values lets none overflow, so this counts those that share the
 * largest code, and can no longer be told from the largest value. At a scale of 1, it also counts
 * those that did overflow. */
ELEMENTWISE bool float8_saturated(Float8Format format, uint32_t code) {
    return (code & (FLOAT8_SIGN - 1)) == float8_max_code(format);
}

/* Magnitudes are ordered as their bits are, and then NaN is above them all. */
ELEMENTWISE uint32_t magnitude_bits(float x) {
    return float_to_bits(x) & 0x7fffffff;
}

/* The largest magnitudes of a matrix, by magnitude_bits, in fp32 on the device. Each may be NULL. A
 * kernel only ever raises them, so they start as zeros. */
typedef struct {
    float *of_all, *of_rows, *of_cols;
} Amax;

#define NO_AMAX ((Amax){0})

enum { FLOAT8_MULTIPLE = 16 }; /* of both extents of a matrix of codes */

ELEMENTWISE int64_t float8_padded(int64_t extent) {
    return (extent + FLOAT8_MULTIPLE - 1) / FLOAT8_MULTIPLE * FLOAT8_MULTIPLE;
}

typedef struct {
    /* (lines, depth) bytes, each line starting at a multiple of 16. Its memory goes on to multiples
     * of FLOAT8_MULTIPLE both ways, where every cast writes zeros. */
    Tensor codes;
    Float8Format format;
    bool scales_lines; /* each line has a scale, and not just the whole */
    /* 1 / scale, on the device at a multiple of 16 bytes: one, or one a line and zeros for the
     * padding. */
    float *inverse_scales;
} Float8Matrix;

/* Counts on the device, which casts add to. */
typedef struct {
    uint64_t values, underflowed, saturated;
} Float8Tally;

/* One reading of x gives up to two matrices, of one format. One whose codes have no data is left
 * out. */
typedef struct {
    Float8Matrix straight;   /* its lines are x's rows */
    Float8Matrix transposed; /* its lines are x's columns */
    Tensor x;                /* floats; or, as bytes, codes that were cast with `largest.of_all` */
    Amax largest;            /* of x, as far as the two need */
    ScaleRule scale_rule;
    Float8Tally *tally; /* optional, and only for floats: counts what becomes of `straight` */
} Float8Cast;

/* out = a * b^T + bias + addend, as in Matmul. `out` is (a's lines, b's lines), with no padding.
 * Either operand may have the scales of lines, and at most one is E5M2. */
typedef struct {
    Tensor out;
    Float8Matrix a, b;
    Tensor bias, addend;
    bool fast_sums; /* tensor cores may keep the sum in their own, shorter, accumulators */
} Float8Matmul;
