/* LayerNorm and RMSNorm. kernels/reference/layers.c has the mathematics.
 *
 * The residual connection costs no pass of its own. Forward, the matmul before a norm adds the
 * residual as it stores. Backward, the norm adds dx to the residual's gradient as it stores. */
#include "kernels/cuda/amax.cuh"
#include "kernels/cuda/sums.cuh"

enum { ROWS_IN_BLOCK = 4, MOST_BACKWARD_THREADS = 512 };

/* Runs the next statement for each pack of a row that falls to this lane. */
#define EACH_PACK_OF_LANE(t)                                                                       \
    _Pragma("unroll 2") for (int64_t col = threadIdx.x % WARP * PACK; col < (t).cols;              \
                             col += WARP * PACK)

/* Gains past the row's end are 0. */
template <bool ALIGNED = false>
DEVICE Pack load_gain(NormKind kind, const Tensor &weight, int64_t col) {
    float offset = norm_gain_offset(kind);
    Pack gain = load_pack<ALIGNED>(weight, 0, col, -offset);
    EACH_OF_PACK
        gain.at[k] += offset;
    return gain;
}

/* A warp takes a row and reads it three times, the last two from the cache. WITH_AMAX, which needs
 * ALIGNED, also finds the amax of the whole output and of each row, but not of each column. */
template <bool ALIGNED, bool WITH_AMAX>
static __global__ void norm_forward(NormKind kind, Tensor out, Tensor stats, Tensor x,
                                    Tensor weight, Tensor bias, float eps, Amax out_amax) {
    int64_t row = (int64_t)blockIdx.x * ROWS_IN_BLOCK + threadIdx.x / WARP;
    if (row >= x.rows) return;

    float mean = 0, squares = 0;
    if (kind == LAYER_NORM) {
        EACH_PACK_OF_LANE(x) {
            Pack z = load_pack<ALIGNED>(x, row, col);
            EACH_OF_PACK
                mean += z.at[k];
        }
        mean = across_warp(mean, Sum()) / (float)x.cols;
    }
    EACH_PACK_OF_LANE(x) {
        Pack z = load_pack<ALIGNED>(x, row, col, mean);
        EACH_OF_PACK
            squares = fmaf(z.at[k] - mean, z.at[k] - mean, squares);
    }
    float rstd = 1 / sqrtf(across_warp(squares, Sum()) / (float)x.cols + eps);

    uint32_t row_max = 0;
    EACH_PACK_OF_LANE(x) {
        Pack z = load_pack<ALIGNED>(x, row, col);
        Pack w = load_gain<ALIGNED>(kind, weight, col),
             b = bias.data ? load_pack<ALIGNED>(bias, 0, col) : Pack{};
        EACH_OF_PACK
            z.at[k] = fmaf((z.at[k] - mean) * rstd, w.at[k], b.at[k]);
        if (WITH_AMAX)
            row_max = max(row_max, amax_bits(store_and_keep(out, row, col, z)));
        else
            store_pack<ALIGNED>(out, row, col, z);
    }
    if (WITH_AMAX) row_max = across_warp(row_max, MaxBits());
    if (threadIdx.x % WARP > 0) return;
    if (WITH_AMAX) raise_to(out_amax.of_rows, row, row_max), raise_to(out_amax.of_all, 0, row_max);
    store(stats, row, 0, mean);
    store(stats, row, 1, rstd);
}

void cuda_norm_forward(Stream *s, NormKind kind, Tensor out, Tensor stats, Tensor x, Tensor weight,
                       Tensor bias, float eps, Amax out_amax) {
    bool aligned = is_aligned_bf16(out) && is_aligned_bf16(x) && is_aligned_bf16(weight) &&
                   (!bias.data || is_aligned_bf16(bias));
    bool fuses_amax = aligned && is_wanted(out_amax) && !out_amax.of_cols;
    auto without_amax = aligned ? norm_forward<true, false> : norm_forward<false, false>;
    launch(s, "norm_forward", fuses_amax ? norm_forward<true, true> : without_amax,
           {ceil_div(x.rows, ROWS_IN_BLOCK), ROWS_IN_BLOCK * WARP}, kind, out, stats, x, weight,
           bias, eps, out_amax);
    if (!fuses_amax) cuda_find_amax(s, out_amax, out);
}

/* The sums of du and of du * u over a row. */
typedef Floats<2> RowSums;

DEVICE Pack normalise(Pack x, float mean, float rstd) {
    EACH_OF_PACK
        x.at[k] = (x.at[k] - mean) * rstd;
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
template <bool ALIGNED> struct RowLoads {
    Loaded<ALIGNED> total, d, x;
    float mean, rstd;
};

/* A thread keeps to its columns, so dweight and dbias accumulate in its registers while it writes
 * dx, and x and dout are read once. ALIGNED here also means that one block covers the whole row, so
 * no other columns must be read for the row's sums. That frees registers to load the next row
 * during this row's barriers, when memory would otherwise be idle. */
template <bool ALIGNED>
static __global__ void __launch_bounds__(MOST_BACKWARD_THREADS, 1)
    norm_backward(NormKind kind, Gradient dx, Tensor dweights, Tensor dbiases, Tensor dout,
                  Tensor x, Tensor weight, Tensor stats) {
    Share my = find_share(dweights, x.rows);
    bool inside = my.col < x.cols;
    int64_t at = inside ? my.col : 0; /* a thread past the end reads this, with weights of zero */
    Pack w = load_gain(kind, weight, my.col), dw = {}, db = {};
    float per_column = 1 / (float)x.cols;
    auto start_row = [&](int64_t row) -> RowLoads<ALIGNED> {
        const float *row_stats = (const float *)stats.data + row * stats.stride;
        return {start_load<ALIGNED>(dx.tensor, row, at, dx.accumulate && inside),
                start_load<ALIGNED>(dout, row, at, true), start_load<ALIGNED>(x, row, at, true),
                row_stats[0], row_stats[1]};
    };
    RowLoads<ALIGNED> next = ALIGNED ? start_row(my.first_row) : RowLoads<ALIGNED>{};
#pragma unroll 1
    for (int64_t row = my.first_row; row < my.end_row; row++) {
        RowLoads<ALIGNED> now = ALIGNED ? next : start_row(row);
        if (ALIGNED && row + 1 < my.end_row) next = start_row(row + 1);
        float mean = now.mean, rstd = now.rstd;
        Pack total = widen(now.total), d = widen(now.d), u = normalise(widen(now.x), mean, rstd);
        RowSums sums = row_sums(d, w, u);
#pragma unroll 1
        for (int64_t col = threadIdx.x * PACK; !ALIGNED && col < x.cols; col += blockDim.x * PACK)
            if (col != my.col)
                sums = sums + row_sums(load_pack(dout, row, col), load_gain(kind, weight, col),
                                       normalise(load_pack(x, row, col), mean, rstd));
        sums = across_block(sums, Sum(), (RowSums *)shared_memory());
        float mean_du = kind == LAYER_NORM ? sums.at[0] * per_column : 0;
        float mean_du_u = sums.at[1] * per_column;

        db = db + d;
        EACH_OF_PACK {
            float through = fmaf(-u.at[k], mean_du_u, fmaf(d.at[k], w.at[k], -mean_du));
            total.at[k] = fmaf(rstd, through, total.at[k]);
            dw.at[k] = fmaf(d.at[k], u.at[k], dw.at[k]);
        }
        if (inside) store_pack<ALIGNED>(dx.tensor, row, at, total);
    }
    store_pack(dweights, my.group, my.col, dw);
    store_pack(dbiases, my.group, my.col, db);
}

void cuda_norm_backward(Stream *s, NormKind kind, Gradient dx, Gradient dweight, Gradient dbias,
                        Tensor dout, Tensor x, Tensor weight, Tensor stats) {
    Tensor dweights = group_table(s, x, 0), dbiases = group_table(s, x, 1);
    bool aligned = is_aligned_bf16(dx.tensor) && is_aligned_bf16(dout) && is_aligned_bf16(x) &&
                   x.cols <= MOST_BACKWARD_THREADS * PACK;
    launch(s, "norm_backward", aligned ? norm_backward<true> : norm_backward<false>,
           group_grid(dweights, MOST_BACKWARD_THREADS, WARP * sizeof(RowSums)), kind, dx, dweights,
           dbiases, dout, x, weight, stats);
    add_groups(s, dweight, dweights, dbias, dbiases);
}

/* In the norm of each head, a warp takes one head of one row. */
struct Head {
    int64_t row, number;
};

DEVICE Head find_head(const Tensor &x, int64_t D) {
    int64_t warp = (int64_t)blockIdx.x * ROWS_IN_BLOCK + threadIdx.x / WARP, heads = x.cols / D;
    return {warp / heads, warp % heads};
}

static Grid warp_for_each_head(Tensor x, int64_t D) {
    return {ceil_div(x.rows * (x.cols / D), ROWS_IN_BLOCK), ROWS_IN_BLOCK * WARP};
}

static __global__ void head_norm_forward(NormKind kind, Tensor out, Tensor stats, Tensor x,
                                         Tensor weight, float eps) {
    int64_t D = weight.cols;
    Head my = find_head(x, D);
    if (my.row >= x.rows) return;
    Tensor from = stretch_of(x, my.row, my.number * D, D);
    Tensor to = stretch_of(out, my.row, my.number * D, D);

    float squares = 0;
    EACH_PACK_OF_LANE(from) {
        Pack z = load_pack(from, 0, col);
        EACH_OF_PACK
            squares = fmaf(z.at[k], z.at[k], squares);
    }
    float rstd = 1 / sqrtf(across_warp(squares, Sum()) / (float)D + eps);
    EACH_PACK_OF_LANE(from) {
        Pack u = normalise(load_pack(from, 0, col), 0, rstd);
        store_pack(to, 0, col, u * load_gain(kind, weight, col));
    }
    if (threadIdx.x % WARP > 0) return;
    store(stats, my.row, 2 * my.number, 0);
    store(stats, my.row, 2 * my.number + 1, rstd);
}

void cuda_head_norm_forward(Stream *s, NormKind kind, Tensor out, Tensor stats, Tensor x,
                            Tensor weight, float eps) {
    launch(s, "head_norm_forward", head_norm_forward, warp_for_each_head(x, weight.cols), kind, out,
           stats, x, weight, eps);
}

/* Sums dout * u down each column of a group of rows. A pack may lie across heads. */
static __global__ void __launch_bounds__(MOST_BACKWARD_THREADS, 1)
    head_norm_terms(Tensor dweights, Tensor dout, Tensor x, Tensor stats, int64_t D) {
    Share my = find_share(dweights, x.rows);
    if (my.col >= x.cols) return;
    int32_t rstd_at[PACK];
    EACH_OF_PACK
        rstd_at[k] = (int32_t)(my.col + k < x.cols ? my.col + k : 0) / (int32_t)D * 2 + 1;
    Pack dw = {};
    for (int64_t row = my.first_row; row < my.end_row; row++) {
        const float *row_stats = (const float *)stats.data + row * stats.stride;
        Pack d = load_pack(dout, row, my.col), z = load_pack(x, row, my.col);
        EACH_OF_PACK
            dw.at[k] = fmaf(d.at[k], z.at[k] * row_stats[rstd_at[k]], dw.at[k]);
    }
    store_pack(dweights, my.group, my.col, dw);
}

static __global__ void head_norm_backward(NormKind kind, Tensor dout, Tensor x, Tensor weight,
                                          Tensor stats) {
    int64_t D = weight.cols;
    Head my = find_head(x, D);
    if (my.row >= x.rows) return;
    Tensor head = stretch_of(x, my.row, my.number * D, D);
    Tensor dhead = stretch_of(dout, my.row, my.number * D, D);
    float rstd = load(stats, my.row, 2 * my.number + 1), sum_du_u = 0;
    EACH_PACK_OF_LANE(head) {
        Pack u = normalise(load_pack(head, 0, col), 0, rstd);
        sum_du_u += row_sums(load_pack(dhead, 0, col), load_gain(kind, weight, col), u).at[1];
    }
    float mean_du_u = across_warp(sum_du_u, Sum()) / (float)D;
    EACH_PACK_OF_LANE(head) {
        Pack u = normalise(load_pack(head, 0, col), 0, rstd);
        Pack d = load_pack(dhead, 0, col) * load_gain(kind, weight, col);
        EACH_OF_PACK
            d.at[k] = rstd * fmaf(-u.at[k], mean_du_u, d.at[k]);
        store_pack(dhead, 0, col, d);
    }
}

/* The table of partial sums has a row of all heads for each group. Read as rows of one head, its
 * sum is dweight. */
void cuda_head_norm_backward(Stream *s, NormKind kind, Tensor dout, Gradient dweight, Tensor x,
                             Tensor weight, Tensor stats) {
    int64_t D = weight.cols;
    if (dweight.tensor.data) {
        Tensor table = group_table(s, x, 0);
        launch(s, "head_norm_backward", head_norm_terms,
               group_grid(table, MOST_BACKWARD_THREADS, 0), table, dout, x, stats, D);
        add_groups(s, dweight, tensor_make(table.data, DTYPE_F32, tensor_count(table) / D, D));
    }
    launch(s, "head_norm_backward", head_norm_backward, warp_for_each_head(x, D), kind, dout, x,
           weight, stats);
}
