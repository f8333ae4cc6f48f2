/* model/arch/shape.h: the architectures, the sizes that fix a transformer, and the presets. */
#pragma once

#include "base/error.h"
#include "kernels/kernels.h"

typedef enum { FAMILY_GPT2, FAMILY_LLAMA, FAMILY_QWEN2, FAMILY_VIT, FAMILY_COUNT } Family;

enum { MAX_PARTS = 3 }; /* of a linear layer */

/* Hugging Face's names for the layers. A NULL is a layer that the family lacks. */
typedef struct {
    const char *body; /* starts every name but the classifier's; a headless file leaves it off */
    const char *tokens, *positions, *final_norm, *classifier;
    const char *block; /* a block's names are body, block, its number, and one of those below */
    const char *attention_norm, *attention_out, *mlp_norm, *down;
    const char *qkv[MAX_PARTS]; /* one layer for all three, or one for each */
    const char *up[MAX_PARTS];  /* two layers if the MLP is gated, the gate first */
} LayerNames;

/* An architecture is a row of choices for the one transformer. */
typedef struct {
    const char *type;       /* config.json's model_type */
    const char *title;      /* for people */
    const char *class_name; /* in transformers */
    const LayerNames *names;
    NormKind norm;
    double norm_eps;       /* transformers' default */
    Activation activation; /* likewise */
    bool rotary;           /* RoPE, in place of a position table */
    bool sees_images;      /* classifies patches, with bidirectional attention */
    bool transposed;       /* the blocks' matrices are (out, in) */
} FamilyTraits;

extern const FamilyTraits FAMILIES[FAMILY_COUNT];

/* Limits, far above any published model, under which no product of two sizes overflows. */
enum {
    MAX_LAYERS = 1 << 10,
    MAX_WIDTH = 1 << 20,
    MAX_HIDDEN = 4 * MAX_WIDTH,
    MAX_VOCAB = 1 << 26,
    MAX_CLASSES = 1 << 20,
    MAX_CONTEXT = 1 << 24,
};

/* RoPE rotates pair d of a head by theta^(-2d / D) radians for each position. To extend its
 * context, a model may divide those frequencies by `factor`. Llama 3 does that only to pairs that
 * make under `few_turns` in its original context, not to those that make over `many_turns`, and
 * blends between. */
typedef struct {
    double theta;
    double factor;  /* 1 for none */
    double context; /* the original context; 0 scales every pair */
    double few_turns, many_turns;
} RopeConfig;

typedef struct {
    Family family;
    int64_t layers;
    int64_t d_model; /* C */
    int64_t heads, kv_heads, head_size;
    int64_t d_ff;        /* F: the width inside the MLP */
    int64_t vocab;       /* V: the tokens, or an image's classes */
    int64_t max_seq_len; /* the most positions; for an image, its patches and the class token */
    int64_t image_size, patch_size, channels;
    Activation activation;
    RopeConfig rope;
    double norm_eps;
    int32_t padding; /* nn.Embedding's padding_idx, or NO_ID */
    bool qkv_bias, attention_out_bias, mlp_bias;
    bool tied;             /* the LM head's weight is the token table */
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

/* The columns of the MLP's up projection: twice d_ff if the MLP is gated. */
static inline int64_t up_width(const ModelShape *shape) {
    return shape->d_ff * (family_of(shape)->names->up[1] ? 2 : 1);
}

/* The numbers in one patch of an image. */
static inline int64_t patch_width(const ModelShape *shape) {
    return shape->channels * shape->patch_size * shape->patch_size;
}

/* transformers' defaults for the family, without any sizes. */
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

extern const Preset PRESETS[]; /* ends with a row that has no name */
const Preset *preset_find(const char *name);

/* A resized preset keeps the ratio of d_ff to the width, and the GQA group size if that fits. */
ModelShape preset_shape(const Preset *preset, int64_t layers, int64_t width, int64_t heads);

/* For MFU, as llm.c counts it: the matmuls and attention of a training step, with nothing added for
 * recomputation or taken off for frozen tensors. */
double model_flops_per_token(const ModelShape *shape, int64_t seq_len);
