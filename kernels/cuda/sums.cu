/* The sum of whole tensors, and the sum of a tensor's rows. */
#include "kernels/cuda/sums.cuh"

#include "kernels/cuda/lists.cuh"

enum { THREADS = 256, PACKS_IN_THREAD = 8 };

/* A lone block adds to the total itself. Several leave a sum each for add_partial_sums. */
static __global__ void sum_elements(double *sums, const __grid_constant__ List xs, SumOf what) {
    Listed my = find_listed(xs);
    const Tensor x = xs.at[my.number];
    double sum = 0;
    EACH_LISTED_PACK(my) {
        Pack z = load_pack(x, 0, col);
        float part = 0; /* most GPUs are slow in double, so eight terms share one such addition */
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

/* Elements per block, so that all blocks' sums fit although each tensor's last may be short. */
static int64_t span_of_sums(const Tensor *xs, int64_t count) {
    int64_t elements = 0;
    for (int64_t i = 0; i < count; i++) elements += tensor_count(xs[i]);
    return round_up(ceil_div(elements, MOST_PARTIAL_SUMS - MOST_LISTED),
                    THREADS * PACKS_IN_THREAD * PACK);
}

void cuda_add_sum(Stream *s, double *total, const Tensor *xs, int64_t count, SumOf what) {
    for (int64_t i = 0; i < count; i += MOST_LISTED) {
        int64_t listed = size_min(count - i, MOST_LISTED);
        List list = list_of(xs + i, listed, span_of_sums(xs + i, listed));
        int64_t blocks = blocks_for(list);
        double *sums = blocks == 1 ? total : (double *)s->device->workspace;
        launch(s, "add_sum", sum_elements,
               {blocks, threads_for(list, PACKS_IN_THREAD), WARP * sizeof(double)}, sums, list,
               what);
        if (blocks > 1) launch(s, "add_sum", add_partial_sums, {1, WARP}, total, sums, blocks);
    }
}

/* A block takes one pack of columns, a 32-byte sector of each row. Its threads divide the rows. */
static __global__ void sum_groups(Gradient out, Tensor table, Gradient second,
                                  Tensor second_table) {
    int64_t col = (int64_t)blockIdx.x * PACK;
    if (col >= table.cols) col -= (int64_t)gridDim.x / 2 * PACK, out = second, table = second_table;
    Pack sum = {};
    for (int64_t row = threadIdx.x; row < table.rows; row += blockDim.x)
        sum = sum + load_pack(table, row, col);
    sum = table.rows < WARP ? across_warp(sum, Sum(), (int)table.rows) /* the rest hold zeros */
                            : across_block(sum, Sum(), (Pack *)shared_memory());
    if (threadIdx.x == 0) store_gradient(out, 0, col, sum);
}

void add_groups(Stream *s, Gradient out, Tensor table, Gradient second, Tensor second_table) {
    if (!out.tensor.data) out = second, table = second_table, second = {};
    if (!out.tensor.data) return;
    int64_t blocks = ceil_div(table.cols, PACK) * (second.tensor.data ? 2 : 1);
    int64_t threads = size_min(round_up(table.rows, WARP), THREADS);
    launch(s, "a sum of rows", sum_groups, {blocks, threads, WARP * sizeof(Pack)}, out, table,
           second, second_table);
}

/* The few threads each need many loads in flight, and the launch bounds leave the registers. */
template <bool ALIGNED>
static __global__ void __launch_bounds__(THREADS / 2, 4) sum_group(Gradient out, Tensor x) {
    constexpr int AT_ONCE = ALIGNED ? 8 : 1;
    Share my = find_share(out.tensor, x.rows);
    if (my.col >= x.cols) return;
    Pack sum = {};
#pragma unroll 1
    for (int64_t row = my.first_row; row < my.end_row; row += AT_ONCE) {
        Loaded<ALIGNED> packs[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            packs[i] = start_load<ALIGNED>(x, row + i, my.col, row + i < my.end_row);
#pragma unroll
        for (const Loaded<ALIGNED> &pack : packs) sum = sum + widen(pack);
    }
    store_gradient(out, my.group, my.col, sum);
}

void cuda_sum_rows(Stream *s, Gradient out, Tensor x) {
    if (!out.tensor.data) return;
    Tensor table = group_table(s, x, 0);
    bool at_once = table.rows == 1;
    launch(s, "sum_rows", is_aligned_bf16(x) ? sum_group<true> : sum_group<false>,
           group_grid(table, THREADS / 2, 0), at_once ? out : Gradient{table, false}, x);
    if (!at_once) add_groups(s, out, table);
}
