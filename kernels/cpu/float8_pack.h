/* kernels/cpu/float8_pack.h: the copies that widen float8 codes again for a product. */
#pragma once

#include "kernels/cpu/simd.h"
#include "kernels/math/float8.h"

/* Some lines of a matrix, from one place in the sum to another. */
static Float8Matrix matrix_block(Float8Matrix m, int64_t line, int64_t lines, int64_t k,
                                 int64_t depth) {
    m.codes = (Tensor){tensor_at(m.codes, line, k), DTYPE_U8, lines, depth, m.codes.stride};
    if (m.scales_lines) m.inverse_scales += line;
    return m;
}

INLINE float inverse_scale(const Float8Matrix *m, int64_t line) {
    return m->inverse_scales[m->scales_lines ? line : 0];
}

/* E5M2 is the upper byte of an fp16. So is E4M3, one bit lower and 256 times too small. The spare
 * bit must be set only for NaN, which is the one code that carries into it. */
INLINE Vec vec_decode(Float8Format format, const Float8Matrix *m, int64_t line, int64_t k,
                      float scale) {
    const uint8_t *bytes = (const uint8_t *)m->codes.data + line * m->codes.stride + k;
#ifdef vec_from_fp16
    VecHalves halves = vec_widen_signed_bytes(bytes) << 7;
    if (format == E5M2) return vec_from_fp16(halves << 1) * scale;
    return vec_from_fp16(halves ^ ((halves + 0x80) & 0x4000)) * (256 * scale);
#else
    VecBits codes = vec_widen_bytes(bytes);
    Vec values;
    EACH_LANE values[lane] = float8_value(format, codes[lane]);
    return values * scale;
#endif
}

INLINE void widen_lines(float *out, int64_t stride, Float8Format format, Float8Matrix m) {
    for (int64_t line = 0; line < m.codes.rows; line++) {
        float scale = inverse_scale(&m, line);
        _Pragma("GCC unroll 2") for (int64_t k = 0; k < m.codes.cols; k += LANES)
            vec_store(out + line * stride + k, vec_decode(format, &m, line, k, scale));
    }
}

INLINE void widen_transposed(float *out, int64_t stride, Float8Format format, Float8Matrix m) {
    for (int64_t line = 0; line < m.codes.rows; line += LANES) {
        for (int64_t k = 0; k < m.codes.cols; k += LANES) {
            Vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) square[i] =
                vec_decode(format, &m, line + i, k, inverse_scale(&m, line + i));
            vec_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++)
                vec_store(out + (k + i) * stride + line, square[i]);
        }
    }
}

/* pack_rows and pack_transposed, for the values that codes stand for. Their padding spares these
 * the edges. */
static void pack_codes(float *out, int64_t stride, Float8Matrix m) {
    if (m.format == E4M3)
        widen_lines(out, stride, E4M3, m);
    else
        widen_lines(out, stride, E5M2, m);
}

static void pack_codes_transposed(float *out, int64_t stride, Float8Matrix m) {
    if (m.format == E4M3)
        widen_transposed(out, stride, E4M3, m);
    else
        widen_transposed(out, stride, E5M2, m);
}
