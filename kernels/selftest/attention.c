/* Attention, forward and backward. */
#include "kernels/selftest/checks.h"

typedef struct {
    int64_t batch, heads, queries, keys, size;
    float dropout;
    double spread; /* of the queries: a large one makes the softmax nearly one-hot */
} AttentionCase;

static void try_attention(Bench *b, AttentionCase t) {
    int64_t C = t.heads * t.size, Nq = t.batch * t.queries, Nk = t.batch * t.keys;
    KernelLimits limits = {
        .tokens = Nq, .width = C, .seq_len = t.keys, .head_size = t.size, .heads = t.heads};
    bench_case(b, limits, "%ld queries, %ld keys of %ld", (long)t.queries, (long)t.keys,
               (long)t.size);
    Twin q = twin_random(b, b->dtype, Nq, C, t.spread), k = twin_random(b, b->dtype, Nk, C, 1);
    Twin v = twin_random(b, b->dtype, Nk, C, 1), dout = twin_random(b, b->dtype, Nq, C, 1);
    Twin out = twin_blank(b, b->dtype, Nq, C), lse = twin_blank(b, DTYPE_F32, Nq, t.heads);
    Twin dq = twin_blank(b, b->dtype, Nq, C), dk = twin_blank(b, b->dtype, Nk, C);
    Twin dv = twin_blank(b, b->dtype, Nk, C);
    Attention ops[MOST_SIDES];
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

void check_attention(Bench *b) {
    static const AttentionCase cases[] = {
        {1, 1, 1, 1, 1, 0, 1},    {2, 3, 7, 7, 5, 0, 1},          {1, 2, 64, 64, 32, 0, 1},
        {1, 1, 65, 65, 80, 0, 1}, {2, 2, 150, 150, 17, 0.25f, 1}, {1, 2, 131, 131, 8, 0, 100},
        {1, 3, 1, 130, 16, 0, 1}, {2, 1, 70, 100, 12, 0.1f, 1},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) try_attention(b, cases[i]);
}
