/* model/model.h: a transformer, written once for every architecture, device and dtype.
 *
 *     tokens, or an image's patches -> embedding -> block -> ... -> block -> LM head -> loss
 *
 * Each of those is a unit of params/params.h, and has a file here. layer.h has their conventions.
 * The passes only queue work on the device, and cannot fail. Nothing in them waits for the device,
 * except an offloaded update during the backward pass. */
#pragma once

#include "model/float8_linear.h"
#include "model/layer.h"
#include "model/rope.h"

typedef struct {
    ModelShape shape;
    Params *params;
    Workload workload;

    struct Embedding *embedding;
    struct Block *blocks;
    struct LmHead *head;
    Tensor *residual; /* layers + 1 of (N, C): the residual stream before and after each block */
    Tensor dresidual; /* (N, C): its gradient, which flows down the model in this one buffer */

    Rope ropes[ROPE_COUNT];
    Float8 float8;
    ModelBuilder builder;
    Tensor logits; /* the LM head's buffer, by which a profiler recognises the head's matmuls */
} Model;

/* Declare the parameters, reserve the activations, and start once the memory is allocated. */
bool model_declare(Model *model, const ModelShape *shape, Params *params, Error *err);
bool model_reserve(Model *model, Workload workload, Memory *memory, Error *err);
void model_start(Model *model);

/* Adds the batch's summed loss to *loss, which is on the device. Training also adds the gradient
 * of `scale` times that sum to the parameters' gradients. */
void model_train(Model *model, const Batch *batch, double *loss, float scale);
void model_evaluate(Model *model, const Batch *batch, double *loss);

/* logits: (B, model_logit_count) fp32, for each sample's next token or class. The count is V plus
 * the classifier's padding, whose logits are zero. */
void model_predict(Model *model, const Batch *batch, Tensor logits);
int64_t model_logit_count(const Model *model);
