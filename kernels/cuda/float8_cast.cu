/* The amax of a matrix x, and its cast to float8, as x and as x^T, in one pass. */
#include "kernels/cuda/amax.cuh"

/* A thread has this many loads in flight, and a word holds the codes of one column of them. */
enum { ROWS_AT_ONCE = 4 };

typedef Pack Rows[ROWS_AT_ONCE];

/* From row r of the patch on. What lies outside x reads as zero. */
template <bool ALIGNED> DEVICE void load_rows(Rows &rows, const Tensor &x, const Patch &my, int r) {
    int64_t row = my.top + my.row + r, col = my.left + my.col;
    uint4 loaded[ROWS_AT_ONCE] = {};
#pragma unroll
    for (int i = 0; i < ROWS_AT_ONCE; i++) {
        bool inside = row + i < x.rows && col < x.cols;
        if (ALIGNED && inside) loaded[i] = *bf16_pack_at(x, row + i, col);
        rows[i] = !ALIGNED && inside ? load_pack(x, row + i, col) : widen(loaded[i]);
    }
}

template <bool ALIGNED> static __global__ void find_amax(Amax amax, Tensor x) {
    Patch my = find_patch(x);
    AmaxTracker tracker = {(TileMaxima *)shared_memory()};
#pragma unroll 1
    for (int r = 0; r < PACK; r += ROWS_AT_ONCE) {
        Rows rows;
        load_rows<ALIGNED>(rows, x, my, r);
#pragma unroll
        for (int i = 0; i < ROWS_AT_ONCE; i++) amax_add_row(tracker, my, r + i, rows[i]);
    }
    amax_finish(tracker, my, amax, x);
}

void cuda_find_amax(Stream *s, Amax amax, Tensor x) {
    if (!is_wanted(amax)) return;
    launch(s, "find_amax", is_aligned_bf16(x) ? find_amax<true> : find_amax<false>,
           tile_grid(x, sizeof(TileMaxima)), amax, x);
}

enum { CHUNK = sizeof(uint4), CHUNKS = TILE / CHUNK };

/* A tile of one of the two results, on its way through shared memory. */
struct Staged {
    uint4 codes[TILE][CHUNKS];
    float scales[TILE];
};

struct Staging {
    Staged straight, transposed;
    uint32_t slots[TILE_THREADS / WARP];
};

/* The chunks are swizzled, or a warp that writes down a column would hit a single bank. */
template <typename T> DEVICE T &codes_at(Staged &staged, int line, int code) {
    return *(T *)((char *)&staged.codes[line][code / CHUNK ^ line / PACK % CHUNKS] + code % CHUNK);
}

/* Thread `line % TILE` computes the scale of that row of m. The row's first tile also stores it. */
DEVICE void find_scale(Staged &staged, const Float8Matrix &m, const Float8Cast &op,
                       const float *line_amax, int64_t line, bool is_first) {
    if (!m.codes.data) return;
    bool inside = line < m.codes.rows;
    float amax = !m.is_rowwise ? *op.amax.of_all : inside ? line_amax[line] : 0;
    float scale = staged.scales[line % TILE] = float8_scale(m.format, amax, op.scale_rule);
    if (is_first && line < (m.is_rowwise ? float8_padded(m.codes.rows) : 1))
        m.inverse_scales[line] = inside ? 1 / scale : 0;
}

DEVICE void find_scales(Staging &staging, const Float8Cast &op, const Patch &my) {
    if (threadIdx.x < TILE)
        find_scale(staging.straight, op.straight, op, op.amax.of_rows, my.top + threadIdx.x,
                   my.left == 0);
    else
        find_scale(staging.transposed, op.transposed, op, op.amax.of_cols,
                   my.left + threadIdx.x - TILE, my.top == 0);
}

/* A word with only its first `count` bytes left. */
DEVICE uint32_t first_bytes(uint32_t word, int64_t count) {
    return count >= 4 ? word : count <= 0 ? 0 : word & ((1u << 8 * count) - 1);
}

/* The padding is cleared here, since a scale that is NaN does not leave zeros as they are. */
DEVICE void store_tile(const Tensor &codes, Staged &staged, int64_t first_line,
                       int64_t first_code) {
    if (!codes.data) return;
#pragma unroll 1
    for (int i = threadIdx.x; i < TILE * CHUNKS; i += TILE_THREADS) {
        int64_t line = first_line + i / CHUNKS, code = first_code + i % CHUNKS * CHUNK;
        if (line >= float8_padded(codes.rows) || code >= codes.cols) continue;
        uint4 all = codes_at<uint4>(staged, i / CHUNKS, i % CHUNKS * CHUNK);
        int64_t count = line < codes.rows ? codes.cols - code : 0;
        if (count < CHUNK)
            all = {first_bytes(all.x, count), first_bytes(all.y, count - 4),
                   first_bytes(all.z, count - 8), first_bytes(all.w, count - 12)};
        __stwb((uint4 *)((uint8_t *)codes.data + line * codes.stride + code), all);
    }
}

DEVICE void store_tiles(const Float8Cast &op, Staging &staging, const Patch &my) {
    __syncthreads();
    store_tile(op.straight.codes, staging.straight, my.top, my.left);
    store_tile(op.transposed.codes, staging.transposed, my.left, my.top);
}

DEVICE uint32_t byte_of(uint2 codes, int k) {
    return (k < 4 ? codes.x : codes.y) >> k % 4 * 8 & 0xff;
}

/* A tile's two counters share a word: saturated values in the high half, underflows in the low. */
enum { SATURATED = 1 << 16 };

DEVICE uint32_t count_losses(Float8Format format, const Pack &x, uint2 codes) {
    uint32_t counts = 0;
    EACH_OF_PACK
        counts += float8_underflowed(x.at[k], byte_of(codes, k)) +
                  float8_saturated(format, byte_of(codes, k)) * SATURATED;
    return counts;
}

DEVICE void add_to(uint64_t *total, uint64_t count) {
    if (count > 0) atomicAdd((unsigned long long *)total, count);
}

DEVICE void report_losses(const Float8Cast &op, uint32_t counts, uint32_t *slots) {
    counts = across_block(counts, Sum(), slots);
    if (threadIdx.x > 0) return;
    add_to(&op.tally->values, blockIdx.x == 0 ? op.x.rows * op.x.cols : 0);
    add_to(&op.tally->underflowed, counts % SATURATED);
    add_to(&op.tally->saturated, counts / SATURATED);
}

DEVICE uint32_t four_codes(Float8Format format, float scale, float a, float b, float c, float d) {
    return pack_float8(format, a * scale, b * scale, c * scale, d * scale);
}

/* Returns the counts, if they are wanted. */
DEVICE uint32_t stage_straight(Staged &staged, const Float8Cast &op, const Rows &rows, int row,
                               int col) {
    uint32_t counts = 0;
#pragma unroll
    for (int i = 0; i < ROWS_AT_ONCE; i++) {
        const float *x = rows[i].at, scale = staged.scales[row + i];
        uint2 codes = {four_codes(op.straight.format, scale, x[0], x[1], x[2], x[3]),
                       four_codes(op.straight.format, scale, x[4], x[5], x[6], x[7])};
        codes_at<uint2>(staged, row + i, col) = codes;
        if (op.tally) counts += count_losses(op.straight.format, rows[i], codes);
    }
    return counts;
}

DEVICE void stage_transposed(Staged &staged, Float8Format format, const Rows &rows, int row,
                             int col) {
    EACH_OF_PACK
        codes_at<uint32_t>(staged, col + k, row) =
            four_codes(format, staged.scales[col + k], rows[0].at[k], rows[1].at[k], rows[2].at[k],
                       rows[3].at[k]);
}

/* Blocks start at the end of x, which find_amax has just left in the cache. */
template <bool ALIGNED> static __global__ void float8_cast(Float8Cast op) {
    Staging &staging = *(Staging *)shared_memory();
    Patch my = find_patch(op.x, gridDim.x - 1 - blockIdx.x);
    find_scales(staging, op, my);
    __syncthreads();
    uint32_t counts = 0;
#pragma unroll 1
    for (int r = 0; r < PACK; r += ROWS_AT_ONCE) {
        Rows rows;
        load_rows<ALIGNED>(rows, op.x, my, r);
        if (op.straight.codes.data)
            counts += stage_straight(staging.straight, op, rows, my.row + r, my.col);
        if (op.transposed.codes.data)
            stage_transposed(staging.transposed, op.transposed.format, rows, my.row + r, my.col);
    }
    store_tiles(op, staging, my);
    if (op.tally && op.straight.codes.data) report_losses(op, counts, staging.slots);
}

/* Eight bytes, with zeros for those outside x. */
DEVICE uint2 load_codes(const Tensor &x, int64_t row, int64_t col) {
    if (row >= x.rows) return {0, 0};
    const uint8_t *from = (const uint8_t *)x.data + row * x.stride + col;
    if (col + PACK <= x.cols && (uintptr_t)from % sizeof(uint2) == 0) return *(const uint2 *)from;
    uint64_t all = 0;
#pragma unroll 1
    for (int k = 0; k < min((int64_t)PACK, x.cols - col); k++) all |= (uint64_t)from[k] << 8 * k;
    return {(uint32_t)all, (uint32_t)(all >> 32)};
}

/* For an x that is codes already. */
static __global__ void float8_transpose(Float8Cast op) {
    Staging &staging = *(Staging *)shared_memory();
    Patch my = find_patch(op.x);
    uint2 rows[PACK];
    EACH_OF_PACK
        rows[k] = load_codes(op.x, my.top + my.row + k, my.left + my.col);
    find_scales(staging, op, my);
    EACH_OF_PACK {
        uint32_t words[2] = {};
#pragma unroll
        for (int r = 0; r < PACK; r++) words[r / 4] |= byte_of(rows[r], k) << r % 4 * 8;
        codes_at<uint2>(staging.straight, my.row + k, my.col) = rows[k];
        codes_at<uint2>(staging.transposed, my.col + k, my.row) = {words[0], words[1]};
    }
    store_tiles(op, staging, my);
}

void cuda_float8_cast(Stream *s, const Float8Cast *op) {
    auto from_floats = is_aligned_bf16(op->x) ? float8_cast<true> : float8_cast<false>;
    launch(s, "float8_cast", op->x.dtype == DTYPE_U8 ? float8_transpose : from_floats,
           tile_grid(op->x, sizeof(Staging)), *op);
}
