/* base/q8_0.h: Q8_0, llama.cpp's 8-bit format for weights, which takes 1.0625 bytes a weight.
 *
 * Each row of a matrix is cut into blocks of 32. A weight is its code times its block's scale:
 *     scale = amax / 127        code = round(x / scale) */
#pragma once

#include <math.h>

#include "base/dtype.h"

enum { Q8_0_BLOCK = 32 };

typedef struct {
    uint16_t scale; /* fp16 */
    int8_t codes[Q8_0_BLOCK];
} Q8Block;

/* x: (32), all finite. Returns false if the scale is too large for fp16.
 * As in ggml, the codes come from the scale before it is rounded to fp16, and ties round away from
 * zero. A scale with no finite inverse is 0 in fp16, whatever the codes are. */
static inline bool q8_0_encode(Q8Block *block, const float *x) {
    float amax = 0;
    for (int i = 0; i < Q8_0_BLOCK; i++) amax = fabsf(x[i]) > amax ? fabsf(x[i]) : amax;
    float scale = amax / 127, inverse = scale > 0x1p-128f ? 1 / scale : 0;
    for (int i = 0; i < Q8_0_BLOCK; i++) block->codes[i] = (int8_t)roundf(x[i] * inverse);
    return dtype_narrow(&block->scale, DTYPE_F16, &scale, 1);
}
