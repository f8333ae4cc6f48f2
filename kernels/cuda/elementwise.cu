/* The operations in which each element stands alone. A thread takes one pack of one row. */
#include "kernels/cuda/rows.cuh"

enum { THREADS = 256 };

struct Spot {
    int64_t row, col;
};

/* False for a thread past the end. */
DEVICE bool find_spot(Spot *at, const Tensor &t) {
    uint64_t pack = (uint64_t)blockIdx.x * THREADS + threadIdx.x;
    uint64_t packs_in_row = (uint64_t)(t.cols + PACK - 1) / PACK;
    *at = {(int64_t)(pack / packs_in_row), (int64_t)(pack % packs_in_row) * PACK};
    return at->row < t.rows;
}

static Grid covering(Tensor t) {
    return {size_max(1, ceil_div(t.rows * ceil_div(t.cols, PACK), THREADS)), THREADS};
}

static __global__ void convert(Tensor out, Tensor x) {
    Spot at;
    if (find_spot(&at, x)) store_pack(out, at.row, at.col, load_pack(x, at.row, at.col));
}

void cuda_convert(Stream *s, Tensor out, Tensor x) {
    launch(s, "convert", convert, covering(x), out, x);
}

static __global__ void fill_normal(Tensor out, float mean, float deviation, RandomKey key,
                                   int64_t first) {
    Spot at;
    if (!find_spot(&at, out)) return;
    Pack x;
    EACH_OF_PACK
        x.at[k] = mean + deviation * random_normal(key, (uint64_t)(first + at.col + k));
    store_pack(out, 0, at.col, x);
}

void cuda_fill_normal(Stream *s, Tensor out, float mean, float deviation, RandomKey key,
                      int64_t first) {
    out = tensor_flat(out);
    launch(s, "fill_normal", fill_normal, covering(out), out, mean, deviation, key, first);
}

static __global__ void embedding_forward(Tensor out, Tensor table, Tensor ids, Tensor addend) {
    Spot at;
    if (find_spot(&at, out))
        store_sum(out, at.row, at.col, load_pack(table, load_id(ids, at.row), at.col), addend);
}

void cuda_embedding_forward(Stream *s, Tensor out, Tensor table, Tensor ids, Tensor addend) {
    launch(s, "embedding_forward", embedding_forward, covering(out), out, table, ids, addend);
}

/* (1 + tanh(u)) / 2 = 1 / (1 + e^(-2u)), which takes one exponential. */
DEVICE float gelu_gate(float x) {
    const float scale = -2 * (float)GELU_SCALE * LOG2_E;
    return 1 / (1 + fast_exp2(x * fmaf(x * x, scale * (float)GELU_CUBIC, scale)));
}

static __global__ void gelu_forward(Tensor out, Tensor x) {
    Spot at;
    if (!find_spot(&at, x)) return;
    Pack z = load_pack(x, at.row, at.col);
    EACH_OF_PACK
        z.at[k] *= gelu_gate(z.at[k]);
    store_pack(out, at.row, at.col, z);
}

void cuda_gelu_forward(Stream *s, Tensor out, Tensor x) {
    launch(s, "gelu_forward", gelu_forward, covering(x), out, x);
}

/* The gate's own slope is gate * (1 - gate) * 2u'. */
DEVICE float gelu_slope(float x) {
    float gate = gelu_gate(x);
    float twice_du = fmaf(x * x, (float)(6 * GELU_SCALE * GELU_CUBIC), (float)(2 * GELU_SCALE));
    return fmaf(gate * (1 - gate) * x, twice_du, gate);
}

static __global__ void gelu_backward(Tensor dx, Tensor dout, Tensor x) {
    Spot at;
    if (!find_spot(&at, x)) return;
    Pack z = load_pack(x, at.row, at.col), d = load_pack(dout, at.row, at.col);
    EACH_OF_PACK
        d.at[k] *= gelu_slope(z.at[k]);
    store_pack(dx, at.row, at.col, d);
}

void cuda_gelu_backward(Stream *s, Tensor dx, Tensor dout, Tensor x) {
    launch(s, "gelu_backward", gelu_backward, covering(x), dx, dout, x);
}

static __global__ void dropout(Tensor out, Tensor x, Tensor addend, Dropout drop) {
    Spot at;
    if (!find_spot(&at, x)) return;
    Pack z = load_pack(x, at.row, at.col);
    EACH_OF_PACK
        z.at[k] *= dropout_factor(drop, (uint64_t)(at.row * x.cols + at.col + k));
    store_sum(out, at.row, at.col, z, addend);
}

void cuda_dropout(Stream *s, Tensor out, Tensor x, Tensor addend, Dropout drop) {
    launch(s, "dropout", dropout, covering(x), out, x, addend, drop);
}
