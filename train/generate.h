/* train/generate.h: text from a model, one token at a time. */
#pragma once

#include "train/trainer.h"

/* Prints the configured prompt and its continuation, up to an end token. The model must have
 * passed check_reads_text. */
bool generate(Trainer *t, const ModelMetadata *meta, FILE *out, Error *err);
