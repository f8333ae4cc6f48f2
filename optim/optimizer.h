/* optim/optimizer.h: Adam, AdamW and Muon, with state in 32, 8 or 4 bits, or factored.
 *
 * state.c decides what each tensor keeps. optimizer.c decides when each tensor is updated, and by
 * which rule. The mathematics is in kernels/math/: adam.h, muon.h and state_formats.h. */
#pragma once

#include "optim/muon.h"

typedef struct {
    OptimizerSettings settings;
    Params *params;
    AdamTensor *tensors; /* one for each parameter that trains, in order */
    const Param **owners;
    int64_t count;
    TensorList scratch; /* for listing some of a unit's tensors */
    TensorStats stats;
    MuonRounds muon;

    double lr;       /* of this step */
    int64_t updates; /* made so far, not counting skipped steps */
    /* [0] is the gradient's squared norm. An update in backward cannot wait for the whole gradient,
     * so it uses [1 + n], the squared norm of unit n alone. */
    double *grad_squares; /* on the device */
    double *host_squares; /* a copy on the host */
    int64_t norm_bytes;   /* the size of each */
} Optimizer;

/* Freezes the parameters that the settings name, so it must come before params_reserve. */
bool optimizer_plan(Optimizer *opt, const OptimizerSettings *settings, Params *params,
                    Memory *memory, Error *err);

/* A gradient that is not finite changes nothing. */
typedef struct {
    double grad_norm;
    bool skipped;          /* the whole step */
    int64_t skipped_units; /* in a step that updated other units in backward */
} UpdateResult;

/* A step is: begin, the backward passes, update, a wait for the stream, finish. Under
 * Params.update_in_backward the backward pass updates each unit, so leave out optimizer_update. */
void optimizer_begin(Optimizer *opt, double lr);
bool optimizer_update(Optimizer *opt, Error *err);
UpdateResult optimizer_finish(Optimizer *opt);

/* The bytes that this rank will send to the others in one update. */
int64_t optimizer_traffic(const Optimizer *opt);
