/* optim/optimizer.h: Adam, AdamW and Muon, with state in 32, 8 or 4 bits, or factored.
 *
 * state.c decides what each tensor keeps, and optimizer.c when it is updated. kernels/math/adam.h
 * and kernels/math/muon.h are the mathematics of the updates, and kernels/math/state_formats.h that
 * of the state. */
#pragma once

#include "optim/adafactor.h"
#include "optim/groups.h"
#include "optim/muon_rounds.h"
#include "optim/tensor_scales.h"

/* A format by its width alone: m and v use different codes of the same width. */
typedef enum { WIDTH_FP32, WIDTH_8BIT, WIDTH_4BIT, WIDTH_FP8, WIDTH_COUNT } StateWidth;

/* Which codes of that width. All but the first round to nearest, and the second are torchao's. */
typedef enum {
    CODING_DITHERED,
    CODING_CODEBOOKS,
    CODING_DYNAMIC,
    CODING_LINEAR,
    CODING_COUNT
} Coding;

/* What shares a scale. Dithered codes have only blocks. */
typedef enum { SCALES_BLOCKS, SCALES_RANK_1, SCALES_TENSOR } StateScales;

typedef struct {
    bool decoupled; /* AdamW */
    bool amsgrad;
    bool uses_muon; /* for the blocks' matrices */
    double beta1, beta2, eps, weight_decay, muon_momentum;
    double max_norm; /* 0 for no clipping */
    StateWidth m_width, v_width;
    bool factors_v;     /* of matrices, in place of v_width */
    int64_t block_size; /* 0 for each format's own */
    Coding coding;
    StateScales scales;
    bool v_may_vanish; /* without Moment.keep_positive */
    bool like_torchao; /* its exact state, faults included */
    Rounding rounding;
    int64_t seed;
    GroupRules groups;
} OptimizerSettings;

/* The format of m, or of v, in the tensors that are quantised. */
StateFormat optimizer_format(const OptimizerSettings *settings, bool second);

typedef struct {
    OptimizerSettings settings;
    Params *params;
    AdamTensor *tensors; /* one for each parameter that trains, in order */
    const Param **owners;
    int64_t count;
    Trained *units;     /* each unit's part of those */
    AdamTensor *listed; /* room to list a unit's */
    AdafactorScratch factored;
    TensorScalesScratch wide;
    MuonRounds muon;

    double lr;       /* of this step */
    int64_t updates; /* made so far: a skipped step is not one */
    /* [0] is the gradient's squared norm. An update in backward cannot wait for that, and uses
     * [1 + n] for unit n's in its place. */
    double *grad_squares; /* on the device */
    double *seen_squares; /* their copy on the host */
} Optimizer;

/* Freezes what the groups say, so it must come before params_reserve. */
bool optimizer_plan(Optimizer *opt, const OptimizerSettings *settings, Params *params,
                    Memory *memory, Error *err);

/* A step is: begin, the backward passes, update, a wait for the stream, finish. Under
 * Params.update_in_backward, the backward pass updates each unit, and there is no separate update.
 */
void optimizer_begin(Optimizer *opt, double lr);
bool optimizer_update(Optimizer *opt, Error *err);

/* Nothing is changed by a gradient that is not finite. */
typedef struct {
    double grad_norm;
    bool skipped;          /* the whole step */
    int64_t skipped_units; /* of a step that updated others in backward */
} UpdateResult;

UpdateResult optimizer_finish(Optimizer *opt);

/* What a rank sends to the others for one update, from the plan alone. */
int64_t optimizer_traffic(const Optimizer *opt);

/* The bytes in each format, for people: "1.61 MiB in 8bit, 54.0 KiB in fp32". */
typedef struct {
    char text[160];
} StateSummary;

StateSummary describe_state(const Optimizer *opt);
