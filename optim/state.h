/* optim/state.h: the optimizer's settings, and the state that they give each tensor.
 *
 * A tensor's state is an AdamTensor (kernels/math/adam.h) under every update rule: a first moment
 * m, perhaps a second moment v, and the tensor's own learning-rate factor and weight decay.
 * kernels/math/state_formats.h defines the formats of the moments. */
#pragma once

#include "params/params.h"

/* A moment's format by its width alone: m and v use different codes of the same width. */
typedef enum { WIDTH_FP32, WIDTH_8BIT, WIDTH_4BIT, WIDTH_FP8, WIDTH_COUNT } StateWidth;

/* Which codes of that width. Only dithered codes round at random. The codebooks are torchao's. */
typedef enum {
    CODING_DITHERED,
    CODING_CODEBOOKS,
    CODING_DYNAMIC,
    CODING_LINEAR,
    CODING_COUNT
} Coding;

/* Which elements share a scale. Dithered codes always have a scale for each block. */
typedef enum { SCALES_BLOCKS, SCALES_RANK_1, SCALES_TENSOR } StateScales;

/* PyTorch's parameter groups, as globs over the tensors' names. */
typedef struct {
    Strings freeze, no_decay, fp32_state;
    Strings lr_scale; /* GLOB=FACTOR; the last match wins */
    bool decay_1d;    /* biases and norms decay too */
} GroupRules;

typedef enum { RULE_ADAM, RULE_MUON } RuleName; /* the rows of UPDATE_RULES, in optimizer.c */

typedef struct {
    RuleName rule;
    bool decoupled; /* weight decay, as in AdamW */
    bool amsgrad, muon_gram;
    double beta1, beta2, eps, weight_decay, muon_momentum;
    double max_norm; /* 0 for no clipping */
    StateWidth m_width, v_width;
    bool factors_v;     /* matrices keep Adafactor's row and column statistics in place of v */
    int64_t block_size; /* 0 for each format's default */
    Coding coding;
    StateScales scales;
    bool v_may_vanish; /* a positive v may be stored as zero: see Moment.keep_positive */
    bool like_torchao; /* keep exactly torchao's state, faults included */
    Rounding rounding;
    int64_t seed;
    GroupRules groups;
} OptimizerSettings;

/* Some tensors' state, and the parameter that each belongs to. */
typedef struct {
    AdamTensor *tensors;
    const Param **owners;
    int64_t count;
} TensorList;

/* The format of m, or of v if `second`, in the tensors that are quantised. */
StateFormat optimizer_format(const OptimizerSettings *settings, bool second);

/* Call these three in order. The first checks the globs, and sets Param.frozen and
 * Param.keeps_fp32_state. The second chooses a tensor's formats, and reserves its shard's state. */
bool groups_apply(const GroupRules *rules, Params *params, Error *err);
void state_plan(AdamTensor *t, const OptimizerSettings *settings, const Param *p, bool keeps_v,
                Memory *memory, Place place);
bool groups_scale_lr(TensorList all, const char *rule, const Params *params, Error *err);

/* The bytes in each format, for people: "1.61 MiB in 8bit, 54.0 KiB in fp32". */
typedef struct {
    char text[160];
} StateSummary;

StateSummary state_summary(const AdamTensor *tensors, int64_t count);
