/* data/bpe/settings.h: what the files beside a tokenizer.json say, read as transformers 5 does.
 *
 * They name a class, give tokens roles such as eos_token, and may list added tokens that
 * tokenizer.json lacks. add_bos_token and add_eos_token have no effect beside a tokenizer.json. */
#pragma once

#include "data/json.h"

/* The tokenizer classes of transformers. All but the general class, PreTrainedTokenizerFast,
 * keep only the vocabulary, the merges and the post-processor of a tokenizer.json, and build the
 * other stages themselves. */

#define GENERAL_CLASS "PreTrainedTokenizerFast"

/* In the order in which transformers adds those that a vocabulary lacks. */
enum { BOS_TOKEN, EOS_TOKEN, UNK_TOKEN, SEP_TOKEN, PAD_TOKEN, CLS_TOKEN, MASK_TOKEN, TOKEN_ROLES };

typedef struct {
    const char *name;
    enum {
        STAGES_OF_FILE,
        STAGES_OF_GPT2,
        STAGES_OF_QWEN2,
        STAGES_OF_LLAMA,
        STAGES_OF_GEMMA
    } stages;
    const char *tokens[TOKEN_ROLES]; /* defaults for roles that the settings omit */
    enum { FRAME_OF_FILE, FRAME_NONE, FRAME_CLS_SEP } frame; /* tokens around a text */
    bool normalizes;                                         /* to NFC */
    bool reads_legacy;
    bool resets_special_tokens; /* clears their lstrip, rstrip, single_word and normalized */
} TokenizerClass;

/* Finds a class by name, with or without the suffix "Fast"; NULL if it is unknown. */
const TokenizerClass *class_find(const char *name);

/* Whether the class spells tokens as this tokenizer.json does: in bytes, or in characters. */
bool class_suits(const TokenizerClass *type, const json_t *root);

/* Puts the class's stages into a tokenizer.json, as add_prefix_space and legacy ask for them. */
bool class_set_stages(json_t *root, const TokenizerClass *type, const json_t *settings, Error *err);

typedef struct {
    json_t *values;       /* tokenizer_config.json, with what special_tokens_map.json overrides */
    const json_t *listed; /* added_tokens.json, or NULL */
    const TokenizerClass *type;
} Settings;

extern const char *const ROLE_KEYS[TOKEN_ROLES]; /* "bos_token", and so on */

/* Merges tokenizer_config.json, special_tokens_map.json and added_tokens.json. The last two may
 * be NULL. `config` is modified, and becomes settings->values. */
bool settings_merge(Settings *settings, json_t *config, json_t *special_tokens,
                    const json_t *added_tokens, Error *err);

/* The spelling of the token that has this role, or no data. */
Bytes settings_token(const Settings *settings, int role);

/* Returns all added tokens in order of id, as entries like those of `own`, the added_tokens of
 * tokenizer.json. Entries after the first *listed exist only to fill a role. An error message is
 * a phrase that follows "the tokenizer has". */
const json_t *settings_added_tokens(int64_t *listed, const Settings *settings, const json_t *own,
                                    Arena *arena, Error *err);
