/* kernels/cpu/int16_tile.h: the microkernel of the matmul in int16.
 *
 * It has the shape of tile.h's, but the registers hold one block's int32 dot products. After each
 * block these are scaled and added to fp32 totals in the L1 cache. */
#pragma once

#include "kernels/cpu/int16_pack.h"

/* out = start + a * b for a whole tile. Both may be the same memory. */
typedef struct {
    float *out;
    const float *start;
    int64_t out_stride, start_stride;
    Int16Matrix a, b;      /* from the tile's first lines on */
    int64_t words;         /* of each line */
    Lookahead *near, *far; /* `far` advances once `near` is finished */
} Int16Tile;

INLINE void int16_step(VecBits dots[TILE_ROWS][TILE_VECTORS], const float *a, const float *b) {
    VecBits b_row[TILE_VECTORS];
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) b_row[v] = (VecBits)vec_load(b + v * LANES);
    UNROLL for (int64_t r = 0; r < TILE_ROWS; r++) {
        uint32_t word;
        memcpy(&word, a + r * BLOCK_WORDS, sizeof word);
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) dots[r][v] =
            vec_dot_pairs(word + (VecBits){0}, b_row[v], dots[r][v]);
    }
}

__attribute__((noinline)) static void int16_tile(const Int16Tile *tile) {
    Int16Tile t = *tile;
    Lookahead *chosen = t.near->rows_left > 0 ? t.near : t.far, prefetch = *chosen;
    _Alignas(CACHE_LINE) float totals[TILE_ROWS * TILE_COLS];
    UNROLL for (int64_t r = 0; r < TILE_ROWS; r++) {
        UNROLL for (int64_t c = 0; c < TILE_COLS; c += CACHE_LINE / sizeof(float))
            __builtin_prefetch(t.out + r * t.out_stride + c, 1, 2);
    }
    for (int64_t left = t.words; left > 0; left -= BLOCK_WORDS) {
        VecBits dots[TILE_ROWS][TILE_VECTORS] = {0};
        const float *a = t.a.words, *b = t.b.words, *end = a + size_min(left, BLOCK_WORDS);
        const float *next_a = a + (int64_t)TILE_ROWS * BLOCK_WORDS; /* the next tile's */
        do {
            UNROLL for (int i = 0; i < (LANES == 16 ? 2 : 1); i++) if (prefetch.rows_left > 0)
                lookahead_step(&prefetch);
            __builtin_prefetch(next_a, 0, 2);
            __builtin_prefetch(next_a + 2L * TILE_ROWS, 0, 2);
            next_a += 4L * TILE_ROWS;
            UNROLL for (int i = 0; i < 4; i++, a++, b += TILE_COLS) int16_step(dots, a, b);
        } while (a < end);

        bool is_last = left <= BLOCK_WORDS;
        float *to = is_last ? t.out : totals;
        int64_t to_stride = is_last ? t.out_stride : TILE_COLS;
        UNROLL for (int64_t r = 0; r < TILE_ROWS; r++) {
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                Vec scale = t.a.scales[r] * vec_load(t.b.scales + v * LANES);
                Vec dot = __builtin_convertvector((VecInt)dots[r][v], Vec);
                vec_store(
                    to + r * to_stride + v * LANES,
                    vec_fused(dot, scale, vec_load(t.start + r * t.start_stride + v * LANES)));
            }
        }
        t.start = totals, t.start_stride = TILE_COLS;
        t.a.words += t.a.lines * BLOCK_WORDS, t.a.scales += t.a.lines;
        t.b.words += t.b.lines * BLOCK_WORDS, t.b.scales += t.b.lines;
    }
    *chosen = prefetch;
}
