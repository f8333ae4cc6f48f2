/* kernels/cuda/sums.cuh: sums down the columns of a matrix, in a fixed order and without atomics.
 *
 * The rows are cut into groups. A block takes one group and one slab of its columns, a pack for
 * each thread, and leaves its sums in one row of a table in the workspace. add_groups adds those
 * up. */
#pragma once

#include "kernels/cuda/rows.cuh"

/* The fp32 table of x's partial sums. A kernel may use two tables, numbered 0 and 1. */
static inline Tensor group_table(Stream *s, Tensor x, int number) {
    int64_t groups = cuda_row_groups(x.rows, x.cols);
    return tensor_make((float *)s->device->workspace + number * groups * x.cols, DTYPE_F32, groups,
                       x.cols);
}

static inline Grid group_grid(Tensor table, int64_t most_threads, int64_t shared_bytes) {
    int64_t threads = threads_for(table.cols, most_threads);
    return {table.rows * ceil_div(table.cols, threads * PACK), threads, shared_bytes};
}

/* A thread's share of a matrix of `rows` rows. Its column may lie past the end. */
struct Share {
    int64_t group, first_row, end_row, col;
};

DEVICE Share find_share(const Tensor &table, int64_t rows) {
    int64_t group = blockIdx.x % table.rows, slab = blockIdx.x / table.rows;
    return {group, rows * group / table.rows, rows * (group + 1) / table.rows,
            (slab * blockDim.x + threadIdx.x) * PACK};
}

/* For one table, or two of the same shape. Does nothing for a frozen parameter. */
void add_groups(Stream *s, Gradient out, Tensor table, Gradient second = {},
                Tensor second_table = {});
