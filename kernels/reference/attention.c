/* The reference for attention. Each head of each sequence is a problem of its own, in which q, k, v
 * and out have a row of D elements for each token. For query i:
 *
 *     1. scores:   s[j] = q[i] . k[j] / sqrt(D)     for the keys j <= i, under the causal mask
 *     2. softmax:  p[j] = exp(s[j] - lse)           where lse = log sum exp(s)
 *     3. output:   out[i] = sum of keep[j] * p[j] * v[j]
 *
 * `keep` is dropout's factor, which is 1 without dropout. As in FlashAttention, only lse is saved,
 * and the backward pass recomputes p from it, so no T x T matrix is ever stored. Some models take
 * only the keys in a sliding window, or put another temperature in the place of sqrt(D). */
#include "kernels/reference/reference.h"

static double score(const Attention *head, int64_t i, int64_t j) {
    return dot_rows(head->q, i, head->k, j) / attention_temperature(head);
}

static double keep(const Attention *head, int64_t i, int64_t j) {
    return dropout_factor(head->dropout, (uint64_t)attention_dropout_index(head, i, j));
}

static Range visible_keys(const Attention *head, int64_t i) {
    return mask_keys(attention_mask(head, 0), (int32_t)i, 1);
}

static void one_head_forward(const Attention *head, double *weights) {
    for (int64_t i = 0; i < head->q.rows; i++) {
        Range keys = visible_keys(head, i);
        double max = -INFINITY, sum = 0;
        for (int64_t j = keys.first; j < keys.end; j++) max = larger(max, score(head, i, j));
        for (int64_t j = keys.first; j < keys.end; j++) sum += exp(score(head, i, j) - max);
        double lse = max + log(sum);
        set_element(head->lse, i, 0, lse);
        for (int64_t j = keys.first; j < keys.end; j++)
            weights[j] = keep(head, i, j) * exp(score(head, i, j) - lse);
        for (int64_t d = 0; d < head->q.cols; d++) {
            double mixed = 0;
            for (int64_t j = keys.first; j < keys.end; j++)
                mixed += weights[j] * element(head->v, j, d);
            set_element(head->out, i, d, mixed);
        }
    }
}

void reference_attention_forward(Stream *s, const Attention *op) {
    for (int64_t h = 0; h < op->batch * op->heads; h++) {
        Attention head = attention_head(op, h);
        one_head_forward(&head, s->device->workspace);
    }
}

/* The forward steps in reverse, for query i:
 *
 *     3. dp[j] = keep[j] * dout[i] . v[j]           dv[j] += keep[j] * p[j] * dout[i]
 *     2. ds[j] = p[j] * (dp[j] - sum of p * dp)     and that sum equals dout[i] . out[i]
 *     1. dq[i] += ds[j] * k[j] / sqrt(D)            dk[j] += ds[j] * q[i] / sqrt(D)
 *
 * dq, dk and dv are accumulators in double. This function stores dq; its caller stores the
 * others. */
static void one_head_backward(const AttentionGradients *grads, const Attention *head, double *dq,
                              double *dk, double *dv) {
    int64_t D = head->q.cols;
    for (int64_t i = 0; i < head->q.rows; i++) {
        memset(dq, 0, (size_t)D * sizeof *dq);
        double expected_dp = dot_rows(grads->dout, i, head->out, i);
        Range keys = visible_keys(head, i);
        for (int64_t j = keys.first; j < keys.end; j++) {
            double p = exp(score(head, i, j) - element(head->lse, i, 0));
            double dp = keep(head, i, j) * dot_rows(grads->dout, i, head->v, j);
            double ds = p * (dp - expected_dp) / attention_temperature(head);
            for (int64_t d = 0; d < D; d++) {
                dq[d] += ds * element(head->k, j, d);
                dk[j * D + d] += ds * element(head->q, i, d);
                dv[j * D + d] += keep(head, i, j) * p * element(grads->dout, i, d);
            }
        }
        for (int64_t d = 0; d < D; d++) set_element(grads->dq, i, d, dq[d]);
    }
}

/* Under GQA, a group of query heads shares one KV head, so dk and dv are summed over the group.
 * Without GQA a group is one head. */
void reference_attention_backward(Stream *s, const AttentionGradients *all, const Attention *op) {
    for (int64_t first = 0; first < op->batch * op->heads; first += attention_group(op)) {
        AttentionGradients shared = attention_head_gradients(all, op, first);
        int64_t D = shared.dk.cols, size = shared.dk.rows * D;
        double *dk = s->device->workspace, *dv = dk + size, *dq = dv + size;
        memset(dk, 0, 2 * (size_t)size * sizeof *dk);
        for (int64_t h = first; h < first + attention_group(op); h++) {
            Attention head = attention_head(op, h);
            AttentionGradients grads = attention_head_gradients(all, op, h);
            one_head_backward(&grads, &head, dq, dk, dv);
        }
        for (int64_t at = 0; at < size; at++) {
            set_element(shared.dk, at / D, at % D, dk[at]);
            set_element(shared.dv, at / D, at % D, dv[at]);
        }
    }
}

int64_t reference_attention_workspace(const Stream *s, KernelLimits limits) {
    return size_mul(size_mul(limits.seq_len, limits.head_size), 3 * sizeof(double));
}
