/* kernels/cpu/int16_pack.h: rounds an operand to int16 (kernels/math/int16.h) while packing it.
 *
 * A line is a row of a or a column of b. The integer multiply-add takes two terms of a line in each
 * 32-bit word. Both operands pair term k with term k + LANES, which needs no shuffle. */
#pragma once

#include "kernels/cpu/pack.h"
#include "kernels/math/int16.h"

enum { BLOCK_WORDS = INT16_BLOCK / 2, WORD_GRAIN = 2 * LANES /* terms */ };

/* The words that hold `terms` terms of a line, with zeros after them. */
INLINE int64_t int16_words(int64_t terms) {
    return ceil_div(terms, WORD_GRAIN) * LANES;
}

/* One block of up to LANES lines, widened to fp32 and padded with zeros. */
typedef struct {
    /* As the operand is stored: [k][line] if k runs down it, and otherwise [line][k]. */
    _Alignas(CACHE_LINE) float values[INT16_BLOCK * LANES];
    double squares[LANES];
    float inverses[LANES];
} Int16Patch;

INLINE void keep_and_square(float *to, Vec x, VecDoubles sums[2]) {
    vec_store(to, x);
    UNROLL for (int half = 0; half < 2; half++) {
        VecDoubles wide = vec_load_doubles(to + half * LANES / 2);
        sums[half] = doubles_fma(wide, wide, sums[half]);
    }
}

/* `is_whole` means that x needs no padding. It and `is_bf16` are constants at each call. */
INLINE Vec patch_load(Tensor x, int64_t row, int64_t col, bool is_whole, bool is_bf16) {
    if (is_whole) return vec_load_as(x.data, row * x.stride + col, is_bf16);
    return row < x.rows ? row_load(row_of(x, row), col) : vec_all(0);
}

/* Each row gives only one vector, so the same row's later cache lines are prefetched. */
INLINE void read_down(Int16Patch *patch, Tensor x, int64_t terms, bool is_whole, bool is_bf16) {
    VecDoubles sums[2][2] = {0};
    for (int64_t k = 0; k < terms; k += 2) {
        UNROLL for (int i = 0; i < 2; i++) {
            int64_t row_offset = (k + i) * x.stride * (is_bf16 ? 2 : 4);
            if (is_whole) __builtin_prefetch(ahead_of(x.data, row_offset + 2L * CACHE_LINE), 0, 2);
            keep_and_square(patch->values + (k + i) * LANES,
                            patch_load(x, k + i, 0, is_whole, is_bf16), sums[i]);
        }
    }
    VecDoubles totals[2] = {sums[0][0] + sums[1][0], sums[0][1] + sums[1][1]};
    memcpy(patch->squares, totals, sizeof totals);
}

INLINE void read_along(Int16Patch *patch, Tensor x, int64_t terms, bool is_whole, bool is_bf16) {
    for (int64_t line = 0; line < LANES; line++) {
        VecDoubles sums[2] = {0};
        _Pragma("GCC unroll 8") for (int64_t k = 0; k < terms; k += LANES)
            keep_and_square(patch->values + line * INT16_BLOCK + k,
                            patch_load(x, line, k, is_whole, is_bf16), sums);
        patch->squares[line] = doubles_total(sums[0] + sums[1]);
    }
}

INLINE void read_patch(Int16Patch *patch, Tensor x, bool k_runs_down) {
    int64_t terms = round_up(k_runs_down ? x.rows : x.cols, WORD_GRAIN);
    bool is_whole = tensor_count(x) == terms * LANES, is_bf16 = x.dtype == DTYPE_BF16;
#define READ(...)                                                                                  \
    (k_runs_down ? read_down(patch, x, terms, __VA_ARGS__)                                         \
                 : read_along(patch, x, terms, __VA_ARGS__))
    !is_whole ? READ(false, false) : is_bf16 ? READ(true, true) : READ(true, false);
#undef READ
}

INLINE Vec word_of_codes(const float *low, const float *high, Vec inverse) {
    VecBits a = (VecBits)vec_fused(vec_load(low), inverse, vec_all(INT16_ROUNDER));
    VecBits b = (VecBits)vec_fused(vec_load(high), inverse, vec_all(INT16_ROUNDER));
    return (Vec)((a & 0xffff) | b << 16);
}

/* Packs x, one block of up to LANES lines. For b, `words` is [word][line] in a panel of TILE_COLS
 * lines. For a it is [line][word], with BLOCK_WORDS to a line. */
INLINE void int16_pack_as(float *words, float *scales, Tensor x, bool k_runs_down, bool is_b) {
    Int16Patch patch;
    read_patch(&patch, x, k_runs_down);
    EACH_LANE {
        float scale = int16_scale(patch.squares[lane]);
        scales[lane] = scale, patch.inverses[lane] = int16_inverse(scale);
    }
    int64_t count = int16_words(k_runs_down ? x.rows : x.cols);
    for (int64_t word = 0; word < count; word += LANES) {
        Vec square[LANES];
        UNROLL for (int64_t i = 0; i < LANES; i++) {
            const float *low =
                patch.values + (k_runs_down ? (2 * word + i) * LANES : i * INT16_BLOCK + 2 * word);
            square[i] = k_runs_down
                            ? word_of_codes(low, low + LANES * LANES, vec_load(patch.inverses))
                            : word_of_codes(low, low + LANES, vec_all(patch.inverses[i]));
        }
        if (k_runs_down != is_b) vec_transpose(square);
        UNROLL for (int64_t i = 0; i < LANES; i++)
            vec_store(words + (is_b ? (word + i) * TILE_COLS : i * BLOCK_WORDS + word), square[i]);
    }
}

/* Some lines of an operand, over some blocks. Both arrays hold one block after another, each with
 * space for `lines` lines. Within a block, b's words lie in panels of TILE_COLS lines. */
typedef struct {
    float *words, *scales;
    int64_t lines;
} Int16Matrix;

/* Visits the patches in the order in which x is stored. */
INLINE void int16_pack_all(Int16Matrix out, Tensor x, bool k_runs_down, bool is_b) {
    int64_t height = k_runs_down ? INT16_BLOCK : LANES, width = k_runs_down ? LANES : INT16_BLOCK;
    for (int64_t r = 0; r < x.rows; r += height) {
        for (int64_t c = 0; c < x.cols; c += width) {
            int64_t line = k_runs_down ? c : r, block = (k_runs_down ? r : c) / INT16_BLOCK;
            int64_t in_panel = is_b ? line % TILE_COLS : 0, at = block * out.lines + line;
            Tensor patch =
                tensor_block(x, r, size_min(height, x.rows - r), c, size_min(width, x.cols - c));
            int16_pack_as(out.words + (at - in_panel) * BLOCK_WORDS + in_panel, out.scales + at,
                          patch, k_runs_down, is_b);
        }
    }
}

static void int16_pack_a(Int16Matrix out, Tensor a, bool transposed) {
    transposed ? int16_pack_all(out, a, true, false) : int16_pack_all(out, a, false, false);
}

static void int16_pack_b(Int16Matrix out, Tensor b, bool transposed) {
    transposed ? int16_pack_all(out, b, false, true) : int16_pack_all(out, b, true, true);
}
