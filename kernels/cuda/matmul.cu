/* Matrix products: cuBLASLt's where it can, and otherwise a plain tiled kernel. That serves widths
 * that are no multiple of 8, without the tensor cores. */
#include "kernels/cuda/blas.h"
#include "kernels/cuda/rows.cuh"

/* A block makes a TILE x TILE square of the output, DEPTH terms at a time. A thread makes one pack
 * in each of ROWS rows. */
enum { TILE = 64, DEPTH = 16, ROWS = 4, THREADS = TILE / ROWS * TILE / PACK };

/* Padded, so that a walk along either axis meets different banks. */
typedef float Panel[DEPTH][TILE + 1];

/* panel[k][i] = term first_k + k of line first_line + i, or 0 outside the matrix. Neighbouring
 * threads read neighbouring elements whichever way the matrix lies. */
DEVICE void load_panel(Panel &panel, const Tensor &t, bool lines_are_rows, int64_t first_line,
                       int64_t first_k) {
    for (int at = threadIdx.x; at < TILE * DEPTH; at += THREADS) {
        int k = lines_are_rows ? at % DEPTH : at / TILE,
            i = lines_are_rows ? at / DEPTH : at % TILE;
        int64_t row = lines_are_rows ? first_line + i : first_k + k;
        int64_t col = lines_are_rows ? first_k + k : first_line + i;
        panel[k][i] = row < t.rows && col < t.cols ? load(t, row, col) : 0;
    }
}

static __global__ void __launch_bounds__(THREADS) plain_matmul(Matmul op) {
    Panel &a = ((Panel *)shared_memory())[0], &b = ((Panel *)shared_memory())[1];
    int64_t tiles_in_row = (op.out.cols + TILE - 1) / TILE;
    int64_t top = blockIdx.x / tiles_in_row * TILE, left = blockIdx.x % tiles_in_row * TILE;
    int m = threadIdx.x / (TILE / PACK) * ROWS, n = threadIdx.x % (TILE / PACK) * PACK;

    Pack sums[ROWS] = {};
    for (int64_t first = 0; first < (op.transpose_a ? op.a.rows : op.a.cols); first += DEPTH) {
        load_panel(a, op.a, !op.transpose_a, top, first);
        load_panel(b, op.b, op.transpose_b, left, first);
        __syncthreads();
        for (int term = 0; term < DEPTH; term++) {
#pragma unroll
            for (int r = 0; r < ROWS; r++)
                EACH_OF_PACK
                    sums[r].at[k] = fmaf(a[term][m + r], b[term][n + k], sums[r].at[k]);
        }
        __syncthreads();
    }

    Pack bias = op.bias.data ? load_pack(op.bias, 0, left + n) : Pack{};
#pragma unroll
    for (int r = 0; r < ROWS; r++)
        if (top + m + r < op.out.rows)
            store_sum(op.out, top + m + r, left + n, sums[r] + bias, op.addend);
}

void cuda_matmul(Stream *s, const Matmul *op) {
    if (card_of(s)->failed || blas_matmul(s, op)) return;
    int64_t tiles = ceil_div(op->out.rows, TILE) * ceil_div(op->out.cols, TILE);
    launch(s, "matmul", plain_matmul, {tiles, THREADS, 2 * sizeof(Panel)}, *op);
}
