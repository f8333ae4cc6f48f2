/* Sums of all of a tensor, and of its rows. */
#include "kernels/cuda/sums.cuh"

enum { THREADS = 256, PACKS_IN_THREAD = 8 };

/* A lone block adds to the total itself. Several leave a sum each for add_partial_sums. */
static __global__ void sum_elements(double *sums, Tensor x, SumOf what) {
    double sum = 0;
#pragma unroll 1
    for (int64_t col = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) * PACK; col < x.cols;
         col += (int64_t)gridDim.x * blockDim.x * PACK) {
        Pack z = load_pack(x, 0, col);
        float part = 0; /* most cards are slow in double, so eight terms share one such addition */
        EACH_OF_PACK
            part = fmaf(z.at[k], what == SUM_SQUARES ? z.at[k] : 1, part);
        sum += part;
    }
    sum = across_block(sum, Sum(), (double *)shared_memory());
    if (threadIdx.x == 0) sums[blockIdx.x] = gridDim.x == 1 ? sums[0] + sum : sum;
}

static __global__ void add_partial_sums(double *total, const double *sums, int64_t count) {
    double sum = 0;
    for (int64_t i = threadIdx.x; i < count; i += WARP) sum += sums[i];
    sum = across_warp(sum, Sum());
    if (threadIdx.x == 0) *total += sum;
}

void cuda_add_sum(Stream *s, double *total, Tensor x, SumOf what) {
    x = tensor_flat(x);
    int64_t threads = threads_for(ceil_div(x.cols, PACKS_IN_THREAD), THREADS);
    int64_t blocks =
        size_min(ceil_div(x.cols, threads * PACKS_IN_THREAD * PACK), MOST_PARTIAL_SUMS);
    double *sums = blocks == 1 ? total : (double *)s->device->workspace;
    launch(s, "add_sum", sum_elements, {blocks, threads, WARP * sizeof(double)}, sums, x, what);
    if (blocks > 1) launch(s, "add_sum", add_partial_sums, {1, WARP}, total, sums, blocks);
}

/* A block takes one pack of columns, which is one 32-byte sector of each row, and its threads take
 * turns at the rows. */
static __global__ void sum_groups(Gradient out, Tensor table) {
    int64_t col = (int64_t)blockIdx.x * PACK;
    Pack sum = {};
    for (int64_t row = threadIdx.x; row < table.rows; row += blockDim.x)
        sum = sum + load_pack(table, row, col);
    sum = across_block(sum, Sum(), (Pack *)shared_memory());
    if (threadIdx.x == 0) contribute(out, 0, col, sum);
}

void add_groups(Stream *s, Gradient out, Tensor table) {
    if (!out.tensor.data) return;
    int64_t threads = size_min(round_up(table.rows, WARP), THREADS);
    launch(s, "a sum of rows", sum_groups,
           {ceil_div(table.cols, PACK), threads, WARP * sizeof(Pack)}, out, table);
}

template <bool NEAT> static __global__ void sum_group(Gradient out, Tensor x) {
    Share my = find_share(out.tensor, x.rows);
    if (my.col >= x.cols) return;
    Pack sum = {};
#pragma unroll(NEAT ? 4 : 1)
    for (int64_t row = my.first_row; row < my.end_row; row++)
        sum = sum + load_pack<NEAT>(x, row, my.col);
    contribute(out, my.group, my.col, sum);
}

void cuda_sum_rows(Stream *s, Gradient out, Tensor x) {
    if (!out.tensor.data) return;
    Tensor table = group_table(s, x, 0);
    bool at_once = table.rows == 1;
    launch(s, "sum_rows", is_neat(x) ? sum_group<true> : sum_group<false>,
           group_grid(table, THREADS / 2, 0), at_once ? out : Gradient{table, false}, x);
    if (!at_once) add_groups(s, out, table);
}
