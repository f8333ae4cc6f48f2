/* train/generate.h: text from a model, one token at a time. */
#pragma once

#include "train/trainer.h"

/* Prints the configured prompt and its continuation, up to an end token. The model reads bytes. */
bool generate(Trainer *t, const ModelCard *card, FILE *out, Error *err);
