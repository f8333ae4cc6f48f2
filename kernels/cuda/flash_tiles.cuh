/* kernels/cuda/flash_tiles.cuh: the matrices of flash attention in global memory, shared memory and
 * registers, their matmuls on the tensor cores, and their masks.
 *
 * A block has four warps. Each warp owns R rows, and all loop together over tiles in shared memory,
 * which are double-buffered. D is the head size, rounded up to one that is compiled. The columns
 * that this adds, and rows past the end of a sequence, are zeros. */
#pragma once

#include "kernels/cuda/attention.cuh"

enum { WARPS = 4, THREADS = WARPS * WARP };

/* Eight bf16 values: the unit of every copy. */
typedef uint4 Chunk;
enum { CHUNK = 8 };

DEVICE int lane_number() {
    return threadIdx.x % WARP;
}

DEVICE int warp_number() {
    return threadIdx.x / WARP;
}

/* Global memory: one head of one sequence. A row's number and its pitch each fit 32 bits,
 * so that its 64-bit address takes one instruction. */
struct Rows {
    char *data;          /* the head's place in the tensor's first row */
    uint32_t top, pitch; /* the sequence's first row, and the bytes from row to row */
    int count, size;
};

DEVICE Rows rows_of(const Tensor &t, int64_t top, int length, int size, int head) {
    char *data = (char *)t.data + (uint32_t)(head * size * 2);
    return {data, (uint32_t)top, (uint32_t)t.stride * 2, length, size};
}

/* Of q, or a tensor of its shape. */
DEVICE Rows query_rows(const AttentionJob &job, const Tensor &t, int head) {
    return rows_of(t, job.mask.first_query, job.mask.queries, job.size, head);
}

DEVICE Rows key_rows(const AttentionJob &job, const Tensor &t, int head) {
    return rows_of(t, job.mask.first_key, job.mask.keys, job.size, head);
}

DEVICE bool has_chunk(const Rows &rows, int row, int chunk) {
    return row < rows.count && chunk * CHUNK < rows.size;
}

DEVICE Chunk *chunk_at(const Rows &rows, uint32_t row, uint32_t chunk) {
    return (Chunk *)(rows.data + chunk * sizeof(Chunk) + (uint64_t)(rows.top + row) * rows.pitch);
}

/* Shared memory: a tile is an array of these. load_matrices reads one chunk from each of eight
 * rows, which would all lie in the same banks. So the chunks are swizzled: each row keeps them in a
 * different order. */
template <int D> struct Row { Chunk chunks[D / CHUNK]; };

/* The order repeats every eight rows, so `tile` may start at any multiple of eight. */
template <int D> DEVICE Chunk *chunk_at(Row<D> *tile, int row, int chunk) {
    int order = D == 32 ? row >> 1 & 3 : row & 7; /* two short rows fill the banks once */
    return &tile[row].chunks[chunk ^ order];
}

/* From chunk 0 or 1 of a row, the one that is 16 * k columns further on. This is one instruction,
 * where chunk_at would have a register set aside for each k. Rows must start in shared memory at
 * multiples of their size, or of 128 bytes. */
DEVICE Chunk *further_on(Chunk *chunk, int k) {
    char *base = (char *)shared_memory();
    uint32_t offset = shared_address(chunk) - shared_address(base);
    return (Chunk *)(base + (offset ^ k % 4 * 2 * (uint32_t)sizeof(Chunk))) + k / 4 * 8;
}

/* The same chunk, 16 * n rows further down. */
template <int D> DEVICE Chunk *further_down(Chunk *chunk, int n) {
    return chunk + 16 * n * (D / CHUNK);
}

/* The whole block starts to copy N rows, from `first` on. It takes at least eight rows at a time,
 * so that a thread's swizzle stays the same. */
template <int N, int D> DEVICE void start_fetch(Row<D> (&tile)[N], const Rows &from, int first) {
    constexpr int ACROSS = D / CHUNK < THREADS / 8 ? D / CHUNK : THREADS / 8;
    constexpr int AT_ONCE = THREADS / ACROSS;
    static_assert(N % AT_ONCE == 0, "every thread copies the same amount");
    int row = threadIdx.x / ACROSS, chunk = threadIdx.x % ACROSS;
    EACH(i, N / AT_ONCE)
        EACH(j, D / CHUNK / ACROSS) {
            int source = first + row + i * AT_ONCE;
            copy_async(chunk_at(tile + i * AT_ONCE, row, chunk) + j * ACROSS,
                       chunk_at(from, source, chunk) + j * ACROSS,
                       has_chunk(from, source, chunk + j * ACROSS));
        }
}

/* Afterwards all that was fetched has arrived, and no warp is still at work on the last tile. */
DEVICE void finish_fetches() {
    copy_commit();
    copy_wait<0>();
    __syncthreads();
}

/* Registers: an fp32 matrix of R x N, spread over a warp in multiply_tiles' way. A lane has
 * R / 8 rows of N / 4 elements each, and the four lanes of a quad share the same rows. */
template <int R, int N> struct Sums {
    float tiles[R / 16][N / 8][4]; /* NOLINT(misc-non-private-*): plain data */

    __device__ __forceinline__ float &at(int i, int j) {
        return tiles[i / 2][j / 2][i % 2 * 2 + j % 2];
    }
};

enum { QUAD = 4 };

/* How far at(i, j) lies from at(0, 0), which is the same in every lane. */
DEVICE int row_offset(int i) {
    return 8 * i;
}

DEVICE int col_offset(int j) {
    return j / 2 * 8 + j % 2;
}

/* The row and the column of the matrix that at(i, j) stands for. */
DEVICE int lane_row(int i) {
    return lane_number() / QUAD + row_offset(i);
}

DEVICE int lane_col(int j) {
    return lane_number() % QUAD * 2 + col_offset(j);
}

/* A warp's own rows, the left operand of many matmuls. Shared memory can barely keep up with the
 * tensor cores, so the rows are HELD in registers when enough are free. */
template <int R, int D, bool HELD> struct OwnRows {
    Row<D> *rows;
    uint32_t tiles[R / 16][D / 16][4];
};

/* Columns 16k to 16k + 15. */
template <int R, int D, bool HELD> DEVICE void load_columns(OwnRows<R, D, HELD> &own, int k) {
    Chunk *first = chunk_at(own.rows, lane_number() % 16, lane_number() / 16);
    EACH(m, R / 16) load_matrices(own.tiles[m][k], further_down<D>(further_on(first, k), m));
}

template <int R, int D, bool HELD>
DEVICE void take_rows(OwnRows<R, D, HELD> &own, Row<D> (&of_block)[WARPS * R]) {
    own.rows = of_block + warp_number() * R;
    if (HELD)
        EACH(k, D / 16) load_columns(own, k);
}

/* own * b^T: each of the warp's rows with each of N rows of b. */
template <int N, int R, int D, bool HELD>
DEVICE Sums<R, N> dot_rows(OwnRows<R, D, HELD> &own, Row<D> *b) {
    int lane = lane_number();
    Chunk *first = chunk_at(b, lane % 8 + lane / 16 * 8, lane / 8 % 2);
    Sums<R, N> dots = {};
    EACH(k, D / 16) {
        if (!HELD) load_columns(own, k);
        EACH(n, N / 16) {
            uint32_t right[4];
            load_matrices(right, further_down<D>(further_on(first, k), n));
            EACH(m, R / 16) {
                multiply_tiles(dots.tiles[m][2 * n], own.tiles[m][k], right[0], right[1]);
                multiply_tiles(dots.tiles[m][2 * n + 1], own.tiles[m][k], right[2], right[3]);
            }
        }
    }
    return dots;
}

/* Sums rounded to bf16. Two result tiles of multiply_tiles have the same layout over the lanes as
 * one tile of its left operand, so p and ds go from one matmul to the next without a shuffle. */
template <int R, int N> struct Weights {
    uint32_t tiles[R / 16][N / 16][4]; /* NOLINT(misc-non-private-*): plain data */

    /* Elements (i, j) and (i, j + 1), for even j. */
    __device__ __forceinline__ uint32_t &pair(int i, int j) {
        return tiles[i / 2][j / 4][j % 4 + i % 2];
    }
};

template <int R, int N> DEVICE Weights<R, N> rounded(Sums<R, N> &x) {
    Weights<R, N> weights;
    EACH(j, N / 8)
        EACH(i, R / 8) weights.pair(i, 2 * j) = pack_bf16(x.at(i, 2 * j), x.at(i, 2 * j + 1));
    return weights;
}

/* sums += weights * b, for the W columns of b from `col` on. */
template <int R, int N, int W, int D>
DEVICE void mix_rows(Sums<R, W> &sums, const Weights<R, N> &weights, Row<D> *b, int col = 0) {
    Chunk *first = chunk_at(b, lane_number() % 16, lane_number() / 16) + col / CHUNK;
    EACH(k, N / 16) {
        EACH(n, W / 16) {
            uint32_t right[4];
            load_matrices_transposed(right, further_down<D>(further_on(first, n), k));
            EACH(m, R / 16) {
                multiply_tiles(sums.tiles[m][2 * n], weights.tiles[m][k], right[0], right[1]);
                multiply_tiles(sums.tiles[m][2 * n + 1], weights.tiles[m][k], right[2], right[3]);
            }
        }
    }
}

template <int R, int N> DEVICE void scale_row(Sums<R, N> &x, int i, float factor) {
    EACH(j, N / 4) x.at(i, j) *= factor;
}

/* Rounds a warp's result and stores it from row `first` on, by way of the warp's `spare` rows. */
template <int R, int D>
DEVICE void store_rows(const Rows &to, int first, Sums<R, D> &x, Row<D> *spare) {
    int lane = lane_number();
    __syncwarp();
    EACH(i, R / 8)
        EACH(chunk, D / CHUNK) {
            uint32_t *pairs = (uint32_t *)chunk_at(spare + 8 * i, lane / QUAD, chunk);
            pairs[lane % QUAD] = pack_bf16(x.at(i, 2 * chunk), x.at(i, 2 * chunk + 1));
        }
    __syncwarp();
    constexpr int AT_ONCE = WARP / (D / CHUNK);
    EACH(i, R / AT_ONCE) {
        int row = i * AT_ONCE + lane / (D / CHUNK), chunk = lane % (D / CHUNK);
        Chunk gathered = *chunk_at(spare, row, chunk), *target = chunk_at(to, first + row, chunk);
        if (has_chunk(to, first + row, chunk)) *target = gathered;
    }
}

/* A block for every WARPS * R rows of every head. */
static inline Grid flash_grid(const AttentionJob &job, int64_t heads, int64_t length, int64_t R,
                              int64_t shared_bytes) {
    return {job.op.batch * heads * ceil_div(length, WARPS * R), THREADS, shared_bytes};
}

/* Where a warp's scores lie: their head, and their first query and key. */
struct Corner {
    int sequence, head, query, key;
};

/* In scores with a row for each query, those of keys before the query's window become minus
 * infinity. Only tiles on the window's far edge have any. */
template <int R, int N>
DEVICE void apply_window(Sums<R, N> &scores, const AttentionJob &job, Corner at) {
    int lowest = at.query + job.mask.window_offset - at.key; /* key less query, within the tile */
    if (lowest + R <= 1) return;
    lowest -= lane_col(0) - lane_row(0);
    EACH(i, R / 8)
        EACH(j, N / 4)
            if (col_offset(j) - row_offset(i) < lowest) scores.at(i, j) = -INFINITY;
}

/* The same for keys after their query. Only tiles on the diagonal or at the end have any. */
template <int R, int N>
DEVICE void hide_keys(Sums<R, N> &scores, const AttentionJob &job, Corner at) {
    if (at.key + N <= mask_keys(job.mask, at.query, 1).end) return;
    int key = at.key + lane_col(0), keys_left = job.mask.keys - key;
    int key_offset = at.query + lane_row(0) + job.mask.offset - key;
    EACH(i, R / 8)
        EACH(j, N / 4) {
            bool hidden = col_offset(j) - row_offset(i) > key_offset || col_offset(j) >= keys_left;
            scores.at(i, j) = hidden ? -INFINITY : scores.at(i, j);
        }
}

/* A bit for each of a lane's scores, set if dropout takes it. The loop stays a loop, since its body
 * is long, and it is called before the scores take up registers. */
template <int R, int N>
DEVICE uint64_t find_drops(const AttentionJob &job, Corner at, bool rows_are_keys) {
    static_assert(R * N / WARP <= 64, "the bits fit");
    if (job.op.dropout.rate == 0) return 0;
    uint64_t row_step = rows_are_keys ? job.max_queries : 1;
    uint64_t col_step = rows_are_keys ? 1 : job.max_queries;
    uint64_t first =
        dropout_index(job, at.sequence, at.head, at.query, at.key) + lane_row(0) * row_step;
    uint64_t drops = 0;
#pragma unroll 1
    for (int j = 0; j < N / 4; j++) {
        uint64_t top = first + lane_col(j) * col_step;
        uint32_t column = 0;
        EACH(i, R / 8)
            column |= (uint32_t)dropout_drops(job.op.dropout, top + row_offset(i) * row_step) << i;
        drops |= (uint64_t)column << j * (R / 8);
    }
    return drops;
}

template <int R> DEVICE bool is_dropped(uint64_t drops, int i, int j) {
    return drops >> (j * (R / 8) + i) & 1;
}
