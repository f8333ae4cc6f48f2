/* train/cli/report/study.h: the runs of one report. Runs that differ only in their seed form an
 * arm, as in an experiment, and arms whose losses can be compared share a panel. */
#pragma once

#include "train/cli/report/record.h"

/* Runs with the same number of ranks, whose settings differ only in `seed` and `out`. */
typedef struct {
    const char *label;
    int64_t series; /* the arm's index in the whole study, which selects its colour */
    RunRecord **runs;
    int64_t count;
    int64_t next; /* a later arm that differs only in its number of ranks, or 0 */
} Arm;

typedef struct {
    Arm *arms; /* in the order in which they were first named */
    int64_t arm_count;
    RunRecord **runs;
    int64_t run_count;
} Study;

/* A folder that is named twice counts once. */
bool study_read(Study *study, const Strings *folders, Arena *arena, Error *err);

/* Whether the runs disagree on this row of OPTIONS. */
bool study_varies(const Study *study, const Option *option);

/* Whether any run has logged this metric after an update. */
bool study_has(const Study *study, Metric metric);

/* Losses can be compared only on the same data. Losses per token also need the same tokenizer,
 * because longer tokens are harder to predict; bits per byte do not. */
typedef struct {
    Study study;           /* the arms, in the order of the whole study */
    Metric metric;         /* as requested, or bits per byte in place of validation loss */
    const char *data;      /* the first path of the data that the metric was measured on */
    const char *tokenizer; /* NULL unless other arms on this data have another one */
} Comparison;

typedef struct {
    Comparison *items;
    int64_t count;
} Comparisons;

/* Puts each arm that has a result for `metric` into one comparison. Metrics that say nothing of a
 * model's quality, such as speed, give at most one. */
bool comparisons_find(Comparisons *all, const Study *study, Metric metric, Arena *arena,
                      Error *err);
