/* model/hf/special_tokens.h: the one set of special tokens that training, sampling and saved files
 * use.
 *
 * A model's tokenizer, config.json and generation_config.json may each name their own. As in
 * transformers' Trainer, the tokenizer's count, and the others' end tokens still stop sampling. */
#pragma once

#include "model/hf/metadata.h"

/* Fills in the model's end tokens, its BOS and its padding token, and has the tokenizer's files
 * name the end token. Call it once, when the metadata has its tokenizer. The first end token may be
 * NO_ID, or beyond the embeddings: whoever needs it must refuse that. */
bool special_tokens_resolve(ModelMetadata *meta, Arena *arena, Error *err);

/* Puts them into a config.json, which becomes NULL if memory runs out. */
void special_tokens_set_config(json_t **config, const ModelMetadata *meta);

/* Writes generation_config.json, if the model came with one or has several end tokens. */
bool special_tokens_write_generation(const ModelMetadata *meta, const char *folder, Arena *arena,
                                     Error *err);
