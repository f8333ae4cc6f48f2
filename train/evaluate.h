/* train/evaluate.h: the loss over a whole data set. */
#pragma once

#include "train/trainer.h"

/* The tokenizer that says how many bytes of text a token stands for, or NULL if there is none that
 * nibble can run. */
const Tokenizer *score_tokenizer(const ModelMetadata *meta);

/* Shows its progress. Stops early, with fewer samples scored, once a signal has been noted. */
bool score_dataset(Score *score, Trainer *t, const Dataset *data, const Tokenizer *tokenizer,
                   Error *err);

/* Both give the loss, with the accuracy of images, or with the perplexity of text and its bits per
 * byte where those are known. */
void score_add_to_json(json_t **object, const Score *score, const Dataset *data);

typedef struct {
    char text[1024]; /* a double may print as over 300 digits */
} ScoreSummary;

ScoreSummary describe_score(const Score *score, const Dataset *data);
