/* kernels/cuda/amax.cuh: how a kernel finds the amax of a matrix while it reads or writes it.
 *
 * A block takes a square tile, and a thread takes a patch of the tile: one pack in each of PACK
 * rows. A tile then costs one atomic for each row and each column. The atomics take the maximum of
 * integers, so their order does not matter. */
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

static inline bool is_wanted(Amax amax) {
    return amax.of_all || amax.of_rows || amax.of_cols;
}

struct MaxBits {
    __device__ uint32_t operator()(uint32_t a, uint32_t b) const {
        return max(a, b);
    }
};

/* `amax` may be NULL. */
DEVICE void raise_to(float *amax, int64_t index, uint32_t bits) {
    if (amax) atomicMax((uint32_t *)amax + index, bits);
}

DEVICE uint32_t amax_bits(const Pack &x) {
    uint32_t most = 0;
    EACH_OF_PACK
        most = max(most, magnitude_bits(x.at[k]));
    return most;
}

/* Stores a pack of an aligned bf16 tensor, and returns it as it was rounded. */
DEVICE Pack store_and_keep(const Tensor &t, int64_t row, int64_t col, const Pack &x) {
    uint4 stored = narrow(x);
    __stwb(bf16_pack_at(t, row, col), stored);
    return widen(stored);
}

/* In shared memory: for each row of the tile and then each column, the maximum in each patch along
 * it. The padding puts neighbouring rows of this array in different banks. */
struct TileMaxima {
    uint32_t lines[2 * TILE][PATCHES + 1];
    uint32_t slots[TILE_THREADS / WARP];
};

struct AmaxTracker {
    TileMaxima *tile;
    uint32_t of_cols[PACK];
};

/* To be called for each row r of the patch, with zeros for what lies outside the matrix. */
DEVICE void amax_add_row(AmaxTracker &tracker, const Patch &my, int r, const Pack &x) {
    tracker.tile->lines[my.row + r][my.col / PACK] = amax_bits(x);
    EACH_OF_PACK
        tracker.of_cols[k] = max(tracker.of_cols[k], magnitude_bits(x.at[k]));
}

/* Called afterwards by the whole block. Each thread finishes one row or one column of the tile. */
DEVICE void amax_finish(const AmaxTracker &tracker, const Patch &my, const Amax &amax,
                        const Tensor &t) {
    static_assert(TILE_THREADS == 2 * TILE);
    EACH_OF_PACK
        tracker.tile->lines[TILE + my.col + k][my.row / PACK] = tracker.of_cols[k];
    __syncthreads();
    uint32_t most = 0;
    for (int i = 0; i < PATCHES; i++) most = max(most, tracker.tile->lines[threadIdx.x][i]);
    bool is_row = threadIdx.x < TILE;
    int64_t line = (is_row ? my.top : my.left) + threadIdx.x % TILE;
    if (line < (is_row ? t.rows : t.cols))
        raise_to(is_row ? amax.of_rows : amax.of_cols, line, most);
    if (!amax.of_all) return;
    most = across_block(most, MaxBits(), tracker.tile->slots);
    if (threadIdx.x == 0) raise_to(amax.of_all, 0, most);
}
