/* kernels/cuda/amax.cuh: how a kernel raises a Largest as it passes over a matrix.
 *
 * A block takes a square tile, and a thread a patch of it: one pack in each of PACK rows. A tile
 * then costs one atomic for each row and each column. They take the maximum of integers, which no
 * order can change. */
#pragma once

#include "kernels/cuda/rows.cuh"

enum { TILE = 128, PATCHES = TILE / PACK, TILE_THREADS = PATCHES * PATCHES };

static inline Grid tile_grid(Tensor t, int64_t shared_bytes) {
    return {ceil_div(t.rows, TILE) * ceil_div(t.cols, TILE), TILE_THREADS, shared_bytes};
}

struct Patch {
    int64_t top, left; /* of the tile, in the matrix */
    int row, col;      /* of the patch, in the tile */
};

DEVICE Patch find_patch(const Tensor &t, unsigned tile = blockIdx.x) {
    unsigned tiles_in_row = (unsigned)((t.cols + TILE - 1) / TILE);
    return {(int64_t)(tile / tiles_in_row) * TILE, (int64_t)(tile % tiles_in_row) * TILE,
            (int)threadIdx.x / PATCHES * PACK, (int)threadIdx.x % PATCHES * PACK};
}

static inline bool is_wanted(Amax largest) {
    return largest.of_all || largest.of_rows || largest.of_cols;
}

struct MaxBits {
    __device__ uint32_t operator()(uint32_t a, uint32_t b) const {
        return max(a, b);
    }
};

/* `largest` is optional. */
DEVICE void raise_to(float *largest, int64_t index, uint32_t bits) {
    if (largest) atomicMax((uint32_t *)largest + index, bits);
}

DEVICE uint32_t largest_bits(const Pack &x) {
    uint32_t most = 0;
    EACH_OF_PACK
        most = max(most, magnitude_bits(x.at[k]));
    return most;
}

/* Stores a pack of a neat tensor, and returns it as it was rounded. */
DEVICE Pack store_and_keep(const Tensor &t, int64_t row, int64_t col, const Pack &x) {
    uint4 stored = narrow(x);
    __stwb(bf16_pack_at(t, row, col), stored);
    return widen(stored);
}

/* In shared memory: for each row of the tile and then each column, what each patch on it saw.
 * Padded, so that neighbouring lines lie in different banks. */
struct TileMaxima {
    uint32_t lines[2 * TILE][PATCHES + 1];
    uint32_t slots[TILE_THREADS / WARP];
};

struct Gauge {
    TileMaxima *tile;
    uint32_t of_cols[PACK];
};

/* To be called for each row r of the patch, with zeros for what lies outside the matrix. */
DEVICE void gauge_row(Gauge &gauge, const Patch &my, int r, const Pack &x) {
    gauge.tile->lines[my.row + r][my.col / PACK] = largest_bits(x);
    EACH_OF_PACK
        gauge.of_cols[k] = max(gauge.of_cols[k], magnitude_bits(x.at[k]));
}

/* And then by the whole block, whose threads take a line each. */
DEVICE void gauge_report(const Gauge &gauge, const Patch &my, const Amax &largest,
                         const Tensor &t) {
    static_assert(TILE_THREADS == 2 * TILE);
    EACH_OF_PACK
        gauge.tile->lines[TILE + my.col + k][my.row / PACK] = gauge.of_cols[k];
    __syncthreads();
    uint32_t most = 0;
    for (int i = 0; i < PATCHES; i++) most = max(most, gauge.tile->lines[threadIdx.x][i]);
    bool is_row = threadIdx.x < TILE;
    int64_t line = (is_row ? my.top : my.left) + threadIdx.x % TILE;
    if (line < (is_row ? t.rows : t.cols))
        raise_to(is_row ? largest.of_rows : largest.of_cols, line, most);
    if (!largest.of_all) return;
    most = across_block(most, MaxBits(), gauge.tile->slots);
    if (threadIdx.x == 0) raise_to(largest.of_all, 0, most);
}
