/* model/model.h: a transformer language model, written once for every device and dtype.
 *
 *     tokens -> embedding -> block -> ... -> block -> head -> loss
 *
 * declare.c names the tensors, activations.c plans the buffers, block.c is one block, and model.c
 * runs the whole. Every call here only queues work: none waits for the device or can fail. */
#pragma once

#include "model/layers.h"
#include "model/shape.h"

/* What a block computes on the way from its input to its output. N tokens, width C. */
typedef struct {
    Normed attention_in;
    Tensor qkv;      /* (N, 3C) */
    Tensor lse;      /* (N, heads) */
    Tensor attended; /* (N, C) */
    Tensor middle;   /* (N, C): the residual stream after attention */
    Normed mlp_in;
    Tensor hidden, activated; /* (N, hidden): before and after GELU */
} BlockActivations;

typedef struct {
    Unit *unit;
    int64_t number;
    Norm attention_norm, mlp_norm;
    Linear qkv, attention_out, up, down;

    Tensor *in, *out;        /* (N, C): the residual stream on either side */
    BlockActivations *saved; /* its own, or one set that all blocks share */
    Tensor cache;            /* (positions, 2C): keys and values so far, when generating */
} Block;

/* The work that buffers must be planned for. */
typedef struct {
    int64_t batch, length;
    bool trains;
    bool recomputes; /* keep only each block's input, and run its forward pass again in backward */
    bool drops;      /* uses dropout */
    bool generates;
} Workload;

typedef struct {
    ModelShape shape;
    Params *params;
    Workload workload;

    Unit *embedding, *head;
    Param *token_table, *position_table;
    Block *blocks;
    Norm final_norm;
    Linear classifier;

    Normed final;
    Tensor logits;                          /* (a chunk of N, V) */
    Tensor losses;                          /* (N, 1) */
    Tensor dstream, dbranch, dnormed, dqkv; /* gradients in flight */
    Tensor **per_token;                     /* the tensors whose rows follow the batch's size */
    int64_t per_token_count;
} Model;

typedef struct {
    int64_t size, length;              /* N = size * length */
    Tensor tokens, positions, targets; /* (N, 1) int32 */

    /* Dropout depends on a sample's place in the whole step, not on how the step is split. */
    float dropout;
    RandomKey dropout_key;
    int64_t first_sample;

    bool uses_cache; /* for one sequence, of which `cached` positions have been seen already */
    int64_t cached;
} Batch;

bool model_declare(Model *model, const ModelShape *shape, Params *params, Error *err);
bool model_reserve(Model *model, Workload workload, Memory *memory, Error *err);

/* Adds the batch's summed loss to *loss, on the device. */
void model_evaluate(Model *model, const Batch *batch, double *loss);

/* The same, and contributes the gradient of `scale` times that sum to the parameters. */
void model_train(Model *model, const Batch *batch, double *loss, float scale);

/* V, and then the zeros that the classifier's padding gives. */
static inline int64_t model_logit_count(const Model *model) {
    return model->classifier.weight->value.rows;
}

/* logits: (1, model_logit_count) fp32, for the token that follows the batch's last. */
void model_predict(Model *model, const Batch *batch, Tensor logits);
