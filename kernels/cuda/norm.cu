/* LayerNorm and RMSNorm. kernels/reference/layers.c has the mathematics.
 *
 * The residual stream costs no pass of its own. Forward, the product before a norm adds it as it
 * stores. Backward, the norm adds its part to the stream's gradient as it stores. */
#include "kernels/cuda/amax.cuh"
#include "kernels/cuda/sums.cuh"

enum { ROWS_IN_BLOCK = 4, MOST_BACKWARD_THREADS = 512 };

/* Runs the next statement for each pack of a row that falls to this lane. */
#define EACH_PACK_OF_LANE(x)                                                                       \
    _Pragma("unroll 2") for (int64_t col = threadIdx.x % WARP * PACK; col < (x).cols;              \
                             col += WARP * PACK)

/* A warp takes a row. It reads it three times, but only the first comes from beyond the cache.
 * GAUGED, which needs NEAT, also finds the largest magnitudes, but for those of columns. */
template <bool NEAT, bool GAUGED>
static __global__ void norm_forward(NormKind kind, Tensor out, Tensor stats, Tensor x,
                                    Tensor weight, Tensor bias, float eps, Amax of_out) {
    int64_t row = (int64_t)blockIdx.x * ROWS_IN_BLOCK + threadIdx.x / WARP;
    if (row >= x.rows) return;

    float mean = 0, squares = 0;
    if (kind == LAYER_NORM) {
        EACH_PACK_OF_LANE(x) {
            Pack z = load_pack<NEAT>(x, row, col);
            EACH_OF_PACK
                mean += z.at[k];
        }
        mean = across_warp(mean, Sum()) / (float)x.cols;
    }
    EACH_PACK_OF_LANE(x) {
        Pack z = load_pack<NEAT>(x, row, col, mean);
        EACH_OF_PACK
            squares = fmaf(z.at[k] - mean, z.at[k] - mean, squares);
    }
    float r = 1 / sqrtf(across_warp(squares, Sum()) / (float)x.cols + eps);

    uint32_t most = 0;
    EACH_PACK_OF_LANE(x) {
        Pack z = load_pack<NEAT>(x, row, col);
        Pack w = load_pack<NEAT>(weight, 0, col),
             b = bias.data ? load_pack<NEAT>(bias, 0, col) : Pack{};
        EACH_OF_PACK
            z.at[k] = fmaf((z.at[k] - mean) * r, w.at[k], b.at[k]);
        if (GAUGED)
            most = max(most, largest_bits(store_and_keep(out, row, col, z)));
        else
            store_pack<NEAT>(out, row, col, z);
    }
    if (GAUGED) most = across_warp(most, MaxBits());
    if (threadIdx.x % WARP > 0) return;
    if (GAUGED) raise_to(of_out.of_rows, row, most), raise_to(of_out.of_all, 0, most);
    store(stats, row, 0, mean);
    store(stats, row, 1, r);
}

void cuda_norm_forward(Stream *s, NormKind kind, Tensor out, Tensor stats, Tensor x, Tensor weight,
                       Tensor bias, float eps, Amax of_out) {
    bool neat = is_neat(out) && is_neat(x) && is_neat(weight) && (!bias.data || is_neat(bias));
    bool gauged = neat && is_wanted(of_out) && !of_out.of_cols;
    auto ungauged = neat ? norm_forward<true, false> : norm_forward<false, false>;
    launch(s, "norm_forward", gauged ? norm_forward<true, true> : ungauged,
           {ceil_div(x.rows, ROWS_IN_BLOCK), ROWS_IN_BLOCK * WARP}, kind, out, stats, x, weight,
           bias, eps, of_out);
    if (!gauged) cuda_find_amax(s, of_out, out);
}

/* The sums of du and of du * u over a row. */
typedef Floats<2> RowSums;

DEVICE Pack normalise(Pack x, float mean, float r) {
    EACH_OF_PACK
        x.at[k] = (x.at[k] - mean) * r;
    return x;
}

DEVICE RowSums row_sums(const Pack &d, const Pack &w, const Pack &u) {
    RowSums sums = {};
    EACH_OF_PACK {
        sums.at[0] = fmaf(d.at[k], w.at[k], sums.at[0]);
        sums.at[1] = fmaf(d.at[k] * w.at[k], u.at[k], sums.at[1]);
    }
    return sums;
}

/* What a thread reads of one row. */
template <bool NEAT> struct RowLoads {
    Loaded<NEAT> total, d, x;
    float mean, r;
};

/* A thread keeps to its columns, so the parameters' gradients grow in its registers while it writes
 * dx, and x and dout are read once. NEAT also says that one slab covers the row, so that there are
 * no others to read for the row's sums. Then there are registers to load the next row during this
 * one's barriers, without which memory would stand idle for as long. */
template <bool NEAT>
static __global__ void __launch_bounds__(MOST_BACKWARD_THREADS, 1)
    norm_backward(NormKind kind, Gradient dx, Tensor dweights, Tensor dbiases, Tensor dout,
                  Tensor x, Tensor weight, Tensor stats) {
    Share my = find_share(dweights, x.rows);
    bool inside = my.col < x.cols;
    int64_t at = inside ? my.col : 0; /* a thread past the end reads this, with weights of zero */
    Pack w = load_pack(weight, 0, my.col), dw = {}, db = {};
    float per_column = 1 / (float)x.cols;
    auto start_row = [&](int64_t row) -> RowLoads<NEAT> {
        const float *row_stats = (const float *)stats.data + row * stats.stride;
        return {start_load<NEAT>(dx.tensor, row, at, dx.accumulate && inside),
                start_load<NEAT>(dout, row, at, true), start_load<NEAT>(x, row, at, true),
                row_stats[0], row_stats[1]};
    };
    RowLoads<NEAT> next = NEAT ? start_row(my.first_row) : RowLoads<NEAT>{};
#pragma unroll 1
    for (int64_t row = my.first_row; row < my.end_row; row++) {
        RowLoads<NEAT> now = NEAT ? next : start_row(row);
        if (NEAT && row + 1 < my.end_row) next = start_row(row + 1);
        float mean = now.mean, r = now.r;
        Pack total = widen(now.total), d = widen(now.d), u = normalise(widen(now.x), mean, r);
        RowSums sums = row_sums(d, w, u);
#pragma unroll 1
        for (int64_t col = threadIdx.x * PACK; !NEAT && col < x.cols; col += blockDim.x * PACK)
            if (col != my.col)
                sums = sums + row_sums(load_pack(dout, row, col), load_pack(weight, 0, col),
                                       normalise(load_pack(x, row, col), mean, r));
        sums = across_block(sums, Sum(), (RowSums *)shared_memory());
        float mean_du = kind == LAYER_NORM ? sums.at[0] * per_column : 0;
        float mean_du_u = sums.at[1] * per_column;

        db = db + d;
        EACH_OF_PACK {
            float through = fmaf(-u.at[k], mean_du_u, fmaf(d.at[k], w.at[k], -mean_du));
            total.at[k] = fmaf(r, through, total.at[k]);
            dw.at[k] = fmaf(d.at[k], u.at[k], dw.at[k]);
        }
        if (inside) store_pack<NEAT>(dx.tensor, row, at, total);
    }
    store_pack(dweights, my.group, my.col, dw);
    store_pack(dbiases, my.group, my.col, db);
}

void cuda_norm_backward(Stream *s, NormKind kind, Gradient dx, Gradient dweight, Gradient dbias,
                        Tensor dout, Tensor x, Tensor weight, Tensor stats) {
    Tensor dweights = group_table(s, x, 0), dbiases = group_table(s, x, 1);
    bool neat =
        is_neat(dx.tensor) && is_neat(dout) && is_neat(x) && x.cols <= MOST_BACKWARD_THREADS * PACK;
    launch(s, "norm_backward", neat ? norm_backward<true> : norm_backward<false>,
           group_grid(dweights, MOST_BACKWARD_THREADS, WARP * sizeof(RowSums)), kind, dx, dweights,
           dbiases, dout, x, weight, stats);
    add_groups(s, dweight, dweights, dbias, dbiases);
}
