/* kernels/cpu/bf16_pairs.h: bf16 operands for the processor's own bf16 instructions.
 *
 * AVX-512's vdpbf16ps and Arm's BFDOT add two products to each fp32 lane, where a multiply-add adds
 * one. Each takes the bf16 elements k and k + 1 side by side in a 32-bit word. So operands are
 * packed as such words, and the matmul treats them as floats in a sum of half the length.
 *
 * The products are exact. Both instructions take subnormal numbers, those under 1.2e-38, for zero,
 * and Arm's rounds its sums to odd: by up to a whole unit, but as often up as down. */
#pragma once

#include "kernels/cpu/simd.h"

/* Words i to i + LANES of line r. If k runs down x, a line is made of two of its rows, and else of
 * one. What lies outside x is zero. */
INLINE Vec load_pairs(Tensor x, bool k_runs_down, int64_t r, int64_t i) {
    if (k_runs_down) {
        Vec even = 2 * r < x.rows ? row_load(row_of(x, 2 * r), i) : vec_all(0);
        Vec odd = 2 * r + 1 < x.rows ? row_load(row_of(x, 2 * r + 1), i) : vec_all(0);
        return (Vec)((VecBits)even >> 16 | (VecBits)odd);
    }
    if (r >= x.rows) return vec_all(0);
    const uint16_t *from = (const uint16_t *)x.data + r * x.stride + 2 * i;
    Vec words = {0};
    if (2 * (i + LANES) <= x.cols) {
        memcpy(&words, from, sizeof words);
        return words;
    }
    float padded[LANES] = {0};
    memcpy(padded, from, (size_t)(x.cols - 2 * i) * sizeof *from);
    return vec_load(padded);
}

/* pack_rows or pack_transposed, for x as a matrix of words. */
static void pack_pairs(float *out, int64_t stride, Tensor x, bool k_runs_down, bool transpose) {
    int64_t lines = k_runs_down ? ceil_div(x.rows, 2) : x.rows;
    int64_t words = k_runs_down ? x.cols : ceil_div(x.cols, 2);
    for (int64_t r = 0; r < lines; r += transpose ? LANES : 1) {
        for (int64_t i = 0; i < words; i += LANES) {
            if (!transpose) {
                vec_store(out + r * stride + i, load_pairs(x, k_runs_down, r, i));
                continue;
            }
            Vec square[LANES];
            for (int j = 0; j < LANES; j++) square[j] = load_pairs(x, k_runs_down, r + j, i);
            vec_transpose(square);
            for (int j = 0; j < size_min(LANES, words - i); j++)
                vec_store(out + (i + j) * stride + r, square[j]);
        }
    }
}
