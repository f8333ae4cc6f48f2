/* train/metrics.h: a run's metrics.jsonl, one JSON object a line. docs/formats.md has
 * the fields. */
#pragma once

#include "data/json.h"
#include "train/evaluate.h"

#define METRICS_FILE "metrics.jsonl"
#define REASON_FINISHED "finished"
#define REASON_NON_FINITE "non-finite"

/* The step at which the run in this folder finished, or 0 if its last line says nothing so. */
bool metrics_finished_at(int64_t *step, const char *run, Arena *arena, Error *err);

/* Opens the file to go on after `step` of `steps`, dropping the lines that will be
 * written again. */
Writer *metrics_open(const char *run, int64_t step, int64_t steps, Arena *arena, Error *err);

/* What a run's validations have come to. A step is -1 where there is none. */
typedef struct {
    int64_t last_step, lowest_step;
    double last_loss, lowest_loss;
    int64_t kept_step; /* of the weights in DIR/best */
} Validations;

/* Returns whether no earlier loss was lower. */
bool validations_add(Validations *v, int64_t step, double loss);

/* Adds up those that the file holds. */
bool metrics_validations(Validations *v, const char *run, Error *err);

/* What `plan --json` and the `start` line share. NULL if memory runs out. */
json_t *metrics_plan(const Trainer *t);

bool metrics_start(Writer *file, const Trainer *t, Error *err);
bool metrics_step(Writer *file, const Trainer *t, int64_t step, const StepResult *result, double lr,
                  double seconds, Error *err);
bool metrics_eval(Writer *file, int64_t step, const Score *score, const Dataset *data, Error *err);
bool metrics_end(Writer *file, const Trainer *t, int64_t step, const char *reason, Error *err);
