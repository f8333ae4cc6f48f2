/* model/model.h: a transformer, written once for every family, device and dtype.
 *
 *     tokens, or an image's patches -> embedding -> block -> ... -> block -> head -> loss
 *
 * declare.c names the tensors, activations.c plans the buffers, embedding.c and block.c are the
 * units before the head, and model.c runs the whole. The passes only queue work, and cannot fail.
 * Nothing in them waits for the device, except an offloaded update in backward. */
#pragma once

#include "model/arch/shape.h"
#include "model/linears.h"

/* The places in a block where linear layers read an activation. */
typedef enum { AT_QKV, AT_ATTENTION_OUT, AT_UP, AT_DOWN, LINEAR_SITES } LinearSite;

/* What a block computes on the way from its input to its output. N tokens, width C. */
typedef struct {
    Normed attention_in;
    Tensor qkv;      /* (N, qkv_width); queries and keys as turned, if they are */
    Tensor lse;      /* (N, heads) */
    Tensor attended; /* (N, query_width) */
    Tensor middle;   /* (N, C): the residual stream after attention */
    Normed mlp_in;
    Tensor hidden;    /* (N, up_width) */
    Tensor activated; /* (N, hidden) */
    Float8Input inputs[LINEAR_SITES];
} BlockActivations;

typedef struct {
    Unit *unit;
    int64_t number;
    Norm attention_norm, mlp_norm;
    Linears qkv, attention_out, up, down;

    Tensor *in, *out;        /* (N, C): the residual stream on either side */
    BlockActivations *saved; /* its own, or one set that all blocks share */
    Tensor cache; /* (positions, 2 * key_width): keys and values so far, when generating */
} Block;

static inline Linears *block_linears(Block *block, LinearSite site) {
    return (Linears *[]){&block->qkv, &block->attention_out, &block->up, &block->down}[site];
}

enum { FEWEST_HEAD_ROWS = 256 }; /* enough to make good matmuls */

/* The work that buffers must be planned for. */
typedef struct {
    int64_t batch, length;
    bool trains;
    bool recomputes;      /* keep only each block's input, and run it again in the backward pass */
    bool activates_twice; /* keep no `activated`, but find it again in the backward pass */
    bool drops;           /* uses dropout */
    bool generates;
    /* The head takes this many tokens at a time. model_reserve halves it, down to the fewest, while
     * the device's whole plan would exceed `memory_limit`. */
    int64_t head_rows, memory_limit;
} Workload;

typedef struct {
    ModelShape shape;
    Params *params;
    Workload workload;

    Unit *embedding, *head;
    Param *token_table, *position_table, *class_token; /* NULL where the family has none */
    Linear projection;                                 /* of patches */
    Norm token_norm;                                   /* of a stable embedding */
    Block *blocks;
    Norm final_norm;
    Linear classifier;
    Float8 float8; /* its recipe, and each weight's `in_float8`, may be set until params_reserve */

    Tensor angles; /* (length, head size) fp32, for rotary positions */
    float *host_angles;
    Tensor zeros;                  /* (1, C) */
    Tensor looked_up, token_stats; /* (N, C) and (N, 2): what token_norm reads and leaves */
    Normed final;
    Tensor logits;                            /* (a chunk of N, V) */
    Tensor losses;                            /* (N, 1) */
    Tensor dresidual, dbranch, dnormed, dqkv; /* gradients in flight */
    Tensor dattended;   /* if it is not as wide as dnormed, which otherwise serves */
    Tensor **per_token; /* the tensors whose rows follow the batch's size */
    int64_t per_token_count;
} Model;

typedef struct {
    int64_t size, length;     /* N = size * length */
    Tensor tokens, positions; /* (N, 1) int32 */
    Tensor patches;           /* (N, patch_width), in place of tokens; zeros at the class token */
    Tensor targets; /* int32: the next token for each of N, or the class for each of `size` */

    /* Dropout depends on a sample's place in the whole step, not on how the step is split. */
    float dropout;
    RandomKey dropout_key;
    int64_t first_sample;

    bool uses_cache; /* for one sequence, of which `cached` positions have been seen already */
    int64_t cached;
} Batch;

bool model_declare(Model *model, const ModelShape *shape, Params *params, Error *err);
bool model_reserve(Model *model, Workload workload, Memory *memory, Error *err);

/* Once the memory exists. */
void model_start(Model *model);

/* Adds the batch's summed loss to *loss, on the device. */
void model_evaluate(Model *model, const Batch *batch, double *loss);

/* The same, and contributes the gradient of `scale` times that sum to the parameters. */
void model_train(Model *model, const Batch *batch, double *loss, float scale);

/* V, and then the zeros that the classifier's padding gives. */
static inline int64_t model_logit_count(const Model *model) {
    return model->classifier.weight->value.rows;
}

/* logits: (size, model_logit_count) fp32, for each sample's next token or class. */
void model_predict(Model *model, const Batch *batch, Tensor logits);
