/* train/score.h: the loss over a whole data set. */
#pragma once

#include "train/trainer.h"

/* Shows its progress. Stops early, with fewer samples scored, once a signal has been noted. */
bool score_dataset(Score *score, Trainer *t, const Dataset *data, Error *err);

/* What is given beside the loss: perplexity, or for images accuracy. */
typedef struct {
    const char *name;
    double value;
    int decimals; /* that are worth showing */
} Quality;

Quality score_quality(const Score *score, const Dataset *data);
