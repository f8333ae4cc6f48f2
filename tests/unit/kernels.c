/* Each fast kernel against its reference, at sizes on both sides of every vector, tile and block.
 */
#include "tests/support/twins.h"

static const struct {
    int64_t rows, cols;
} SHAPES[] = {{1, 1}, {3, 15}, {2, 16}, {33, 17}, {70, 64}, {5, 131}, {2100, 7}};

/* Runs the next statement for each shape, of `N` rows and `C` columns. */
#define EACH_SHAPE(b)                                                                              \
    for (int64_t shape = 0, N, C;                                                                  \
         shape < COUNT(SHAPES) && start_shape(b, N = SHAPES[shape].rows, C = SHAPES[shape].cols);  \
         shape++)

enum { TABLE_ROWS = 21 };

static bool start_shape(Bench *b, int64_t N, int64_t C) {
    bench_case(b, (KernelLimits){N, C, TABLE_ROWS}, "%ld x %ld", (long)N, (long)C);
    return true;
}

static void check_matmul(Bench *b, int64_t M, int64_t N, int64_t K, int variant, DType out_type) {
    bool transpose_a = variant & 1, transpose_b = variant & 2, has_bias = variant & 4;
    int addend = variant / 8; /* none, another tensor, or the output itself */
    Twin x = twin_random(b, b->dtype, transpose_a ? K : M, transpose_a ? M : K, 1);
    Twin w = twin_random(b, b->dtype, transpose_b ? N : K, transpose_b ? K : N, 1);
    Twin bias = twin_random(b, b->dtype, 1, N, 1), extra = twin_random(b, out_type, M, N, 1);
    Twin out = addend == 2 ? extra : twin_blank(b, out_type, M, N);
    EACH_SIDE(b)
        s->run->matmul(s, &(Matmul){out.on[i], x.on[i], w.on[i], transpose_a, transpose_b,
                                    has_bias ? bias.on[i] : NO_TENSOR,
                                    addend ? extra.on[i] : NO_TENSOR});
    expect_close(b, "out", out, sum_error(K, 1));
}

static void matmul(Bench *b) {
    static const int64_t small[][3] = {
        {1, 1, 1}, {7, 17, 5}, {12, 64, 16}, {11, 112, 33}, {50, 96, 2}};
    static const int64_t large[][3] = {{9, 35, 801}, {4, 592, 390}, {1130, 19, 3}, {100, 280, 18}};
    for (int64_t i = 0; i < COUNT(small) + COUNT(large); i++) {
        const int64_t *size = i < COUNT(small) ? small[i] : large[i - COUNT(small)];
        bench_case(b, (KernelLimits){0}, "%ld x %ld x %ld", (long)size[0], (long)size[1],
                   (long)size[2]);
        for (int variant = 0; variant < 24; variant += i < COUNT(small) ? 1 : 7)
            for (DType out = DTYPE_F32; out <= DTYPE_BF16; out++)
                check_matmul(b, size[0], size[1], size[2], variant, out);
    }
}

static void convert(Bench *b) {
    EACH_SHAPE(b) {
        for (DType to = DTYPE_F32; to <= DTYPE_BF16; to++) {
            Twin x = twin_random(b, b->dtype, N, C, 100), out = twin_blank(b, to, N, C);
            EACH_SIDE(b) s->run->convert(s, out.on[i], x.on[i]);
            expect_close(b, "out", out, 0);
            for (int64_t n = 0; n < N; n++)
                assert_memory_equal(tensor_at(out.on[0], n, 0), tensor_at(out.on[1], n, 0),
                                    (size_t)(C * DTYPES[to].size));
        }
    }
}

static void fill_and_sum(Bench *b) {
    static const int64_t counts[] = {1, 17, 1025, 300001};
    for (int64_t k = 0; k < COUNT(counts); k++) {
        bench_case(b, (KernelLimits){0}, "%ld elements", (long)counts[k]);
        Twin x = twin_blank(b, b->dtype, 1, counts[k]);
        EACH_SIDE(b) s->run->fill_normal(s, x.on[i], 1, 0.125f, 7, 1000);
        expect_close(b, "filled", x, 0);
        for (SumOf what = SUM_VALUES; what <= SUM_SQUARES; what++) {
            double totals[SIDES] = {5, 5, 5, 5};
            EACH_SIDE(b) s->run->add_sum(s, &totals[i], x.on[i], what);
            /* All terms are positive, and each meets at most 16 + 2 + 4 roundings in fp32. */
            expect(fabs(totals[1] / totals[0] - 1) <= 22 * 0x1p-24,
                   "%s: the sum is %.17g, not %.17g", b->label, totals[1], totals[0]);
            expect(totals[1] == totals[2] && totals[1] == totals[3], "%s: threads change the sum",
                   b->label);
        }
    }
}

/* A gradient in either dtype that is overwritten or added to. */
enum { GRADIENT_VARIANTS = 4 };

static Twin gradient_twin(Bench *b, int variant, int64_t rows, int64_t cols) {
    DType dtype = variant / 2 ? DTYPE_BF16 : DTYPE_F32;
    return variant % 2 ? twin_random(b, dtype, rows, cols, 1) : twin_blank(b, dtype, rows, cols);
}

static void sum_rows(Bench *b) {
    EACH_SHAPE(b) {
        for (int v = 0; v < GRADIENT_VARIANTS; v++) {
            Twin x = twin_random(b, b->dtype, N, C, 1), out = gradient_twin(b, v, 1, C);
            EACH_SIDE(b) s->run->sum_rows(s, (Gradient){out.on[i], v % 2}, x.on[i]);
            expect_close(b, "sum", out, sum_error(N, 1));
        }
    }
}

static void embedding(Bench *b) {
    EACH_SHAPE(b) {
        Twin ids = twin_ids(b, N, TABLE_ROWS), table = twin_random(b, b->dtype, TABLE_ROWS, C, 1);
        Twin out = twin_blank(b, b->dtype, N, C), dout = twin_random(b, b->dtype, N, C, 1);
        for (int adds = 0; adds < 2; adds++) {
            EACH_SIDE(b)
                s->run->embedding_forward(s, out.on[i], table.on[i], ids.on[i],
                                          adds ? out.on[i] : NO_TENSOR);
            expect_close(b, "out", out, 0);
        }
        for (int v = 0; v < GRADIENT_VARIANTS; v++) {
            Twin dtable = gradient_twin(b, v, TABLE_ROWS, C);
            EACH_SIDE(b)
                s->run->embedding_backward(s, (Gradient){dtable.on[i], v % 2}, dout.on[i],
                                           ids.on[i]);
            expect_close(b, "dtable", dtable, sum_error(N, 1));
        }
    }
}

static void layernorm(Bench *b) {
    const float eps = 0.25f; /* so r is at most 2, and a normalised value at most 4 */
    EACH_SHAPE(b) {
        Twin x = twin_random(b, b->dtype, N, C, 1), dout = twin_random(b, b->dtype, N, C, 1);
        Twin weight = twin_random(b, b->dtype, 1, C, 1), bias = twin_random(b, b->dtype, 1, C, 1);
        Twin out = twin_blank(b, b->dtype, N, C), stats = twin_blank(b, DTYPE_F32, N, 2);
        EACH_SIDE(b)
            s->run->layernorm_forward(s, out.on[i], stats.on[i], x.on[i], weight.on[i], bias.on[i],
                                      eps);
        expect_close(b, "stats", stats, sum_error(C, 1));
        expect_close(b, "out", out, sum_error(C, 4));
        twin_align(stats);
        for (int v = 0; v < GRADIENT_VARIANTS; v++) {
            Twin dx = v % 2 ? twin_random(b, b->dtype, N, C, 1) : twin_blank(b, b->dtype, N, C);
            Twin dweight = gradient_twin(b, v, 1, C), dbias = gradient_twin(b, v, 1, C);
            EACH_SIDE(b)
                s->run->layernorm_backward(s, dx.on[i], v % 2, (Gradient){dweight.on[i], v % 2},
                                           (Gradient){dbias.on[i], v % 2}, dout.on[i], x.on[i],
                                           weight.on[i], stats.on[i]);
            expect_close(b, "dx", dx, sum_error(C, 4));
            expect_close(b, "dweight", dweight, sum_error(N, 4));
            expect_close(b, "dbias", dbias, sum_error(N, 1));
        }
    }
}

static void gelu(Bench *b) {
    EACH_SHAPE(b) {
        /* The gate is within about 4 roundoffs. Forward multiplies it by x; backward multiplies the
         * error of 1 - gate by x * 2u', which is under 50 wherever the gate has not reached 1. */
        const double spread = 12, gate_error = 4 * 0x1p-24;
        Twin x = twin_random(b, b->dtype, N, C, spread), out = twin_blank(b, b->dtype, N, C);
        Twin grad = twin_random(b, b->dtype, N, C, 1);
        EACH_SIDE(b) s->run->gelu_forward(s, out.on[i], x.on[i]);
        EACH_SIDE(b) s->run->gelu_backward(s, grad.on[i], grad.on[i], x.on[i]);
        expect_close(b, "out", out, spread * gate_error);
        expect_close(b, "dx", grad, 50 * gate_error);
    }
}

static void dropout(Bench *b) {
    EACH_SHAPE(b) {
        for (int adds = 0; adds < 2; adds++) {
            Twin x = twin_random(b, b->dtype, N, C, 1), addend = twin_random(b, b->dtype, N, C, 1);
            Dropout drop = {0.3f, 11, (UINT64_C(1) << 32) - 9}; /* the index outgrows 32 bits */
            EACH_SIDE(b)
                s->run->dropout(s, x.on[i], x.on[i], adds ? addend.on[i] : NO_TENSOR, drop);
            expect_close(b, "out", x, 2 * 0x1p-24); /* the product's rounding */
        }
    }
}

static void cross_entropy(Bench *b) {
    EACH_SHAPE(b) {
        int64_t V = C;
        for (int variant = 0; variant < 4; variant++) {
            float scale = variant % 2 ? 0.5f : 0;
            double spread = variant / 2 ? 200 : 3; /* e^200 overflows fp32 */
            Twin logits = twin_random(b, b->dtype, N, V, spread), targets = twin_ids(b, N, V);
            Twin losses = twin_blank(b, DTYPE_F32, N, 1);
            for (int64_t n = 1; n < N; n += 3) ((int32_t *)targets.on[0].data)[n] = UNSCORED;
            EACH_SIDE(b) s->run->cross_entropy(s, losses.on[i], logits.on[i], targets.on[i], scale);
            /* The total is a sum of V terms; a loss also rounds a difference of two logits. */
            expect_close(b, "losses", losses, sum_error(V, 1) + 2 * spread * 0x1p-24);
            expect_close(b, "dlogits", logits, scale * sum_error(V, 1));
        }
    }
}

typedef struct {
    int64_t batch, heads, queries, keys, size;
    float dropout;
    double spread; /* of the queries: a large one makes the softmax nearly one-hot */
} AttentionCase;

static void check_attention(Bench *b, AttentionCase t) {
    int64_t C = t.heads * t.size, Nq = t.batch * t.queries, Nk = t.batch * t.keys;
    bench_case(b, (KernelLimits){.seq_len = t.keys, .head_size = t.size},
               "%ld queries, %ld keys of %ld", (long)t.queries, (long)t.keys, (long)t.size);
    Twin q = twin_random(b, b->dtype, Nq, C, t.spread), k = twin_random(b, b->dtype, Nk, C, 1);
    Twin v = twin_random(b, b->dtype, Nk, C, 1), dout = twin_random(b, b->dtype, Nq, C, 1);
    Twin out = twin_blank(b, b->dtype, Nq, C), lse = twin_blank(b, DTYPE_F32, Nq, t.heads);
    Twin dq = twin_blank(b, b->dtype, Nq, C), dk = twin_blank(b, b->dtype, Nk, C);
    Twin dv = twin_blank(b, b->dtype, Nk, C);
    Attention ops[SIDES];
    EACH_SIDE(b) {
        ops[i] = (Attention){out.on[i], q.on[i], k.on[i], v.on[i],
                             lse.on[i], t.batch, t.heads, {t.dropout, 5, 77}};
        s->run->attention_forward(s, &ops[i]);
    }
    /* A score's error is the relative error of its weight; then comes a sum over the keys. */
    double root = sqrt((double)t.size);
    double error = (sum_error(t.size, t.spread) / root + sum_error(t.keys, 1)) / (1 - t.dropout);
    expect_close(b, "lse", lse, error);
    expect_close(b, "out", out, error);

    twin_align(out);
    twin_align(lse);
    EACH_SIDE(b)
        s->run->attention_backward(
            s, &(AttentionGradients){dq.on[i], dk.on[i], dv.on[i], dout.on[i]}, &ops[i]);
    /* A key's weights over all queries add up to about log(queries). ds is about p in size. */
    double column = 1 + log((double)t.queries);
    expect_close(b, "dq", dq, error);
    expect_close(b, "dk", dk, error * column * t.spread);
    expect_close(b, "dv", dv, error * column);
}

static void attention(Bench *b) {
    static const AttentionCase cases[] = {
        {1, 1, 1, 1, 1, 0, 1},    {2, 3, 7, 7, 5, 0, 1},          {1, 2, 64, 64, 32, 0, 1},
        {1, 1, 65, 65, 80, 0, 1}, {2, 2, 150, 150, 17, 0.25f, 1}, {1, 2, 131, 131, 8, 0, 100},
        {1, 3, 1, 130, 16, 0, 1}, {2, 1, 70, 100, 12, 0.1f, 1},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) check_attention(b, cases[i]);
}

static void run(void **state) {
    on_every_bench(*(void (**)(Bench *)) * state);
}

#define KERNEL_TEST(name)                                                                          \
    {                                                                                              \
#name, run, NULL, NULL, &(void (*)(Bench *)) {                                             \
            name                                                                                   \
        }                                                                                          \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(matmul),    KERNEL_TEST(convert),   KERNEL_TEST(fill_and_sum),
        KERNEL_TEST(sum_rows),  KERNEL_TEST(embedding), KERNEL_TEST(layernorm),
        KERNEL_TEST(gelu),      KERNEL_TEST(dropout),   KERNEL_TEST(cross_entropy),
        KERNEL_TEST(attention),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
