/* train/generate.h: autoregressive sampling, with a KV cache, temperature, top-k and top-p. */
#pragma once

#include "train/trainer.h"

/* Prints the configured prompt and its continuation, up to an end token. The model must have
 * passed check_reads_text. */
bool generate(Trainer *t, FILE *out, Error *err);
