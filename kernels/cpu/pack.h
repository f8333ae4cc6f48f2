/* kernels/cpu/pack.h: copies that bring an operand into the layout that tile.h reads. They
 * transpose, widen bf16 and float8 to fp32, or arrange bf16 in pairs. */
#pragma once

#include "kernels/cpu/tile.h"
#include "kernels/math/float8.h"

/* Scratch matrices are fp32 and padded to whole vectors. */
INLINE Tensor scratch_matrix(float *data, int64_t rows, int64_t cols) {
    return (Tensor){data, DTYPE_F32, rows, cols, round_up(cols, LANES)};
}

/* A block's rows are too short and too far apart for the hardware prefetcher. */
INLINE void prefetch_later_row(Tensor x, int64_t row, bool is_bf16) {
    enum { AHEAD = 6 };
    int64_t size = is_bf16 ? 2 : 4;
    const char *later = ahead_of(x.data, (row + AHEAD) * x.stride * size);
    for (int64_t at = 0; at < x.cols * size; at += CACHE_LINE)
        __builtin_prefetch(ahead_of(later, at));
}

/* One loop for each pair of dtypes, without a branch in it. */
INLINE void copy_row_as(Row to, bool to_bf16, Row from, bool from_bf16) {
    int64_t c = 0;
    _Pragma("GCC unroll 4") for (; c + LANES <= from.length; c += LANES)
        vec_store_as(to.data, c, to_bf16, vec_load_as(from.data, c, from_bf16));
    if (c < from.length) row_store(to, c, row_load(from, c));
}

static void copy_rows(Tensor out, Tensor x) {
    for (int64_t r = 0; r < out.rows; r++) {
        Row to = row_of(out, r), from = row_of(x, r);
        from.length = size_min(from.length, to.length);
        if (to.is_bf16)
            from.is_bf16 ? copy_row_as(to, true, from, true) : copy_row_as(to, true, from, false);
        else
            from.is_bf16 ? copy_row_as(to, false, from, true) : copy_row_as(to, false, from, false);
    }
}

/* Widens x into rows that are `stride` apart, and pads them with zeros to whole vectors. */
static void pack_rows(float *out, int64_t stride, Tensor x) {
    copy_rows((Tensor){out, DTYPE_F32, x.rows, round_up(x.cols, LANES), stride}, x);
}

/* The same for the transpose of x. */
INLINE void pack_transposed_as(float *out, int64_t stride, Tensor x, bool is_bf16) {
    for (int64_t r = 0; r < x.rows; r += LANES) {
        for (int64_t c = 0; c < x.cols; c += LANES) {
            if (r + LANES <= x.rows && c + LANES <= x.cols) {
                Vec square[LANES];
                Row first = row_of(x, r);
                UNROLL for (int i = 0; i < LANES; i++) {
                    square[i] = vec_load_as(first.data, i * x.stride + c, is_bf16);
                }
                vec_transpose(square);
                UNROLL for (int i = 0; i < LANES; i++)
                    vec_store(out + (c + i) * stride + r, square[i]);
            } else {
                Vec edge[LANES];
                for (int i = 0; i < LANES; i++)
                    edge[i] = r + i < x.rows ? row_load(row_of(x, r + i), c) : vec_all(0);
                vec_transpose(edge);
                for (int i = 0; i < size_min(LANES, x.cols - c); i++)
                    vec_store(out + (c + i) * stride + r, edge[i]);
            }
        }
    }
}

static void pack_transposed(float *out, int64_t stride, Tensor x) {
    x.dtype == DTYPE_BF16 ? pack_transposed_as(out, stride, x, true)
                          : pack_transposed_as(out, stride, x, false);
}

/* A block of a float8 matrix: some of its rows, and `depth` columns from column k on. */
static Float8Matrix matrix_block(Float8Matrix m, int64_t line, int64_t lines, int64_t k,
                                 int64_t depth) {
    m.codes = (Tensor){tensor_at(m.codes, line, k), DTYPE_U8, lines, depth, m.codes.stride};
    if (m.is_rowwise) m.inverse_scales += line;
    return m;
}

INLINE float inverse_scale(const Float8Matrix *m, int64_t line) {
    return m->inverse_scales[m->is_rowwise ? line : 0];
}

/* An E5M2 code is the upper byte of an fp16. An E4M3 code shifted one bit lower is an fp16 that is
 * 256 times too small. The spare exponent bit must be set only for NaN, which is the one code that
 * carries into that bit when 1 is added. */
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

/* pack_rows or pack_transposed for float8 codes, whose padding removes the edge cases. */
static void pack_codes(float *out, int64_t stride, Float8Matrix m, bool transpose) {
    if (transpose)
        m.format == E4M3 ? widen_transposed(out, stride, E4M3, m)
                         : widen_transposed(out, stride, E5M2, m);
    else
        m.format == E4M3 ? widen_lines(out, stride, E4M3, m) : widen_lines(out, stride, E5M2, m);
}

/* AVX-512's vdpbf16ps and Arm's BFDOT add two products to each fp32 lane, where a multiply-add adds
 * one. Each takes the bf16 elements k and k + 1 side by side in a 32-bit word. So operands are
 * packed as such words, and the matmul treats them as floats in a sum of half the length.
 *
 * The products are exact. Both instructions take subnormal numbers, those under 1.2e-38, for zero,
 * and Arm's rounds its sums to odd: by up to a whole unit, but as often up as down. */

/* Words i to i + LANES of packed row r. If k runs down x, a packed row interleaves two rows of x;
 * otherwise it is one row of x. Elements outside x are zero. */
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
