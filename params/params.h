/* params/params.h: the seam between the model and the place where its weights live.
 *
 * A model is a list of units, and a unit is a list of tensors that are needed together:
 *
 *     forward:   for each unit:            acquire -> forward  -> release
 *     backward:  for each unit, reversed:  acquire -> backward -> release -> gradient is ready
 *
 * The model sees only `Param.value`, only between acquire and release, and always in the compute
 * dtype. Whatever must happen to put it there (today, a cast from fp32 to bf16) happens behind
 * these calls, and whatever becomes of a finished gradient happens behind the last. */
#pragma once

#include "kernels/memory.h"

typedef struct {
    float mean, deviation;
} Init;

typedef struct {
    /* As declared. The name, the shape and the order of elements are Hugging Face's. */
    const char *name;
    bool is_vector; /* of one dimension, held as one row */
    Init init;
    bool frozen; /* may be set until params_reserve */

    Tensor stored; /* what the optimizer updates and checkpoints keep */
    Tensor value;  /* what the model computes with; no data outside acquire and release */
    Tensor grad;
    bool has_gradient; /* something has been written to `grad` in this step */
} Param;

/* At most one unit of each role is held at a time, so units of a role can share their buffers. */
typedef enum { ROLE_INPUT, ROLE_BLOCK, ROLE_OUTPUT, ROLE_COUNT } Role;

typedef struct {
    Role role;
    int64_t first, count; /* its part of Params.all */
    int64_t bytes;        /* in the compute dtype */
} Unit;

typedef struct {
    DType stored, compute, gradient;
} Precision;

typedef struct {
    Pool *pool;
    Stream *stream;
    Precision precision;
    Param **all;
    int64_t count;

    struct {
        char *data;
        int64_t bytes;
        const Unit *holds; /* whose cast is in there, if it is still current */
    } casts[ROLE_COUNT];

    /* Called as each unit's gradient becomes final, while it is still in the cache. */
    void (*on_gradient)(void *listener, const Unit *unit);
    void *listener;
    bool more_to_come; /* another micro-batch will add to the gradients */
} Params;

/* Set-up: declare each unit and then its tensors, reserve, and once memory exists, fill. */
Unit *params_add_unit(Params *params, Role role, Error *err);
Param *params_add(Params *params, Unit *unit, const char *name, int64_t rows, int64_t cols,
                  Init init, Error *err); /* 0 rows for a vector */
void params_reserve(Params *params, Memory *memory);
void params_initialise(Params *params, int64_t seed);

int64_t params_elements(const Params *params);

/* Whether anything trains in this unit or in one declared before it. */
bool params_train_up_to(const Params *params, const Unit *unit);

/* For the model. */
void params_acquire(Params *params, const Unit *unit);
void params_release(Params *params, const Unit *unit);
void params_gradient_ready(Params *params, const Unit *unit); /* once, after its last use */

/* Where the caller's contribution to this tensor's gradient must go. */
Gradient param_gradient(Param *param);

/* For the training step: which of its micro-batches comes next. */
void params_begin_micro_batch(Params *params, bool first, bool last);

/* For whoever writes to `stored`. */
void params_changed(Params *params);
