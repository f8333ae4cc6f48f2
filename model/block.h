/* model/block.h: one transformer block. Its weights must have been acquired. */
#pragma once

#include "model/model.h"

/* From *block->in to *block->out. */
void block_forward(Model *model, const Block *block, const Batch *batch);

/* The same, short of the output, which the backward pass does not read. */
void block_recompute(Model *model, const Block *block, const Batch *batch);

/* Turns model->dstream from the gradient of the output into that of the input, and uses up the
 * saved activations. */
void block_backward(Model *model, const Block *block, const Batch *batch);

/* The dropout at one place in the model, which sees `per_sample` elements of each sample. */
typedef enum { SITE_EMBEDDING, SITE_SCORES, SITE_ATTENTION, SITE_MLP } DropoutSite;
Dropout batch_dropout(const Batch *batch, int64_t layer, DropoutSite site, int64_t per_sample);
