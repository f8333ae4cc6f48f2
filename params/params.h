/* params/params.h: the seam between the model and the place where its weights live.
 *
 * A model is a list of units, and a unit is a list of tensors that are needed together:
 *
 *     forward:   for each unit:            acquire -> forward  -> release
 *     backward:  for each unit, reversed:  acquire -> backward -> release -> gradient is ready
 *
 * The model sees only `Param.value`, only between acquire and release, and in the compute
 * dtype or as float8 codes. Whatever must happen to put it there happens behind these calls, and
 * whatever becomes of a finished gradient happens behind the last. A tensor passes through up to
 * three places:
 *
 *     at home                        on the device                    for the model
 *     stored    -- cast, upload -->  local_value  -- all-gather ------>  value
 *     master_grad <-- download ------  local_grad   <-- reduce-scatter --  grad
 *
 * Where a step has nothing to do, its two ends are the same memory. Every rank must make the same
 * calls in the same order, since any of them may be an exchange. */
#pragma once

#include "kernels/memory.h"
#include "params/mesh.h"

typedef struct {
    float mean, std;
} Init;

/* A tensor's shape in files. In memory every tensor is a matrix, and a vector is one row. */
typedef struct {
    int count;
    int64_t sizes[4];
} Axes;

typedef struct Unit Unit;

typedef struct {
    /* As declared. The name, the shape and the order of elements are Hugging Face's. */
    const char *name;
    Axes axes;
    int64_t count; /* of elements */
    Init init;
    const Unit *unit;
    /* The model may be shown more rows, all zeros, if that suits the device: a vocabulary of 50,257
     * would keep the classifier off the tensor cores. Not for blocks, which share their memory. */
    bool may_be_padded;
    bool keeps_fp32_state; /* whatever the optimizer's format */
    bool frozen;           /* may be set until params_reserve */
    bool in_float8;        /* likewise: a float8 layer's weight */

    /* For the model, on its device. Both include any padding. */
    Tensor value; /* no data outside acquire and release */
    Tensor grad;
    float *largest;    /* if `value` is E4M3 codes, the magnitude that their scale came from */
    bool has_gradient; /* something has been written to `grad` in this step */

    /* For the optimizer and for files: this rank's elements, from number `first` on, as one row at
     * home. There may be none. */
    Tensor master, master_grad;
    int64_t first;
    bool is_copy; /* another rank has the same elements, and speaks for them */

    /* On the way between the two. */
    bool replicated;   /* every rank has all of it */
    int64_t share;     /* the elements that each rank has room for */
    Tensor host_value; /* under offload, what is uploaded: `stored`, or its cast */
    Tensor local_value, local_grad;
    void *lent; /* value.data, while the unit is acquired */
} Param;

/* At most one unit of each role is held at a time, so units of a role can share their buffers. */
typedef enum { ROLE_INPUT, ROLE_BLOCK, ROLE_OUTPUT } Role;

/* Memory for the values or the gradients of a unit, which several may take turns at. */
typedef struct {
    char *data;
    int64_t bytes;
    bool is_shared;
    const Unit *holds;     /* whose are in there, or on their way, if they are still current */
    Event *filled, *freed; /* between streams: it may be used; it may be overwritten */
} Slot;

struct Unit {
    Role role;
    int64_t number;
    bool is_borrowed; /* by the last unit, so that its gradient is open through all of backward */
    int64_t first, count; /* its part of Params.all */
    Unit *before, *after; /* in the order of the forward pass */
    /* Each is NULL where the tensors have memory of their own, or need none. */
    Slot *local_values, *local_grads, *master_grads;
    Slot *gathered, *unreduced; /* whole values and whole gradients, if there are other ranks */
    bool has_sum;               /* local_grad has had a micro-batch of this step */
    Event *downloaded;          /* under offload: its gradient is home */
};

typedef struct {
    DType master, compute, gradient;
    DType reduce; /* of gradients between ranks */
} Precision;

/* What leaves the GPU for the host. Each level includes those before it; offload.c has
 * the rest. */
typedef enum { OFFLOAD_NONE, OFFLOAD_OPTIMIZER, OFFLOAD_GRADIENTS, OFFLOAD_WEIGHTS } Offload;

/* What ranks trade between memory and traffic. */
typedef struct {
    bool keeps_gathered; /* whole weights stay from their first use until the update */
    bool reduces_once;   /* whole gradients stay and add up, and are reduced after the last
                            micro-batch */
    bool gathers_codes;  /* weights that are used in float8 under one scale travel as codes */
    Strings replicate;   /* globs: tensors that are not cut */
    int64_t block_size;  /* no shard may end inside a block of this many elements */
} Sharding;

/* For weights that travel as codes: a largest magnitude for each of Params.all. */
typedef struct {
    Tensor at_home;          /* of this rank's shard */
    Tensor largest, rounded; /* of the whole */
    float *unread;           /* where a cast may leave its scale */
    bool are_stale;
} Scales;

/* Who is told of each unit's finished gradient. */
typedef struct {
    void *context;
    void (*measure)(void *context,
                    const Unit *unit); /* local_grad, while it is still in the cache */
    void (*update)(void *context,
                   const Unit *unit); /* from master_grad, under update_in_backward */
} GradientListener;

typedef struct {
    Arena *arena;
    Stream *stream; /* where the model runs */
    Stream *home;   /* where the stored weights live and are updated: the same, or the host */
    Offload offload;
    Precision precision;
    int prefetch; /* how many units are on their way while one is in use */
    Mesh mesh;
    Sharding sharding;
    Scales scales;
    Param **all;
    int64_t count;
    Unit *first_unit, *last_unit;

    /* A unit is updated once its gradient is ready, and the next gradient takes that one's memory.
     * There is then one micro-batch in a step. */
    bool update_in_backward;
    GradientListener listener;
    const Unit *homing;  /* its gradient is on its way home, for its update */
    bool has_updated;    /* some units in this backward pass, whose weights are already new */
    bool more_to_come;   /* another micro-batch will add to the gradients */
    Event *grad_written; /* under offload */
    Unit *reducing;      /* its gradient is on its way between the ranks */
    CommBuffer *buffers; /* room to list a unit's */
    Tensor *tensors;     /* likewise, twice over */
} Params;

/* Runs the next statement for each parameter `p` of a unit. */
#define EACH_PARAM(p, params, unit)                                                                \
    for (Param **at_ = (params)->all + (unit)->first, *(p);                                        \
         at_ < (params)->all + (unit)->first + (unit)->count && ((p) = *at_); at_++)

/* Set-up: declare each unit and then its tensors, cut them if there are several ranks, reserve,
 * and once memory exists, start and fill. */
Unit *params_add_unit(Params *params, Role role, Error *err);
Param *params_add(Params *params, Unit *unit, const char *name, int64_t rows, int64_t cols,
                  Init init, Error *err); /* 0 rows for a vector */
bool params_cut(Params *params, Error *err);
bool params_reserve(Params *params, Memory *memory, Error *err);
/* Optional, after all else is reserved: spares blocks a second cast, while the device's plan stays
 * within `limit` bytes. */
bool params_keep_casts(Params *params, Memory *memory, int64_t limit, Error *err);
bool params_start(Params *params, Error *err);
void params_initialise(Params *params, int64_t seed);
void param_initialise(Params *params, const Param *param, int64_t seed); /* see params_changed */

static inline bool param_comes_as_codes(const Param *p) {
    return p->value.dtype == DTYPE_U8;
}

/* As declared, without padding. */
static inline int64_t param_cols(const Param *p) {
    return p->value.cols;
}

static inline int64_t param_rows(const Param *p) {
    return p->count / p->value.cols;
}

/* This rank's elements in local_value or local_grad, without the padding. */
static inline Tensor param_owned(const Param *p, Tensor own) {
    return tensor_cols(own, 0, p->master.cols);
}

/* The kind of memory that the home has. */
static inline Place params_master_place(const Params *params) {
    return params->offload ? PLACE_PINNED : PLACE_DEVICE;
}

int64_t params_elements(const Params *params);

/* A glob matches a whole name, and `*` crosses dots. One that matches nothing is an error. */
bool param_matches(const Param *param, const Strings *globs);
bool params_check_globs(const Params *params, const char *option, const Strings *globs, Error *err);

/* Whether anything trains in this unit; or in it or one declared before it. */
bool unit_trains(const Params *params, const Unit *unit);
bool params_train_up_to(const Params *params, const Unit *unit);

/* For the model. The pass tells which unit will be wanted next, and whether gradients will be. */
typedef enum { FORWARD, BACKWARD } Pass;
void params_acquire(Params *params, const Unit *unit, Pass pass);
void params_release(Params *params, const Unit *unit);
void params_gradient_ready(Params *params, Unit *unit); /* once, after its last use */

/* Where the caller's contribution to this tensor's gradient must go. */
Gradient param_gradient(Param *param);

/* For the training step, around each of its micro-batches. */
void params_begin_micro_batch(Params *params, bool first, bool last);
void params_end_micro_batch(Params *params);

/* What this rank will send to the others for a step of this many micro-batches. */
int64_t params_step_traffic(Params *params, int64_t micro_batches);

/* For the optimizer: returns when work queued at home will find the unit's gradient there. */
bool params_await_gradient(Params *params, const Unit *unit, Error *err);

/* For the optimizer: combines an array at home with those of the ranks that have the other shards.
 * Under offload it goes by way of `on_device`, and the host waits for it. */
bool params_combine(Params *params, Collective what, CommBuffer at_home, void *on_device,
                    Error *err);

/* For whoever has written to `stored`, in one unit or in all. */
void params_unit_changed(Params *params, const Unit *unit);
void params_changed(Params *params);
