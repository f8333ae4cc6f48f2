/* model/shape.h: the numbers that fix a transformer, and the presets. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Limits, far above any published model, under which no product of two sizes overflows. */
enum {
    MAX_LAYERS = 1 << 10,
    MAX_WIDTH = 1 << 20,
    MAX_HIDDEN = 4 * MAX_WIDTH,
    MAX_VOCAB = 1 << 26,
    MAX_CONTEXT = 1 << 24,
};

typedef struct {
    int64_t layers;
    int64_t width; /* C */
    int64_t heads;
    int64_t hidden;  /* the width inside a block's MLP */
    int64_t vocab;   /* V */
    int64_t context; /* positions that have an embedding */
    double norm_eps;
    bool tied; /* the head scores tokens with the embedding table */
} ModelShape;

typedef struct {
    const char *name;
    int64_t layers, width, heads, vocab, context;
} Preset;

/* Ends with a row that has no name. */
extern const Preset PRESETS[];

const Preset *preset_find(const char *name);
ModelShape preset_shape(const Preset *preset);

/* The arithmetic of a training step, as llm.c counts it: matrix products and causal attention, with
 * nothing added for recomputation or taken off for frozen tensors. */
double model_flops_per_token(const ModelShape *shape, int64_t seq_len);
