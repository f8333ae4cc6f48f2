/* Causal attention at a real model's size. The reference would take hours, so some rows of each
 * result are worked out here, by the formulas of kernels/reference/attention.c. */
#include "kernels/selftest/checks.h"

enum { SAMPLES = 24, LARGEST_HEAD = 128, SPREAD = 4 /* of the queries */ };

/* One row of a result: a sum of factor * x, where the factor is p or ds. */
typedef struct {
    double sums[LARGEST_HEAD], squares[LARGEST_HEAD]; /* of the terms, and of their bounds */
    int64_t terms;
} RowSum;

static void add_term(RowSum *row, double factor, double bound, Tensor x, int64_t x_row) {
    for (int64_t d = 0; d < x.cols; d++) {
        double value = element(x, x_row, d);
        row->sums[d] += factor * value;
        row->squares[d] += bound * bound * value * value;
    }
    row->terms++;
}

/* The terms have random signs, so their errors add up as a random walk, and the running sum stays
 * within 6 sqrt(squares). A factor has the error of its score, and of the softmax's total. Tensor
 * cores round it to bf16, and cut the running sum by half a roundoff a term: attention.c and
 * matmul.c derive both. */
static void expect_row(Bench *b, const char *name, Tensor result, int64_t at, const RowSum *row,
                       const ModelSize *size) {
    double relative = 6 * (sum_error(size->head_size, SPREAD) + mean_error(size->length, 1) +
                           (double)row->terms / 2 * ROUNDOFF);
    if (b->on_gpu && b->dtype == DTYPE_BF16) relative += 4 * DTYPES[DTYPE_BF16].roundoff;
    for (int64_t d = 0; d < result.cols; d++) {
        double got = element(result, at, d), wanted = row->sums[d];
        double allowed = relative * sqrt(row->squares[d]) + fabs(got) * DTYPES[b->dtype].roundoff;
        if (!(fabs(got - wanted) <= allowed) || !isfinite(got))
            bench_fail(b, "%s of token %ld is %.9g at %ld, not %.9g within %.3g", name, (long)at,
                       got, (long)d, wanted, allowed);
    }
}

static double score(const Attention *head, int64_t i, int64_t j) {
    return dot_rows(head->q, i, head->k, j) / sqrt((double)head->q.cols);
}

static void expect_forward(Bench *b, const Attention *head, int64_t i, const ModelSize *size) {
    double total = 0;
    for (int64_t j = 0; j <= i; j++) total += exp(score(head, i, j));
    double lse = log(total), got = element(head->lse, i, 0);
    if (!(fabs(got - lse) <= sum_error(size->head_size, SPREAD) + mean_error(size->length, 1)))
        bench_fail(b, "lse of token %ld is %.9g, not %.9g", (long)i, got, lse);
    RowSum out = {0};
    for (int64_t j = 0; j <= i; j++) {
        double p = exp(score(head, i, j) - lse);
        add_term(&out, p, p, head->v, j);
    }
    expect_row(b, "out", head->out, i, &out, size);
}

/* From the device's own out and lse, as its backward pass had them. ds holds a difference, whose
 * error does not shrink with it. */
typedef struct {
    double p, ds, ds_bound;
} Pair;

static Pair pair_of(const Attention *head, Tensor dout, int64_t i, int64_t j) {
    double p = exp(score(head, i, j) - element(head->lse, i, 0)), root = sqrt((double)dout.cols);
    double dp = dot_rows(dout, i, head->v, j) - dot_rows(dout, i, head->out, i);
    return (Pair){p, p * dp / root, p * (fabs(dp) + 1) / root};
}

/* Token `at` of head number `index`, as a query and as a key. */
static void expect_backward(Bench *b, const Attention *op, const AttentionGradients *all,
                            int64_t index, int64_t at, const ModelSize *size) {
    RowSum dq = {0}, dk = {0}, dv = {0};
    Attention head = attention_head(op, index);
    AttentionGradients grads = attention_head_gradients(all, op, index);
    for (int64_t j = 0; j <= at; j++) {
        Pair pair = pair_of(&head, grads.dout, at, j);
        add_term(&dq, pair.ds, pair.ds_bound, head.k, j);
    }
    for (int64_t member = 0; member < size->group; member++) {
        int64_t sibling = index - index % size->group + member;
        Attention other = attention_head(op, sibling);
        Tensor dout = attention_slice(all->dout, op, sibling);
        for (int64_t i = at; i < size->length; i++) {
            Pair pair = pair_of(&other, dout, i, at);
            add_term(&dk, pair.ds, pair.ds_bound, other.q, i);
            add_term(&dv, pair.p, pair.p, dout, i);
        }
    }
    expect_row(b, "dq", grads.dq, at, &dq, size);
    expect_row(b, "dk", grads.dk, at, &dk, size);
    expect_row(b, "dv", grads.dv, at, &dv, size);
}

void check_attention_at_full_size(Bench *b) {
    const ModelSize *size = bench_model_size(b);
    if (!size) return;
    int64_t N = size->tokens, C = size->width, T = size->length, heads = C / size->head_size;
    KernelLimits limits = {N, C, .seq_len = T, .head_size = size->head_size, .heads = heads};
    bench_case(b, limits, "%ld x %ld tokens, %ld heads", (long)(N / T), (long)T, (long)heads);
    DType dtype = b->dtype;
    TensorPair q = pair_random(b, dtype, N, C, SPREAD),
               k = pair_random(b, dtype, N, C / size->group, 1);
    TensorPair v = pair_random(b, dtype, N, C / size->group, 1),
               dout = pair_random(b, dtype, N, C, 1);
    TensorPair out = pair_blank(b, dtype, N, C), lse = pair_blank(b, DTYPE_F32, N, heads);
    TensorPair dq = pair_blank(b, dtype, N, C), dk = pair_blank(b, dtype, N, C / size->group);
    TensorPair dv = pair_blank(b, dtype, N, C / size->group);
    EACH_SIDE(b) {
        if (i == 0) continue;
        Attention op = {out.on[i], q.on[i], k.on[i], v.on[i], lse.on[i], N / T, heads};
        s->run->attention_forward(s, &op);
        s->run->attention_backward(
            s, &(AttentionGradients){dq.on[i], dk.on[i], dv.on[i], dout.on[i]}, &op);
    }
    Attention op = {pair_result(b, "out", out), q.on[0], k.on[0], v.on[0],
                    pair_result(b, "lse", lse), N / T,   heads};
    AttentionGradients grads = {pair_result(b, "dq", dq), pair_result(b, "dk", dk),
                                pair_result(b, "dv", dv), dout.on[0]};
    /* From the last token of the last head to the first of the first. */
    for (int64_t left = SAMPLES - 1; left >= 0; left--) {
        int64_t index = left * (N / T * heads - 1) / (SAMPLES - 1);
        int64_t at = left * (T - 1) / (SAMPLES - 1);
        Attention head = attention_head(&op, index);
        expect_forward(b, &head, at, size);
        expect_backward(b, &op, &grads, index, at, size);
    }
}
