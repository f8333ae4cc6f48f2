/* Attention, forward and backward. */
#include "kernels/selftest/checks.h"

enum { MOST_PACKED = 6 };

typedef struct {
    int64_t batch, heads, group, queries, keys, size;
    enum { CAUSAL, BIDIRECTIONAL } sight;
    float dropout;
    double spread;                /* of the queries: a large one makes the softmax nearly one-hot */
    int32_t lengths[MOST_PACKED]; /* if given, the sequences are packed, and `queries` is their
                                     padded length */
    int32_t window;
    float scale;
} AttentionCase;

typedef struct {
    TensorPair q, k, v, out, lse, dq, dk, dv, dout;
    TensorPair starts;
} AttentionPairs;

static AttentionPairs make_pairs(Bench *b, AttentionCase t) {
    int64_t Nq = t.batch * t.queries, Nk = t.batch * t.keys, C = t.heads * t.size;
    AttentionPairs x = {0};
    if (t.lengths[0]) {
        int32_t starts[MOST_PACKED + 1] = {0};
        for (int64_t n = 0; n < t.batch; n++) starts[n + 1] = starts[n] + t.lengths[n];
        x.starts = pair_bytes(b, starts, (t.batch + 1) * (int64_t)sizeof *starts);
        Nq = Nk = starts[t.batch];
    }
    x.q = pair_random(b, b->dtype, Nq, C, t.spread);
    x.k = pair_random(b, b->dtype, Nk, C / t.group, 1);
    x.v = pair_random(b, b->dtype, Nk, C / t.group, 1);
    x.dout = pair_random(b, b->dtype, Nq, C, 1);
    x.out = pair_blank(b, b->dtype, Nq, C);
    x.lse = pair_blank(b, DTYPE_F32, Nq, t.heads);
    x.dq = pair_blank(b, b->dtype, Nq, C);
    x.dk = pair_blank(b, b->dtype, Nk, C / t.group);
    x.dv = pair_blank(b, b->dtype, Nk, C / t.group);
    return x;
}

static Attention describe(AttentionCase t, const AttentionPairs *x, int side) {
    Dropout dropout = {t.dropout, 5, (UINT64_C(1) << 32) - 777}; /* the index outgrows 32 bits */
    Mask mask = {t.sight == BIDIRECTIONAL, x->starts.on[side].data, t.lengths[0] ? t.queries : 0,
                 t.window};
    return (Attention){
        x->out.on[side], x->q.on[side], x->k.on[side], x->v.on[side], x->lse.on[side],
        t.batch,         t.heads,       dropout,       mask,          t.scale};
}

/* Whether the GPU's flash kernels take the case. They alone round p and ds, to bf16. */
static bool rounds_weights(const Bench *b, AttentionCase t) {
    return b->on_gpu && b->dtype == DTYPE_BF16 && b->layout != LAYOUT_RAGGED && t.size % 8 == 0 &&
           t.size <= 256;
}

/* Each element of a result is a sum of terms, of which each has p or ds as a factor. These hold the
 * sum of the squares of those terms where the factor is rounded, and else zero. */
typedef struct {
    Tensor out, dq, dk, dv;
} Squares;

static Tensor zeros_like(Bench *b, TensorPair pair) {
    Tensor zeros = pair_blank(b, DTYPE_F32, pair.on[0].rows, pair.on[0].cols).on[0];
    for (int64_t r = 0; r < zeros.rows; r++)
        memset(tensor_at(zeros, r, 0), 0, (size_t)zeros.cols * sizeof(float));
    return zeros;
}

static void add_squares(Tensor squares, int64_t row, double factor, Tensor x, int64_t x_row) {
    float *sums = tensor_at(squares, row, 0);
    for (int64_t d = 0; d < x.cols; d++) sums[d] += (float)pow(factor * element(x, x_row, d), 2);
}

/* The terms are those of kernels/reference/attention.c, whose forward pass has run. */
static void square_terms(const Squares *all, const Attention *op, Tensor all_dout, int64_t index) {
    Attention head = attention_head(op, index);
    Tensor out = attention_slice(all->out, op, index), dq = attention_slice(all->dq, op, index);
    Tensor dk = attention_key_slice(all->dk, op, index);
    Tensor dv = attention_key_slice(all->dv, op, index);
    Tensor dout = attention_slice(all_dout, op, index);
    double temperature = attention_temperature(op);
    for (int64_t i = 0; i < head.q.rows; i++) {
        double expected_dp = dot_rows(dout, i, head.out, i);
        Range keys = mask_keys(attention_mask(op, index), (int32_t)i, 1);
        for (int64_t j = keys.first; j < keys.end; j++) {
            double p = exp(dot_rows(head.q, i, head.k, j) / temperature - element(head.lse, i, 0));
            double keep =
                dropout_factor(head.dropout, (uint64_t)attention_dropout_index(&head, i, j));
            double ds = p * (keep * dot_rows(dout, i, head.v, j) - expected_dp) / temperature;
            add_squares(out, i, keep * p, head.v, j);
            add_squares(dq, i, ds, head.k, j);
            add_squares(dk, j, ds, head.q, i);
            add_squares(dv, j, keep * p, dout, i);
        }
    }
}

/* Rounding moves each term by up to bf16's roundoff u times its size, evenly and independently. So
 * the sum's std is at most u * sqrt(squares / 3), and 4u * sqrt(squares) is seven of those.
 * One term too many or too few is still far beyond that. */
static void expect_sums(Bench *b, const char *name, TensorPair pair, double error, Tensor squares) {
    Tensor result = pair_result(b, name, pair);
    for (int64_t r = 0; r < result.rows; r++) {
        for (int64_t c = 0; c < result.cols; c++) {
            double rounding = 4 * DTYPES[DTYPE_BF16].roundoff * sqrt(element(squares, r, c));
            expect_element(b, name, pair, result, r, c, error + rounding);
        }
    }
}

static void start_case(Bench *b, AttentionCase t) {
    KernelLimits limits = {.tokens = t.batch * t.queries,
                           .width = t.heads * t.size,
                           .seq_len = size_max(t.queries, t.keys),
                           .head_size = t.size,
                           .heads = t.heads};
    bench_case(b, limits, "%ld queries, %ld keys of %ld%s%s%s", (long)t.queries, (long)t.keys,
               (long)t.size, t.lengths[0] ? ", packed" : "", t.window ? ", in a window" : "",
               t.scale != 0 ? ", scaled" : "");
}

static void try_attention(Bench *b, AttentionCase t) {
    start_case(b, t);
    AttentionPairs x = make_pairs(b, t);
    Squares squares = {zeros_like(b, x.out), zeros_like(b, x.dq), zeros_like(b, x.dk),
                       zeros_like(b, x.dv)};
    Attention ops[MOST_SIDES], reference = describe(t, &x, 0);
    for (int side = 0; side < b->sides; side++) ops[side] = describe(t, &x, side);
    EACH_SIDE(b) s->run->attention_forward(s, &ops[i]);
    if (rounds_weights(b, t))
        for (int64_t index = 0; index < t.batch * t.heads; index++)
            square_terms(&squares, &reference, x.dout.on[0], index);

    /* A score's error is the relative error of its weight; then comes a sum over the keys. */
    double temperature = attention_temperature(&reference);
    double error =
        (sum_error(t.size, t.spread) / temperature + sum_error(t.keys, 1)) / (1 - t.dropout);
    expect_close(b, "lse", x.lse, error);
    expect_sums(b, "out", x.out, error, squares.out);

    pair_align(x.out);
    pair_align(x.lse);
    EACH_SIDE(b) {
        AttentionGradients grads = {x.dq.on[i], x.dk.on[i], x.dv.on[i], x.dout.on[i]};
        s->run->attention_backward(s, &grads, &ops[i]);
    }
    /* A key's weights over one head's queries add up to about log(queries) at most, or to their
     * equal share if all see it. ds is about p in size. */
    double share = t.sight == CAUSAL ? log((double)t.queries) : (double)t.queries / (double)t.keys;
    double column = (double)t.group * (1 + share);
    expect_sums(b, "dq", x.dq, error, squares.dq);
    expect_sums(b, "dk", x.dk, error * column * t.spread, squares.dk);
    expect_sums(b, "dv", x.dv, error * column, squares.dv);
}

/* Tiles have 64 rows on the CPU and in the GPU's plain kernels. In its flash kernels, which are
 * compiled for heads of 32, 64, 128 and 256, a warp has 16 or 32, a tile 16 to 64, and a block 64
 * or 128. */
static const AttentionCase CASES[] = {
    /* batch, heads, group, queries, keys, size, sight, dropout, spread, lengths, window, scale */

    /* Heads that the tensor cores do not take. */
    {1, 1, 1, 1, 1, 1, CAUSAL, 0, 1},
    {2, 3, 1, 7, 7, 5, CAUSAL, 0, 1},
    {2, 2, 2, 150, 150, 17, CAUSAL, 0.25f, 1},
    {2, 1, 1, 70, 100, 12, CAUSAL, 0.1f, 1},
    {1, 2, 2, 9, 65, 132, BIDIRECTIONAL, 0, 1},

    /* Lengths at the ends of tiles, and to either side. */
    {1, 2, 1, 64, 64, 32, CAUSAL, 0, 1},
    {1, 1, 1, 128, 128, 64, CAUSAL, 0, 1},
    {1, 1, 1, 129, 129, 64, CAUSAL, 0.2f, 1},
    {1, 1, 1, 257, 257, 8, CAUSAL, 0, 1},
    {1, 1, 1, 65, 65, 80, CAUSAL, 0, 1},
    {2, 1, 1, 31, 31, 128, CAUSAL, 0, 1},
    {1, 1, 1, 127, 127, 24, BIDIRECTIONAL, 0, 1},
    {1, 1, 1, 63, 63, 40, BIDIRECTIONAL, 0, 1},

    /* Keys from a KV cache. In the last four, the diagonal just clips the corner of a tile. */
    {1, 3, 1, 1, 130, 16, CAUSAL, 0, 1},
    {1, 1, 1, 17, 129, 128, CAUSAL, 0.1f, 1},
    {1, 1, 1, 35, 65, 64, CAUSAL, 0, 1},
    {1, 1, 1, 34, 96, 32, CAUSAL, 0, 1},
    {1, 1, 1, 18, 32, 72, CAUSAL, 0, 1},
    {1, 1, 1, 33, 66, 8, CAUSAL, 0, 1},

    /* GQA; the last case has more heads than the GPU takes in one wave. */
    {2, 4, 2, 33, 33, 64, CAUSAL, 0.3f, 1},
    {1, 2, 2, 33, 16, 128, BIDIRECTIONAL, 0.1f, 1},
    {1, 6, 3, 15, 140, 8, CAUSAL, 0, 1},
    {11, 6, 6, 2, 2, 72, BIDIRECTIONAL, 0, 1},

    /* Packed sequences, which start in the middle of the batch's tiles. Some have one token,
     * and some leave whole blocks of the grid without work. */
    {6, 4, 2, 144, 144, 16, CAUSAL, 0.2f, 1, {1, 37, 1, 1, 130, 5}},
    {3, 3, 3, 80, 80, 12, CAUSAL, 0.1f, 1, {65, 1, 30}},
    {3, 2, 2, 70, 70, 128, CAUSAL, 0, 1, {3, 70, 1}},
    {2, 1, 1, 48, 48, 64, BIDIRECTIONAL, 0, 1, {33, 9}},
    {1, 1, 1, 160, 160, 8, CAUSAL, 0.1f, 1, {67}},

    /* Heads of up to 256. In the second, dk and dv's second slab of columns is nearly empty. */
    {1, 2, 2, 67, 67, 256, CAUSAL, 0.1f, 1},
    {2, 1, 1, 9, 17, 136, BIDIRECTIONAL, 0, 1},
    {2, 1, 1, 50, 50, 256, CAUSAL, 0, 1, {17, 50}, .window = 12, .scale = 0.05f},

    /* Windows of one key, shorter than a tile, as long, a little longer, and longer than the
     * sequence. Later queries of a tile see nothing in the first tile of keys. */
    {1, 1, 1, 70, 70, 8, CAUSAL, 0, 1, .window = 1},
    {1, 2, 2, 165, 165, 16, CAUSAL, 0.2f, 1, .window = 5},
    {1, 1, 1, 200, 200, 8, CAUSAL, 0, 1, .window = 64},
    {1, 1, 1, 131, 131, 40, CAUSAL, 0, 1, .window = 34},
    {1, 1, 1, 210, 210, 5, CAUSAL, 0.1f, 1, .window = 66},
    {1, 1, 1, 100, 100, 72, CAUSAL, 0, 1, .window = 31},
    {1, 1, 1, 20, 20, 8, CAUSAL, 0, 1, .window = INT32_MAX},
    {4, 2, 2, 150, 150, 8, CAUSAL, 0.1f, 1, {3, 140, 20, 21}, .window = 20},

    /* A window in a KV cache. No query sees the first keys, whose gradient is zero. */
    {1, 2, 1, 1, 200, 16, CAUSAL, 0, 1, .window = 9},
    {2, 2, 2, 40, 230, 8, CAUSAL, 0.1f, 1, .window = 50},
    {1, 1, 1, 2, 90, 144, CAUSAL, 0, 1, .window = 17},

    /* Another scale than 1 / sqrt(size). */
    {2, 2, 1, 33, 33, 32, CAUSAL, 0, 1, .scale = 0.3f},
    {1, 2, 2, 20, 30, 7, BIDIRECTIONAL, 0.1f, 1, .scale = 0.01f},

    /* Scores far apart. In the last, some are all so low that exp(-lse) overflows. */
    {1, 2, 1, 131, 131, 8, CAUSAL, 0, 100},
    {1, 1, 1, 140, 140, 8, CAUSAL, 0, 100, .window = 3},
    {1, 1, 1, 20, 70, 64, CAUSAL, 0.1f, 100},
    {1, 24, 1, 3, 2, 32, BIDIRECTIONAL, 0, 1000},
};

void check_attention(Bench *b) {
    for (int64_t i = 0; i < COUNT(CASES); i++) try_attention(b, CASES[i]);
}
