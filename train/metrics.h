/* train/metrics.h: a run's metrics.jsonl, one JSON object a line. docs/formats.md has
 * the fields. */
#pragma once

#include "train/checkpoint/checkpoint.h"
#include "train/evaluate.h"

#define REASON_FINISHED "finished"
#define REASON_NON_FINITE "non-finite"

/* The step at which the run in this folder finished, or 0 if it has not finished. */
bool metrics_finished_at(int64_t *step, const char *run, Arena *arena, Error *err);

/* Opens the file to go on after `step` of `steps`, dropping the lines that will be
 * written again. */
Writer *metrics_open(const char *run, int64_t step, int64_t steps, Arena *arena, Error *err);

/* Replays the validations that the file holds. */
bool metrics_validations(Validations *v, const char *run, Error *err);

/* What `plan --json` and the `start` line share. NULL if memory runs out. */
json_t *metrics_plan(const Trainer *t);

bool metrics_start(Writer *file, const Trainer *t, Error *err);
bool metrics_step(Writer *file, const Trainer *t, int64_t step, const StepResult *result,
                  Error *err);
bool metrics_eval(Writer *file, int64_t step, const Score *score, const Task *task, Error *err);
bool metrics_end(Writer *file, const Trainer *t, int64_t step, const char *reason, Error *err);
