/* data/bpe/settings.h: what the files beside a tokenizer.json say, read as transformers 5 does.
 *
 * They name a class, give tokens roles such as eos_token, and may list added tokens that
 * tokenizer.json lacks. add_bos_token and add_eos_token have no effect beside a tokenizer.json. */
#pragma once

#include "data/bpe/classes.h"

typedef struct {
    json_t *values;       /* tokenizer_config.json, with what special_tokens_map.json overrides */
    const json_t *listed; /* added_tokens.json, or NULL */
    const TokenizerClass *type;
} Settings;

extern const char *const ROLE_KEYS[TOKEN_ROLES]; /* "bos_token", and so on */

/* The three files' objects; the last two may be NULL. `config` becomes the values. */
bool settings_merge(Settings *settings, json_t *config, json_t *special_tokens,
                    const json_t *added_tokens, Error *err);

/* The spelling of the token that has this role, or no data. */
Bytes settings_token(const Settings *settings, int role);

/* Every added token, as entries of tokenizer.json's added_tokens, in the order of their ids. `own`
 * is that file's list. After the first *listed come those that only have a role. The message of a
 * failure is a phrase, for the caller to put in a sentence. */
const json_t *settings_added_tokens(int64_t *listed, const Settings *settings, const json_t *own,
                                    Arena *arena, Error *err);
