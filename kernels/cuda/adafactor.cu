/* The row and column sums of a squared gradient, in one pass.
 *
 * A block takes a patch of the matrix, one pack wide for each lane, and its warps divide the rows.
 * The block adds its sums to the totals atomically. The sums are exact (kernels/math/adafactor.h),
 * so the order of the blocks does not matter. */
#include "kernels/cuda/rows.cuh"

/* A matrix of 4,096 by 4,096 has 512 patches, about four for each of an H100's SMs. */
enum { WARPS = 8, THREADS = WARPS * WARP, ROWS_IN_WARP = 16 };
enum { PATCH_COLS = WARP * PACK, PATCH_ROWS = WARPS * ROWS_IN_WARP };

/* Four resident blocks leave a thread 64 registers, which is too few from sm_100 on. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
enum { RESIDENT_BLOCKS = 2 };
#else
enum { RESIDENT_BLOCKS = 4 };
#endif

static_assert(PATCH_COLS == +THREADS, "each thread finishes one column");

/* The matrix's elements from number `first` on. They may start and end inside a row. */
struct Shard {
    Tensor grad;
    int64_t first, first_row, end_row, patches_in_row;
};

/* A pack of one row, at element `at` of the shard, which holds its elements [from, to). */
struct Piece {
    int64_t at, from, to;
};

DEVICE Piece find_piece(const Shard &shard, int64_t cols, int64_t row, int64_t col) {
    int64_t at = row * cols + col - shard.first;
    return {at, -at, min(cols - col, shard.grad.cols - at)};
}

/* With ALIGNED, a pack is all there or all missing. */
template <bool ALIGNED> DEVICE bool has(const Piece &piece, int k) {
    return piece.from <= (ALIGNED ? 0 : k) && (ALIGNED ? 0 : k) < piece.to;
}

template <bool ALIGNED> DEVICE Loaded<ALIGNED> load_piece(const Tensor &grad, const Piece &piece) {
    if constexpr (!ALIGNED) {
        if (piece.at < 0) {
            Pack g;
            EACH_OF_PACK
                g.at[k] = has<ALIGNED>(piece, k) ? load(grad, 0, piece.at + k) : 0;
            return g;
        }
    }
    return start_load<ALIGNED>(grad, 0, piece.at, has<ALIGNED>(piece, 0));
}

/* Every term is positive, so a zero sum had no terms, and its index may lie outside the matrix. */
DEVICE void add_to_stat(double *sums, int64_t i, double sum) {
    if (sum > 0) atomicAdd(sums + i, sum);
}

template <bool ALIGNED>
static __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    sum_factored_stats(FactoredStats factored, Shard shard, const double *grad_squares) {
    constexpr int AT_ONCE = ALIGNED ? 4 : 1;
    if (!gradient_is_usable(*grad_squares)) return;
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    int64_t left = blockIdx.x % shard.patches_in_row * PATCH_COLS, col = left + lane * PACK;
    int64_t top =
        shard.first_row + blockIdx.x / shard.patches_in_row * PATCH_ROWS + warp * ROWS_IN_WARP;
    double ceiling = factored_ceiling(*grad_squares), columns[PACK] = {};
#pragma unroll 1
    for (int64_t row = top; row < min(top + ROWS_IN_WARP, shard.end_row); row += AT_ONCE) {
        Loaded<ALIGNED> packs[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            packs[i] =
                load_piece<ALIGNED>(shard.grad, find_piece(shard, factored.cols, row + i, col));
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            Piece piece = find_piece(shard, factored.cols, row + i, col);
            Pack g = widen(packs[i]);
            double sum = 0;
            EACH_OF_PACK {
                double term = has<ALIGNED>(piece, k) ? factored_term(g.at[k], ceiling) : 0;
                sum += term, columns[k] += term;
            }
            sum = across_warp(sum, Sum());
            if (lane == 0) add_to_stat(factored.sums, row + i, sum);
        }
    }

    double *table = (double *)shared_memory(), sum = 0; /* (WARPS, PATCH_COLS), and WARPS slots */
    EACH_OF_PACK
        table[threadIdx.x * PACK + k] = columns[k];
    __syncthreads();
    for (int other = 0; other < WARPS; other++) sum += table[other * PATCH_COLS + threadIdx.x];
    add_to_stat(factored.sums, factored.rows + left + threadIdx.x, sum);
    sum = across_block(sum, Sum(), table + WARPS * PATCH_COLS);
    if (threadIdx.x == 0) add_to_stat(factored.sums, factored.rows + factored.cols, sum);
}

void cuda_sum_factored_stats(Stream *s, FactoredStats factored, Tensor grad, int64_t first,
                             const double *grad_squares) {
    if (grad.cols == 0) return;
    Shard shard = {tensor_flat(grad), first, first / factored.cols,
                   ceil_div(first + grad.cols, factored.cols), ceil_div(factored.cols, PATCH_COLS)};
    int64_t patches = ceil_div(shard.end_row - shard.first_row, PATCH_ROWS) * shard.patches_in_row;
    bool aligned = is_aligned_bf16(shard.grad) && (first | factored.cols) % PACK == 0;
    launch(s, "sum_factored_stats", aligned ? sum_factored_stats<true> : sum_factored_stats<false>,
           {patches, THREADS, WARPS * (PATCH_COLS + 1) * sizeof(double)}, factored, shard,
           grad_squares);
}
