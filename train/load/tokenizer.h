/* train/load/tokenizer.h: what --tokenizer and --vocab-size do to a model of text. */
#pragma once

#include "train/config/config.h"

/* Gives the model the tokenizer that the options ask for, and resolves its special tokens. Random
 * weights take their vocabulary's size from it; trained ones must have a row for each of its ids.
 */
bool settle_tokenizer(ModelMetadata *meta, const Config *config, Arena *arena, Error *err);

/* The same for a checkpoint, which keeps its tokenizer. */
bool settle_saved_tokenizer(ModelMetadata *meta, const Config *config, Arena *arena, Error *err);
