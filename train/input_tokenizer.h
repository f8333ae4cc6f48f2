/* train/input_tokenizer.h: what --tokenizer and --vocab-size do to a model of text. */
#pragma once

#include "train/config.h"

/* Gives the model the tokenizer that the options ask for. Random weights take their vocabulary's
 * size and their end token from it; trained ones must have a row for each of its ids. */
bool settle_tokenizer(ModelCard *card, const Config *config, Pool *pool, Error *err);
