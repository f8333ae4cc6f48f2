/* model/arch/shape.h: the numbers that fix a transformer, and the presets. */
#pragma once

#include "base/error.h"
#include "model/arch/family.h"

/* Limits, far above any published model, under which no product of two sizes overflows. */
enum {
    MAX_LAYERS = 1 << 10,
    MAX_WIDTH = 1 << 20,
    MAX_HIDDEN = 4 * MAX_WIDTH,
    MAX_VOCAB = 1 << 26,
    MAX_CLASSES = 1 << 20,
    MAX_CONTEXT = 1 << 24,
};

/* Pair d of a head of size D turns by theta^(-2d / D) for each position. To reach past the context
 * that it was trained on, a model may slow some pairs by `factor`: those that make under
 * `few_turns` in that context fully, those that make over `many_turns` not at all, and the rest in
 * between. */
typedef struct {
    double theta;
    double factor;  /* 1 for none */
    double context; /* 0 slows every pair fully */
    double few_turns, many_turns;
} RopeConfig;

typedef struct {
    Family family;
    int64_t layers;
    int64_t d_model; /* C */
    int64_t heads, kv_heads, head_size;
    int64_t d_ff;        /* the width inside a block's MLP */
    int64_t vocab;       /* V: the tokens, or an image's classes */
    int64_t max_seq_len; /* the most positions; for an image, its patches and the class token */
    int64_t image_size, patch_size, channels;
    Activation activation;
    RopeConfig rope;
    double norm_eps;
    int32_t padding; /* a token whose embedding does not learn from being read, or NO_ID */
    bool qkv_bias, attention_out_bias, mlp_bias;
    bool tied;             /* the head scores tokens with the embedding table */
    bool stable_embedding; /* a LayerNorm follows the lookup (arXiv 2110.02861) */
} ModelShape;

static inline const FamilyTraits *family_of(const ModelShape *shape) {
    return &FAMILIES[shape->family];
}

static inline bool sees_images(const ModelShape *shape) {
    return family_of(shape)->sees_images;
}

/* The columns of the queries, of the keys or the values, and of all three. */
static inline int64_t query_width(const ModelShape *shape) {
    return shape->heads * shape->head_size;
}

static inline int64_t key_width(const ModelShape *shape) {
    return shape->kv_heads * shape->head_size;
}

static inline int64_t qkv_width(const ModelShape *shape) {
    return query_width(shape) + 2 * key_width(shape);
}

/* The columns that the MLP widens to: twice `hidden` if it is gated. */
static inline int64_t up_width(const ModelShape *shape) {
    return shape->d_ff * (family_of(shape)->names->up[1] ? 2 : 1);
}

/* The numbers in one patch of an image. */
static inline int64_t patch_width(const ModelShape *shape) {
    return shape->channels * shape->patch_size * shape->patch_size;
}

/* What a family has where nothing else is said. It has no sizes. */
ModelShape shape_of_family(Family family);

/* Gives an image model another size, and the positions that go with it. Pixels beyond the last
 * whole patch are not seen. */
void shape_set_image_size(ModelShape *shape, int64_t image_size);

typedef struct {
    const char *name;
    Family family;
    int64_t layers, width, heads, kv_heads, hidden, vocab;
    int64_t context; /* or an image's size */
    int64_t patch_size;
    double theta;
} Preset;

/* Ends with a row that has no name. */
extern const Preset PRESETS[];

const Preset *preset_find(const char *name);

/* With another width, the MLP keeps its proportion. With other heads, so do the groups if
 * they can. */
ModelShape preset_shape(const Preset *preset, int64_t layers, int64_t width, int64_t heads);

/* The arithmetic of a training step, as llm.c counts it: matrix products and attention, with
 * nothing added for recomputation or taken off for frozen tensors. */
double model_flops_per_token(const ModelShape *shape, int64_t seq_len);
