/* model/layer.h: what all layers have in common. Each layer has four functions, called in order:
 *
 *     declare    adds the layer's parameters, under Hugging Face's names and shapes
 *     reserve    plans the layer's activations, so that a step allocates nothing
 *     forward    y = f(x)
 *     backward   takes dy, the loss's gradient for y; gives dx and the parameters' gradients
 *
 * Outputs come before inputs. A batch has B samples of T positions, which makes N = B T rows, or
 * fewer if it is packed. C is d_model, F is d_ff and V is the vocabulary. H query heads and Hkv key
 * heads each have size D. */
#pragma once

#include "model/arch/shape.h"
#include "params/params.h"

typedef struct {
    int64_t size, length;     /* B and T */
    Tensor tokens, positions; /* (N, 1) int32 */
    Tensor patches;           /* (N, patch_width), in place of tokens; zeros at the class token */
    Tensor targets;           /* int32: the next token for each of N, or the class for each of B */

    /* Only in a packed batch, whose samples lie end to end without their padding. All are int32. */
    Tensor starts;      /* (B + 1, 1): each sample's first row, and then N */
    Tensor scored_rows; /* the rows that the LM head takes; `targets` then has one for each */
    Tensor padded_rows; /* (N, 1), under dropout: each row's number in the padded batch */

    /* Dropout depends on a sample's index in the whole step, however the step is split. */
    float dropout;
    RandomKey dropout_key;
    int64_t first_sample;

    bool uses_cache; /* the batch continues one sequence, */
    int64_t cached;  /* which has this many positions in the KV cache */
} Batch;

/* The dropout mask for one place in the model, which has `per_sample` elements for each sample. */
typedef enum { DROP_EMBEDDING, DROP_SCORES, DROP_ATTENTION, DROP_MLP } DropoutSite;
Dropout batch_dropout(const Batch *batch, int64_t block, DropoutSite site, int64_t per_sample);

/* (B, C): the row at `position` of each sample of x. */
static inline Tensor rows_at_position(Tensor x, const Batch *batch, int64_t position) {
    return (Tensor){tensor_at(x, position, 0), x.dtype, batch->size, x.cols,
                    batch->length * x.stride};
}

enum { FEWEST_HEAD_ROWS = 256 }; /* enough for efficient matmuls */

/* The work that the activations are planned for. */
typedef struct {
    int64_t batch, length; /* the largest B and T */
    bool trains;
    bool recomputes;      /* activation checkpointing: keep only each block's input */
    bool activates_twice; /* recompute only the MLP's activation function; not with float8 */
    bool drops;           /* uses dropout */
    bool packs;           /* some batches may be packed */
    bool generates;       /* needs a KV cache */
    /* The LM head takes `head_rows` tokens at a time. model_reserve halves that number, down to the
     * fewest, while the device's whole plan would exceed `memory_limit`. */
    int64_t head_rows, memory_limit;
} Workload;

/* Buffers that all layers share, for gradients that are consumed at once. A buffer is as wide as
 * its widest user. Forward passes leave them idle, and so may borrow them. */
typedef enum {
    SCRATCH_NORMED,    /* of a norm's output */
    SCRATCH_WIDE,      /* of q, k and v */
    SCRATCH_ATTENDED,  /* of attention's output, if that is not C wide */
    SCRATCH_BRANCH,    /* of a branch's output, under dropout */
    SCRATCH_PROJECTED, /* of a post-norm's input */
    SCRATCHES
} ScratchId;

/* A tensor with a row for each token, and the tensor whose memory it borrows, if any. */
typedef struct {
    Tensor *tensor;
    const Tensor *lender;
} PlannedTensor;

/* The state of declaring and reserving. After a failure the calls below do nothing, so one check of
 * `failed` at the end is enough. */
typedef struct {
    const ModelShape *shape;
    const LayerNames *names;
    Params *params;
    bool failed;
    Error *err;

    Unit *unit;              /* receives the parameters that are declared */
    char prefix[64];         /* starts their names */
    int64_t block;           /* the number of the block that is being declared */
    struct Linear **linears; /* the blocks' linear layers */
    int64_t linear_count;

    Memory *memory;
    Workload *workload;
    Tensor scratch[SCRATCHES];
    PlannedTensor *planned;
    int64_t planned_count;
    int64_t reuses; /* if not 0, an activation borrows from the one this far back in `planned` */
} ModelBuilder;

#define INIT_STD 0.02f /* of weights, as in GPT-2 */

Unit *declare_unit(ModelBuilder *b, Role role);
Param *declare_param(ModelBuilder *b, const char *layer, const char *suffix, int64_t rows,
                     int64_t cols, Init init); /* 0 rows for a vector */

/* Each makes *t a tensor of (N, cols): in the compute dtype, in fp32, or in another's memory. */
void reserve_activation(ModelBuilder *b, Tensor *t, const char *name, int64_t cols);
void reserve_statistics(ModelBuilder *b, Tensor *t, const char *name, int64_t cols);
void reserve_borrowed(ModelBuilder *b, Tensor *t, Tensor *lender, int64_t cols);

/* Borrows a scratch buffer, if there will be a backward pass. */
void reserve_gradient(ModelBuilder *b, Tensor *t, ScratchId scratch, int64_t cols);

static inline int64_t max_tokens(const Workload *work) {
    return work->batch * work->length;
}

/* Activation checkpointing spares the last block, whose activations are still in place. */
static inline bool is_recomputed(const ModelBuilder *b, int64_t block) {
    return b->workload->recomputes && block < b->shape->layers - 1;
}

/* Whether all blocks use one set of activations, because no backward pass reads the first ones. */
static inline bool blocks_share_activations(const Workload *work) {
    return !work->trains || work->recomputes;
}
