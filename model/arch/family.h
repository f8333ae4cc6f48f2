/* model/arch/family.h: the architectures, each a row of choices for the one transformer. */
#pragma once

#include "kernels/kernels.h"

typedef enum { FAMILY_GPT2, FAMILY_LLAMA, FAMILY_QWEN2, FAMILY_VIT, FAMILY_COUNT } Family;

enum { MAX_PARTS = 3 };

/* Hugging Face's names for the layers. A NULL is a layer that the family lacks. */
typedef struct {
    const char *body; /* starts every name but the classifier's; a headless file leaves it off */
    const char *tokens, *positions;
    const char *block; /* comes before a block's number, and that before the next six */
    const char *attention_norm, *attention_out, *mlp_norm, *down;
    const char *qkv[MAX_PARTS]; /* one layer for all three, or one for each */
    const char *up[MAX_PARTS];  /* a second layer's output multiplies the first's activation */
    const char *final_norm, *classifier;
} LayerNames;

typedef struct {
    const char *type;       /* config.json's model_type */
    const char *title;      /* for people */
    const char *class_name; /* in transformers */
    NormKind norm;
    bool rotary;      /* positions turn queries and keys, and have no embedding */
    bool sees_images; /* it classifies patches, and attends both ways */
    bool transposed;  /* the blocks' matrices are (out, in) */
    const LayerNames *names;
} FamilyTraits;

extern const FamilyTraits FAMILIES[FAMILY_COUNT];
