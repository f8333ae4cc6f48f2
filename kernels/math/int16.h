/* kernels/math/int16.h: matmuls in 16-bit integers, which many processors multiply twice as fast
 * as floats.
 *
 *  1. Cut the summed axis into blocks of INT16_BLOCK.
 *  2. Scale each block of a row of a, and of a column of b, to a Euclidean norm of 32,767, and
 * round it to integers.
 *  3. Take two blocks' dot product in int32. By Cauchy-Schwarz it is at most about 32,767^2, or
 * 2^30, so it is exact for any data.
 *  4. Add up the dot products in fp32, each times its two scales.
 *
 * An element's error is at most about 2^-16 of its block's norm. For elements of like size, that is
 * a twentieth of bf16's error. An outlier coarsens its whole block, and trained models have
 * outliers, so the blocks are short. kernels/reference/int16.c has the loops. */
#pragma once

#include <float.h>
#include <math.h>

#include "base/dtype.h"

enum { INT16_BLOCK = 128 };

/* The value of the code 1, from a block's sum of squares. That sum is a double, in which no float's
 * square overflows or vanishes. An infinity or a NaN in the block makes all its products NaN. */
ELEMENTWISE float int16_scale(double squares) {
    float scale = (float)(sqrt(squares) * (1.0 / INT16_MAX));
    scale = squares > 0 && scale < FLT_MIN ? FLT_MIN : scale; /* keeps the inverse finite */
    return scale <= FLT_MAX ? scale : NAN;
}

ELEMENTWISE float int16_inverse(float scale) {
    return scale > 0 ? 1 / scale : 0;
}

/* The last bit of this float is worth 1. Adding it rounds a number to the nearest integer, and
 * leaves that integer in the low bits of the sum. */
#define INT16_ROUNDER 0x1.8p23f
