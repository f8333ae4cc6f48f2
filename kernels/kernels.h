/* kernels/kernels.h: every operation that the model and the optimizer ask of a device.
 *
 * An operation is queued on a stream and may run later; if it fails, the stream's next
 * synchronisation says so. Its descriptors are read before the call returns.
 * Outputs come first. Floating-point tensors are fp32 or bf16 unless a
 * type is named; sums are carried in fp32 or better and rounded once. Every sum has a fixed order,
 * so the thread count never changes a result.
 *
 * N is the number of tokens in a batch, C the model's width and V its vocabulary.
 * kernels/reference/ gives the mathematics of each operation in plain loops. */
#pragma once

#include "kernels/math/adam.h"
#include "kernels/math/float8.h"
#include "kernels/math/tensor_scales.h"

typedef struct Stream Stream;

/* out = a * b + bias + addend, where a is (M, K) and b is (K, N) after any transposition. */
typedef struct {
    Tensor out, a, b;
    bool transpose_a, transpose_b;
    Tensor bias;   /* optional, (1, N) */
    Tensor addend; /* optional, (M, N) in out's dtype: a residual, or `out` itself to accumulate */
} Matmul;

/* Where a parameter's gradient goes. The first contribution of a step overwrites the buffer, so
 * nothing needs clearing between steps. A frozen parameter has NO_TENSOR. */
typedef struct {
    Tensor tensor;
    bool accumulate;
} Gradient;

/* Element i is dropped or kept according to element `first + i` of the key's stream. */
typedef struct {
    float rate;
    RandomKey key;
    uint64_t first;
} Dropout;

ELEMENTWISE bool dropout_drops(Dropout dropout, uint64_t i) {
    return random_bits(dropout.key, dropout.first + i) < (uint32_t)(dropout.rate * 0x1p32f);
}

/* 0 for a dropped element, else the factor that keeps the mean unchanged. */
ELEMENTWISE float dropout_factor(Dropout dropout, uint64_t i) {
    return dropout_drops(dropout, i) ? 0 : 1 / (1 - dropout.rate);
}

/* Attention over `batch` sequences. Heads lie side by side in a row. If there are more keys than
 * queries, the queries are the last positions and the earlier keys come from a cache. If k and v
 * have fewer heads than q, each serves a group of consecutive query heads. */
typedef struct {
    Tensor out, q; /* (batch * queries, C) */
    Tensor k, v;   /* (batch * keys, C / the size of a group) */
    Tensor lse;    /* (batch * queries, heads) fp32: log sum exp of the scores, kept for backward */
    int64_t batch, heads;
    Dropout dropout;    /* of the probabilities, indexed as (batch, heads, keys, queries) */
    bool bidirectional; /* a query sees every key, not just those up to its own position */
} Attention;

typedef struct {
    Tensor dq, dk, dv, dout;
} AttentionGradients;

/* How many query heads share one head of k and v. */
static inline int64_t attention_group(const Attention *op) {
    return op->q.cols / op->k.cols;
}

/* Query i sees the keys up to i + lead, of those that there are. */
static inline int64_t attention_lead(const Attention *op) {
    return (op->k.rows - (op->bidirectional ? 0 : op->q.rows)) / op->batch;
}

/* The part of `t` that belongs to head number `index`, counting through all the sequences. */
static inline Tensor attention_slice(Tensor t, const Attention *op, int64_t index) {
    int64_t rows = t.rows / op->batch, cols = t.cols / op->heads;
    return tensor_block(t, index / op->heads * rows, rows, index % op->heads * cols, cols);
}

/* The same for a tensor of k's shape: the part that serves that head's group. */
static inline Tensor attention_key_slice(Tensor t, const Attention *op, int64_t index) {
    int64_t rows = t.rows / op->batch, cols = op->q.cols / op->heads;
    int64_t head = index % op->heads / attention_group(op);
    return tensor_block(t, index / op->heads * rows, rows, head * cols, cols);
}

/* That head as a problem of its own. */
static inline Attention attention_head(const Attention *op, int64_t index) {
    Attention head = *op;
    head.out = attention_slice(op->out, op, index);
    head.q = attention_slice(op->q, op, index);
    head.k = attention_key_slice(op->k, op, index);
    head.v = attention_key_slice(op->v, op, index);
    head.lse = attention_slice(op->lse, op, index);
    head.batch = head.heads = 1;
    head.dropout.first += (uint64_t)(index * head.k.rows * head.q.rows);
    return head;
}

static inline AttentionGradients attention_head_gradients(const AttentionGradients *all,
                                                          const Attention *op, int64_t index) {
    AttentionGradients head = {
        attention_slice(all->dq, op, index), attention_key_slice(all->dk, op, index),
        attention_key_slice(all->dv, op, index), attention_slice(all->dout, op, index)};
    return head;
}

/* Each is x times a gate that rises from 0 to 1. kernels/reference/layers.c has the gates. */
typedef enum { GELU_TANH, GELU_EXACT, SILU } Activation;

/* RMSNorm is LayerNorm that takes the mean to be 0. */
typedef enum { LAYER_NORM, RMS_NORM } NormKind;

#define GELU_SCALE 0.7978845608028654 /* sqrt(2 / pi) */
#define GELU_CUBIC 0.044715

enum { NO_ID = -1 };
enum { IGNORE_INDEX = -100 }; /* a target that adds nothing to the loss or its gradient */

typedef enum { SUM_VALUES, SUM_SQUARES } SumOf;

/* What Kernels.scale multiplies by. The floor is torch.optim.Muon's. */
ELEMENTWISE float scale_factor(float factor, const double *squares) {
    return squares ? (float)(factor / sqrt(*squares > 1e-14 ? *squares : 1e-14)) : factor;
}

/* What can limit a kernel's speed. REWRITING is reading memory and writing it back changed. */
typedef enum { ARITHMETIC, READING, REWRITING, RESOURCE_COUNT } Resource;

/* The largest shapes that will be asked for, from which a back end sizes its workspace. */
typedef struct {
    int64_t tokens, width, table_rows, seq_len, head_size, heads;
    /* Padded: the columns of a matrix that float8 layers read or write, and the elements of one
     * that they write. 0 if there are none. */
    int64_t float8_width, float8_outputs;
} KernelLimits;

enum { MIN_AMAX_COLS = 4096 }; /* the columns that find_amax takes under any limits */

typedef struct {
    const char *name;
    int64_t (*workspace_bytes)(const Stream *s, KernelLimits limits);

    void (*convert)(Stream *s, Tensor out, Tensor x);

    /* The same for a list of single rows, none empty. On a GPU it is one launch. */
    void (*convert_all)(Stream *s, const Tensor *outs, const Tensor *xs, int64_t count);

    /* out = x * factor, which may be in place. Given `squares`, in the device's memory, it is also
     * divided by their root. Neither tensor has gaps. */
    void (*scale)(Stream *s, Tensor out, Tensor x, float factor, const double *squares);

    /* Element i becomes mean + deviation * random_normal(key, first + i). */
    void (*fill_normal)(Stream *s, Tensor out, float mean, float std, RandomKey key, int64_t first);

    /* *total += the sum over xs, none empty or with gaps. `total` is in the device's memory. */
    void (*add_sum)(Stream *s, double *total, const Tensor *xs, int64_t count, SumOf what);

    void (*matmul)(Stream *s, const Matmul *op);

    /* An operation that takes a Largest raises it just as this would, given the output that was
     * stored. That saves reading the output again, and changes none of its bits. */
    void (*find_amax)(Stream *s, Amax largest, Tensor x);
    void (*float8_cast)(Stream *s, const Float8Cast *op);
    void (*float8_matmul)(Stream *s, const Float8Matmul *op);

    /* out (1, cols) gets the sum of x's rows. A single row may be wider than the limits. */
    void (*sum_rows)(Stream *s, Gradient out, Tensor x);

    /* out[n] = table[ids[n]] + addend[n]. ids: (N, 1) int32; addend is optional.
     * Uses of `padding`, unless that is NO_ID, add nothing to the gradient. */
    void (*embedding_forward)(Stream *s, Tensor out, Tensor table, Tensor ids, Tensor addend);
    void (*embedding_backward)(Stream *s, Gradient dtable, Tensor dout, Tensor ids,
                               int32_t padding);

    /* stats: (N, 2) fp32, each row's mean and 1 / deviation. The bias is optional. */
    void (*norm_forward)(Stream *s, NormKind kind, Tensor out, Tensor stats, Tensor x,
                         Tensor weight, Tensor bias, float eps, Amax of_out);
    void (*norm_backward)(Stream *s, NormKind kind, Gradient dx, Gradient dweight, Gradient dbias,
                          Tensor dout, Tensor x, Tensor weight, Tensor stats);

    /* out = f(x) * factor, which is optional. Backward overwrites x and factor with their
     * gradients. */
    void (*activation_forward)(Stream *s, Activation f, Tensor out, Tensor x, Tensor factor,
                               Amax of_out);
    void (*activation_backward)(Stream *s, Activation f, Tensor x, Tensor factor, Tensor dout,
                                Amax of_dx, Amax of_dfactor);

    /* Turns elements d and d + D / 2 of each head of x, in place, by an angle that depends on d and
     * on the row's position. angles: (positions, D) fp32, the cosines and then the sines. A `turn`
     * of -1 in place of 1 turns back, which is the backward pass. */
    void (*rope)(Stream *s, Tensor x, Tensor positions, Tensor angles, float turn);

    /* out = dropout(x) + addend, which is its own backward pass. addend is optional; out may
     * be x. */
    void (*dropout)(Stream *s, Tensor out, Tensor x, Tensor addend, Dropout dropout);

    void (*attention_forward)(Stream *s, const Attention *op);
    void (*attention_backward)(Stream *s, const AttentionGradients *grads, const Attention *op);

    /* losses (N, 1) fp32 gets each row's loss against targets (N, 1) int32. Unless grad_scale is 0,
     * logits (N, V) is then overwritten by grad_scale times the gradient of the summed loss. */
    void (*cross_entropy)(Stream *s, Tensor losses, Tensor logits, Tensor targets,
                          float grad_scale);

    /* The optimizer's operations change nothing unless the gradient is usable.
     * This adds to margins.sums for `grad`, the matrix's elements from number `first` on. */
    void (*sum_factored_stats)(Stream *s, FactoredStats factored, Tensor grad, int64_t first,
                               const double *grad_squares);

    /* Clips, decodes, updates, encodes and rounds in one pass over each tensor. A factored v's
     * margins advance first, even for a shard that is empty. */
    void (*adam_update)(Stream *s, const AdamTensor *tensors, int64_t count, const AdamStep *step);

    /* Muon's halves: the first advances m and overwrites the gradient with a direction, and the
     * second moves the weights by what it finds there. The shard may be empty. */
    void (*muon_look_ahead)(Stream *s, const AdamTensor *t, const AdamStep *step);
    void (*muon_descend)(Stream *s, const AdamTensor *t, const AdamStep *step);

    /* The first fills w->x, whatever the gradient. The second sets the scales from `largest`, which
     * has a magnitude for each, and then the codes from w->x. */
    void (*tensor_scaled_decode)(Stream *s, const TensorScaledMoment *w);
    void (*tensor_scaled_encode)(Stream *s, const TensorScaledMoment *w, const float *largest,
                                 const double *grad_squares);

    /* Only the CPU's fast kernels have this. It works a resource flat out for a moment, each thread
     * in an fp32 row of `room`, and returns the operations done or the bytes moved. */
    double (*probe)(Stream *s, Resource resource, Tensor room);
} Kernels;
