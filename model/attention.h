/* model/attention.h: a block's first branch, out = x + attention(norm(x)). */
#pragma once

#include "model/branch_end.h"
#include "model/qk_norm.h"
#include "model/rope.h"

typedef struct {
    const ModelShape *shape;
    int64_t block;
    Norm norm;
    Linear qkv_proj;
    QkNorm qk_norm;
    const Rope *rope;
    int32_t window; /* 0 for none */
    BranchEnd out_proj;

    Tensor normed, dnormed;     /* (N, C) */
    Tensor qkv, dqkv;           /* (N, (H + 2 Hkv) D): q and k after RoPE, and v */
    Tensor attended, dattended; /* (N, H D) */
    Tensor lse;                 /* (N, H) fp32: the log-sum-exp of each query's scores */
    Tensor kv_cache;            /* (T, 2 Hkv D), when generating */
} SelfAttention;

void attention_declare(ModelBuilder *b, SelfAttention *a, const Rope ropes[ROPE_COUNT]);
void attention_reserve(ModelBuilder *b, SelfAttention *a, Tensor *x);
void attention_forward(Stream *s, const SelfAttention *a, Tensor out, Tensor x, const Batch *batch);
void attention_backward(Stream *s, const SelfAttention *a, Tensor dresidual, Tensor x,
                        const Batch *batch);
