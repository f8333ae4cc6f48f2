/* model/block.h: one transformer block. Two branches add to the residual stream in turn:
 *
 *     middle = x + attention(norm(x))        out = middle + mlp(norm(middle))
 *
 * A sum passes its gradient to both terms unchanged. So the stream's gradient flows down the model
 * in one buffer, `dresidual`, and each branch adds its own contribution on the way. */
#pragma once

#include "model/attention.h"
#include "model/mlp.h"

typedef struct Block {
    Unit *unit;
    int64_t number;
    bool is_recomputed; /* later blocks overwrite this block's activations */
    SelfAttention attention;
    Tensor middle; /* (N, C) */
    Mlp mlp;
} Block;

void block_declare(ModelBuilder *b, Block *block, int64_t number, const Rope ropes[ROPE_COUNT]);
void block_reserve(ModelBuilder *b, Block *block, Tensor *x);

/* Without an `out`, forward computes only what backward will read. Backward turns dresidual from
 * the gradient of `out` into the gradient of x. */
void block_forward(Stream *s, const Block *block, Tensor out, Tensor x, const Batch *batch);
void block_backward(Stream *s, const Block *block, Tensor dresidual, Tensor x, const Batch *batch);
