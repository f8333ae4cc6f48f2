/* data/bpe/classes.h: the tokenizer classes of transformers.
 *
 * All but the general one keep only the vocabulary, the merges and the post-processor of a
 * tokenizer.json, and build the other stages themselves. */
#pragma once

#include "data/json.h"

#define GENERAL_CLASS "PreTrainedTokenizerFast"
#define QWEN2_CLASS "Qwen2Tokenizer"

/* In the order in which transformers adds those that a vocabulary lacks. */
enum { BOS_TOKEN, EOS_TOKEN, UNK_TOKEN, SEP_TOKEN, PAD_TOKEN, CLS_TOKEN, MASK_TOKEN, TOKEN_ROLES };

typedef struct {
    const char *name;
    enum { STAGES_OF_FILE, STAGES_OF_GPT2, STAGES_OF_QWEN2, STAGES_OF_LLAMA } stages;
    const char *tokens[TOKEN_ROLES]; /* for the roles that the settings leave out */
    enum { FRAME_OF_FILE, FRAME_NONE, FRAME_CLS_SEP } frame; /* what goes around a text */
    bool normalizes;                                         /* to NFC */
    bool reads_legacy;
    bool resets_special_tokens; /* they lose their lstrip, rstrip, single_word and normalized */
} TokenizerClass;

/* With or without "Fast" at the end of the name. NULL if we do not know the class. */
const TokenizerClass *class_find(const char *name);

/* Whether the class spells tokens as this tokenizer.json does: in bytes, or in characters. */
bool class_suits(const TokenizerClass *type, const json_t *root);

/* Puts the class's stages into a tokenizer.json, as add_prefix_space and legacy ask for them. */
bool class_set_stages(json_t *root, const TokenizerClass *type, const json_t *settings, Error *err);
