/* kernels/cpu/codebook_search.h: the search of a book for a vector of values, by the lines of
 * kernels/cpu/codebook_lines.h. */
#pragma once

#include "kernels/cpu/codebook_lines.h"
#include "kernels/cpu/simd.h"

__attribute__((noinline)) static VecInt search_codebook(const float *codebook, int bits, Vec y,
                                                        VecInt codes, VecInt doubtful) {
    for (int lane = 0; lane < LANES; lane++)
        if (doubtful[lane]) codes[lane] = (int32_t)codebook_nearest(codebook, bits, y[lane]);
    return codes;
}

/* codebook_nearest. */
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
    codes &= ~(codes >> 31); /* no book has -1 */

    /* Written so that NaN is doubtful too. */
    VecInt doubtful =
        ~(vec_abs(steps - (shifted - 0x1p23f)) < 0.4997f) | ((VecBits)past_split + 4 < 8);
    return vec_any(doubtful) ? search_codebook(codebook, bits, y, codes, doubtful) : codes;
}
