/* model/arch/shape.h: what fixes a transformer. A Family is an architecture: the choices that all
 * its models share. A ModelShape is one model: a family, and the settings of a config.json. */
#pragma once

#include "base/error.h"
#include "kernels/kernels.h"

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
 * context, a model may divide those frequencies by `factor`. Linear scaling divides them all. Llama
 * 3 and YaRN (arXiv 2309.00071) divide those of the pairs that make under `few_turns` in the
 * original context, spare those that make over `many_turns`, and blend between. */
typedef enum { ROPE_UNSCALED, ROPE_LINEAR, ROPE_LLAMA3, ROPE_YARN } RopeScaling;

typedef struct {
    double theta;
    RopeScaling scaling;
    double factor;
    double context;               /* the original context */
    double few_turns, many_turns; /* YaRN calls them beta_slow and beta_fast */
    double attention_factor;      /* YaRN multiplies q and k by this */
    bool truncates;               /* YaRN's blend starts and ends at whole pairs */
} RopeConfig;

typedef struct {
    int32_t family; /* a row of FAMILIES, and no pointer, because ranks send shapes to each other */
    int64_t layers;
    int64_t d_model; /* C */
    int64_t heads, kv_heads, head_size;
    int64_t d_ff;        /* F: the width inside the MLP */
    int64_t vocab;       /* V: the tokens, or an image's classes */
    int64_t max_seq_len; /* the most positions; for an image, its patches and the class token */
    int64_t image_size, patch_size, channels;
    int64_t query_scalar; /* attention's scores are divided by its root; 0 stands for head_size */
    Activation activation;
    double norm_eps;
    int32_t padding; /* nn.Embedding's padding_idx, or NO_ID */
    bool qkv_bias, attention_out_bias, mlp_bias;
    bool tied;             /* the LM head's weight is the token table */
    bool stable_embedding; /* a LayerNorm follows the lookup (arXiv 2110.02861) */

    /* What may differ by layer. layer_spec puts it together. */
    RopeConfig rope;
    RopeConfig local_rope; /* of the layers that slide; its theta is 0 if they too use `rope` */
    int64_t window;        /* of the layers that slide */
    bool slides[MAX_LAYERS], skips_rope[MAX_LAYERS];
} ModelShape;

typedef enum { NO_ROPE, GLOBAL_ROPE, LOCAL_ROPE, ROPE_COUNT } RopeId;

typedef struct {
    int32_t window; /* a query sees this many keys, the last being its own; 0 for no limit */
    RopeId rope;
} LayerSpec;

LayerSpec layer_spec(const ModelShape *shape, int64_t layer);

enum { MAX_PARTS = 3 }; /* of a linear layer */

/* Hugging Face's names for the layers. A NULL is a layer that the family lacks. */
typedef struct {
    const char *body; /* starts every name but the classifier's; a headless file leaves it off */
    const char *tokens, *positions, *final_norm, *classifier;
    const char *block; /* a block's names are body, block, its number, and one of those below */
    const char *attention_norm, *q_norm, *k_norm, *attention_out, *attention_post_norm;
    const char *mlp_norm, *down, *mlp_post_norm;
    const char *qkv[MAX_PARTS]; /* one layer for all three, or one for each */
    const char *up[MAX_PARTS];  /* two layers if the MLP is gated, the gate first */
} LayerNames;

/* config.json's key for each member of a ModelShape. With a NULL, the default always holds. */
typedef struct {
    const char *layers, *d_model, *heads, *kv_heads, *head_size, *d_ff, *vocab, *max_seq_len;
    const char *image_size, *patch_size, *channels, *query_scalar, *activation, *norm_eps;
    const char *padding, *qkv_bias, *attention_out_bias, *mlp_bias, *tied;
    const char *uses_window; /* a switch, off by default, without which there is no window */
    const char *refused[4];  /* settings that nibble implements only as null or false */
} ConfigKeys;

/* Which layers have a sliding window, unless config.json lists them in layer_types. */
typedef enum {
    SLIDE_NEVER,
    SLIDE_ALWAYS,
    SLIDE_FROM_NTH,     /* all but the first n, which is max_window_layers */
    SLIDE_BUT_EACH_NTH, /* all but every nth, which is sliding_window_pattern */
    SLIDE_WITHOUT_ROPE,
} SlidingRule;

typedef enum { PRE_NORM, POST_NORM, PRE_AND_POST_NORM } NormPlacement; /* around each branch */
typedef enum { NO_QK_NORM, QK_NORM_EACH_HEAD, QK_NORM_ALL_HEADS } QkNormKind;

/* What llama.cpp's code for an architecture takes, beyond the family's defaults. Without the flag,
 * `nibble export` refuses such a model, or finds another way. */
typedef enum {
    GGUF_BIASES = 1,        /* in any linear layer */
    GGUF_HEAD_SIZE = 2,     /* other than C / H */
    GGUF_TIED_HEAD = 4,     /* with no second copy of the token table */
    GGUF_ROPE_DIVISORS = 8, /* for Llama 3's scaling */
    GGUF_WINDOW = 16,       /* in all layers but every nth, which may have their own RoPE */
} GgufFeature;

/* The descriptor of an architecture. model/arch/families.c has one for each. */
typedef struct {
    const char *type;       /* config.json's model_type */
    const char *title;      /* for people */
    const char *class_name; /* in transformers */
    const LayerNames *names;
    ConfigKeys keys;

    /* transformers' defaults. A kv_heads, head_size or d_ff of 0 follows from the other sizes. */
    ModelShape defaults;
    int32_t eos;               /* or NO_ID */
    const char *preset_config; /* JSON: other settings for a config.json that nibble starts */
    const char
        *tokenizer_class; /* AutoTokenizer's, if the files name none; NULL is the general one */
    bool forces_tokenizer_class; /* whatever the files name */

    NormKind norm;
    NormPlacement norm_placement;
    QkNormKind qk_norm;
    bool gated;            /* the MLP computes f(gate) * up */
    bool scales_embedding; /* by sqrt(C) */
    bool rotary;           /* RoPE, in place of a position table */
    bool sees_images;      /* classifies patches, with bidirectional attention */
    bool transposed;       /* the blocks' matrices are (out, in) */
    SlidingRule sliding;
    int64_t sliding_n;        /* the default for that rule's n */
    int64_t no_rope_interval; /* by default every nth layer skips RoPE; 0 if no layer may */

    const char *gguf_name;      /* llama.cpp's general.architecture; NULL if it has none */
    bool gguf_interleaves_rope; /* llama.cpp pairs neighbours, so q's and k's rows are permuted */
    unsigned gguf_takes;        /* of GgufFeature */
    int64_t gguf_width_scaled_layers; /* with so many layers, llama.cpp's query_scalar is C / H */
} Family;

extern const Family FAMILIES[];              /* ends with a row that has no type */
const Family *family_find(const char *type); /* NULL if there is none */

static inline const Family *family_of(const ModelShape *shape) {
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
    return shape->d_ff * (family_of(shape)->gated ? 2 : 1);
}

/* The numbers in one patch of an image. */
static inline int64_t patch_width(const ModelShape *shape) {
    return shape->channels * shape->patch_size * shape->patch_size;
}

/* The family's defaults, in which no layer yet slides or skips RoPE. */
ModelShape shape_of_family(const Family *family);

/* Gives an image model another size, and the positions that go with it. Pixels beyond the last
 * whole patch are not seen. */
void shape_set_image_size(ModelShape *shape, int64_t image_size);

typedef struct {
    const char *name, *type;
    int64_t layers, width, heads, kv_heads, hidden, vocab;
    int64_t context; /* or an image's size */

    /* Each of these is optional. */
    int64_t patch_size, head_size;
    double theta, norm_eps;
    int32_t eos;
    bool tied;
} Preset;

extern const Preset PRESETS[]; /* ends with a row that has no name */
const Preset *preset_find(const char *name);

/* A resized preset keeps the ratios of d_ff and of the queries' width to the width, and the GQA
 * group size if that fits. */
ModelShape preset_shape(const Preset *preset, int64_t layers, int64_t width, int64_t heads);

/* For MFU, as llm.c counts it: the matmuls and attention of a training step, with nothing added for
 * recomputation or taken off for frozen tensors. */
double model_flops_per_token(const ModelShape *shape, int64_t seq_len);
