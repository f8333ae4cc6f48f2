/* train/cli/report/comparison.h: decides which arms may share an axis, and in what unit.
 *
 * A loss says something only beside one on the same data. A loss per token also needs the same
 * tokenizer, since longer tokens are harder to predict; bits per byte do not. */
#pragma once

#include "train/cli/report/study.h"

typedef struct {
    Study study;      /* the arms, in the order of the whole study */
    Metric metric;    /* the one that was asked for, or bits per byte in place of validation loss */
    const char *data; /* the first path of what they were scored on */
    const char *tokenizer; /* if that sets them apart from other arms on this data; or NULL */
} Comparison;

typedef struct {
    Comparison *items;
    int64_t count;
} Comparisons;

/* Puts each arm that has a result for `metric` into one comparison. Metrics that say nothing of a
 * model's quality, such as speed, give at most one. */
bool comparisons_find(Comparisons *all, const Study *study, Metric metric, Arena *arena,
                      Error *err);
