/* train/evaluate.h: the loss, and the task's metric, over a data set. */
#pragma once

#include "data/json.h"
#include "train/trainer.h"

/* Adds one micro-batch from each rank to *score, from sample number score->samples on. */
bool evaluate_batch(Score *score, Trainer *t, const Dataset *data, Error *err);

/* The whole data set, with a progress line. A signal stops it early, with fewer samples visited. */
bool evaluate(Score *score, Trainer *t, const Dataset *data, Error *err);

/* Both give the loss, the task's metric, and bits per byte where the text's bytes are known. */
void score_add_to_json(json_t **object, const Score *score, const Task *task);

typedef struct {
    char text[1024]; /* a double may print as over 300 digits */
} ScoreSummary;

ScoreSummary describe_score(const Score *score, const Task *task);
