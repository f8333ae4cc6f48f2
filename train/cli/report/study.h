/* train/cli/report/study.h: the runs of one report, gathered into arms and given short names. */
#pragma once

#include "train/cli/report/record.h"

/* Runs on as many ranks whose settings differ only in `seed` and `out`. */
typedef struct {
    const char *label;
    int64_t series; /* its place among all arms, which gives its colour */
    RunRecord **runs;
    int64_t count;
    int64_t next; /* a later arm with the same settings on other ranks, or 0 */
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

/* Whether any run has logged this after an update. */
bool study_has(const Study *study, Metric metric);
