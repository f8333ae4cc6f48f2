#include "model/block.h"

#include <inttypes.h>
#include <stdio.h>

void block_forward(Stream *s, const Block *block, Tensor out, Tensor x, const Batch *batch) {
    attention_forward(s, &block->attention, block->middle, x, batch); /* (N, C) */
    mlp_forward(s, &block->mlp, out, block->middle, batch);           /* (N, C) */
}

void block_backward(Stream *s, const Block *block, Tensor dresidual, Tensor x, const Batch *batch) {
    if (block->is_recomputed) block_forward(s, block, NO_TENSOR, x, batch); /* checkpointing */
    mlp_backward(s, &block->mlp, dresidual, block->middle, batch);
    attention_backward(s, &block->attention, dresidual, x, batch);
}

void block_declare(ModelBuilder *b, Block *block, int64_t number, const Rope ropes[ROPE_COUNT]) {
    block->unit = declare_unit(b, ROLE_BLOCK);
    block->number = b->block = number;
    snprintf(b->prefix, sizeof b->prefix, "%s%s%" PRId64 ".", b->names->body, b->names->block,
             number);
    attention_declare(b, &block->attention, ropes);
    mlp_declare(b, &block->mlp);
}

void block_reserve(ModelBuilder *b, Block *block, Tensor *x) {
    block->is_recomputed = is_recomputed(b, block->number);
    attention_reserve(b, &block->attention, x);
    reserve_activation(b, &block->middle, "the residual stream", b->shape->d_model);
    mlp_reserve(b, &block->mlp, &block->middle);
}
