/* tests/support/rig.h: an optimizer without a model, for gradients that a test makes up. */
#pragma once

#include "optim/optimizer.h"
#include "tests/support/expect.h"

/* A unit of matrices named a, b, c... with an optimizer. A Rig points into itself: never move one.
 */
typedef struct {
    Arena arena;
    Memory memory;
    Params params;
    Unit *unit; /* the last */
    Optimizer opt;
    UpdateResult outcome; /* of the last step */
} Rig;

typedef struct {
    int64_t sizes[6];
    int64_t rows[6];  /* 0 means one row */
    bool in_backward; /* update in backward, with a unit for each tensor */
    Precision precision;
    OptimizerSettings settings;
    Init init;
    const char *kernels;
    int threads;
    Mesh mesh; /* left out for one process */
    Sharding sharding;
} Setup;

Setup setup_with(StateWidth width);

/* A random combination of settings. Clipping is left out, since sums differ between kernel sets. */
Setup drawn_setup(RandomKey key);

void rig_start(Rig *rig, const Setup *setup);

typedef double GradientAt(int64_t step, int64_t element);
GradientAt wild; /* ten decades of magnitudes, and some blocks of zeros */
GradientAt minus_one, one_nan;

/* Returns whether the update was applied. Among several ranks, each element of the gradient comes
 * from one of them, so that their sum is exact. */
bool rig_step(Rig *rig, GradientAt *gradient_at, int64_t step, double lr);

bool same_bytes(Tensor a, Tensor b);

/* Whether `part` has the bits of `whole`, in the weights and the state that it holds. */
bool same_state(const Rig *whole, const Rig *part);
