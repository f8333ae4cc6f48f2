/* base/dtype.h: element types (PyTorch's dtypes), and their conversions to and from float. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Marks per-element mathematics that CPU and GPU code share. Such a function computes both sides
 * of a condition and selects one, so that a loop over it vectorises. */
#ifdef __CUDACC__
#define ELEMENTWISE static inline __host__ __device__
#else
#define ELEMENTWISE static inline __attribute__((always_inline))
#endif

/* Kernels compute on F32 and BF16. F16 occurs only in files, I32 holds token ids, and U8 holds
 * quantised values. */
typedef enum { DTYPE_F32, DTYPE_BF16, DTYPE_F16, DTYPE_I32, DTYPE_U8, DTYPE_COUNT } DType;

typedef struct {
    const char *name;         /* as in options and messages */
    const char *file_name;    /* as in a safetensors header */
    const char *pytorch_name; /* as in a Hugging Face config */
    int64_t size;
    double roundoff; /* the largest relative error of one rounding to nearest; 0 for integers */
} DTypeTraits;

extern const DTypeTraits DTYPES[DTYPE_COUNT];

enum { F16_SIGN = 0x8000, F16_INFINITY = 0x7c00, F16_NAN = 0x7e00 };

/* Converts `count` floating-point elements in host memory, rounding to nearest even. */
void dtype_convert(void *to, DType to_type, const void *from, DType from_type, int64_t count);

/* Rounds finite values to the dtype. Returns false if any of them is too large for it. */
bool dtype_narrow(void *to, DType dtype, const float *from, int64_t count);

ELEMENTWISE uint32_t float_to_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

ELEMENTWISE float float_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* bf16 is the upper half of a float. */
ELEMENTWISE float bf16_to_float(uint16_t x) {
    return float_from_bits((uint32_t)x << 16);
}

/* Adds `nudge` (under 2^16) to the float's bits and keeps the upper 16, so a carry rounds away
 * from zero. A NaN skips the addition, which could turn it into infinity or zero. */
ELEMENTWISE uint16_t bf16_truncate_after(float x, uint32_t nudge) {
    uint32_t bits = float_to_bits(x);
    bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return (uint16_t)((is_nan ? bits | 0x400000 : bits + nudge) >> 16);
}

/* Rounds to nearest, with ties to even. */
ELEMENTWISE uint16_t bf16_nearest(float x) {
    return bf16_truncate_after(x, 0x7fff + (float_to_bits(x) >> 16 & 1));
}

/* Stochastic rounding: rounds away from zero if 16 random bits are less than the 16 dropped
 * bits. The expected value of the result is exactly x. */
ELEMENTWISE uint16_t bf16_stochastic(float x, uint32_t random) {
    return bf16_truncate_after(x, ~random & 0xffff);
}

/* Decodes the magnitude of a small float with `digits` stored mantissa bits and exponent bias
 * `bias`: fp16 is (10, 15) and E4M3 is (3, 7). The caller handles the sign, infinity and NaN. */
ELEMENTWISE float minifloat_value(uint32_t code, int digits, int bias) {
    float normal = float_from_bits((code << (23 - digits)) + ((uint32_t)(127 - bias) << 23));
    float least = float_from_bits((uint32_t)(128 - bias - digits) << 23);
    return code >> digits ? normal : (float)(int32_t)code * least;
}

/* The inverse of minifloat_value, rounding to nearest even. Subnormals are evenly spaced, so
 * adding a float whose last bit has that spacing makes the hardware do the rounding, and leaves
 * the code in the low bits of the sum. */
ELEMENTWISE uint32_t minifloat_code(float magnitude, int digits, int bias) {
    int dropped = 23 - digits;
    uint32_t bits = float_to_bits(magnitude), rebias = (uint32_t)(127 - bias) << 23;
    uint32_t normal =
        (bits - rebias + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    uint32_t anchor = (uint32_t)(128 - bias + dropped) << 23;
    uint32_t subnormal = float_to_bits(magnitude + float_from_bits(anchor)) - anchor;
    return bits >= rebias + (1u << 23) ? normal : subnormal;
}
