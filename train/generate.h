/* train/generate.h: autoregressive sampling, with a KV cache, temperature, top-k and top-p.
 * The model must have passed check_reads_text. */
#pragma once

#include "train/trainer.h"

/* Prints the configured prompt and its continuation, up to an end token. */
bool generate(Trainer *t, FILE *out, Error *err);

/* How much of Trainer.context is in use. Start it as zeros. */
typedef struct {
    int64_t count;  /* of tokens */
    int64_t cached; /* the first so many have their keys and values in the KV cache */
    int64_t draws;  /* the tokens sampled so far, which index the random numbers */
} Window;

/* Prints the continuation of `prompt`, which must fit seq_len, and adds its text to `reply`. Where
 * the prompt starts as the window's last text did, that part of the KV cache is used again. */
bool generate_reply(Vector *reply, Trainer *t, Window *window, TokenIds prompt, FILE *out,
                    Error *err);
