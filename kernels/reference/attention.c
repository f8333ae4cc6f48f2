/* The reference for attention. In one head of size D, query i sees the keys j up to its position:
 *
 *     s[j] = q[i] . k[j] / sqrt(D)     p = softmax(s)     out[i] = sum of keep[j] * p[j] * v[j]
 *
 * where `keep` is dropout's factor. Only lse = log sum exp(s) is saved, since p = exp(s - lse) can
 * be had again from it: no table of T x T scores ever exists. */
#include "kernels/reference/reference.h"

static double dot_rows(Tensor a, int64_t i, Tensor b, int64_t j) {
    double sum = 0;
    for (int64_t d = 0; d < a.cols; d++) sum += element(a, i, d) * element(b, j, d);
    return sum;
}

static double score(const Attention *head, int64_t i, int64_t j) {
    return dot_rows(head->q, i, head->k, j) / sqrt((double)head->q.cols);
}

static double keep(const Attention *head, int64_t i, int64_t j) {
    return dropout_factor(head->dropout, (uint64_t)(j * head->q.rows + i));
}

static int64_t visible_keys(const Attention *head, int64_t i) {
    return head->k.rows - head->q.rows + i + 1;
}

static void head_forward(const Attention *head, double *weights) {
    for (int64_t i = 0; i < head->q.rows; i++) {
        int64_t keys = visible_keys(head, i);
        double peak = -INFINITY, sum = 0;
        for (int64_t j = 0; j < keys; j++) peak = larger(peak, score(head, i, j));
        for (int64_t j = 0; j < keys; j++) sum += exp(score(head, i, j) - peak);
        double lse = peak + log(sum);
        set_element(head->lse, i, 0, lse);
        for (int64_t j = 0; j < keys; j++)
            weights[j] = keep(head, i, j) * exp(score(head, i, j) - lse);
        for (int64_t d = 0; d < head->q.cols; d++) {
            double mixed = 0;
            for (int64_t j = 0; j < keys; j++) mixed += weights[j] * element(head->v, j, d);
            set_element(head->out, i, d, mixed);
        }
    }
}

/* dp[j] = keep[j] * dout[i] . v[j], and through the softmax ds[j] = p[j] * (dp[j] - sum of p * dp).
 * That last sum equals dout[i] . out[i]. Then
 *
 *     dq[i] += ds[j] * k[j] / sqrt(D)    dk[j] += ds[j] * q[i] / sqrt(D)
 *     dv[j] += keep[j] * p[j] * dout[i] */
static void head_backward(const AttentionGradients *grads, const Attention *head, double *sums) {
    int64_t D = head->q.cols, size = head->k.rows * D;
    double *dq = sums, *dk = dq + size, *dv = dk + size;
    memset(sums, 0, 3 * (size_t)size * sizeof *sums);
    for (int64_t i = 0; i < head->q.rows; i++) {
        double expected_dp = dot_rows(grads->dout, i, head->out, i);
        for (int64_t j = 0; j < visible_keys(head, i); j++) {
            double p = exp(score(head, i, j) - element(head->lse, i, 0));
            double dp = keep(head, i, j) * dot_rows(grads->dout, i, head->v, j);
            double ds = p * (dp - expected_dp) / sqrt((double)D);
            for (int64_t d = 0; d < D; d++) {
                dq[i * D + d] += ds * element(head->k, j, d);
                dk[j * D + d] += ds * element(head->q, i, d);
                dv[j * D + d] += keep(head, i, j) * p * element(grads->dout, i, d);
            }
        }
    }
    for (int64_t at = 0; at < size; at++) {
        if (at / D < head->q.rows) set_element(grads->dq, at / D, at % D, dq[at]);
        set_element(grads->dk, at / D, at % D, dk[at]);
        set_element(grads->dv, at / D, at % D, dv[at]);
    }
}

void reference_attention_forward(Stream *s, const Attention *op) {
    for (int64_t h = 0; h < op->batch * op->heads; h++) {
        Attention head = attention_head(op, h);
        head_forward(&head, s->device->workspace);
    }
}

void reference_attention_backward(Stream *s, const AttentionGradients *grads, const Attention *op) {
    for (int64_t h = 0; h < op->batch * op->heads; h++) {
        Attention head = attention_head(op, h);
        AttentionGradients head_grads = attention_head_gradients(grads, op, h);
        head_backward(&head_grads, &head, s->device->workspace);
    }
}

int64_t reference_attention_workspace(KernelLimits limits) {
    return size_mul(size_mul(limits.seq_len, limits.head_size), 3 * sizeof(double));
}
