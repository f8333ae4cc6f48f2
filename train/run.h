/* train/run.h: a training run. setup.c prepares it, loop.c carries it out, and safeguards.c saves
 * checkpoints and stops a run that has diverged. */
#pragma once

#include "train/checkpoint/checkpoint.h"
#include "train/metrics.h"

typedef struct {
    Config config; /* only set-up and checkpoints read this; the loop reads the specs */
    RunSpec spec;
    ModelMetadata meta;
    Dataset data, validation;
    Trainer trainer;
    RunFolder folder;
    Writer *metrics;     /* NULL on all ranks but 0 */
    TrainingState state; /* what a checkpoint holds: pointers to the above, and the step */
    Validations validations;
    double started_at;
    bool has_work; /* a resumed run may have nothing left to do */

    const char *end_reason; /* NULL while the run goes on */
    int exit_status;

    /* For safeguards.c. */
    int64_t saved_step; /* of the newest checkpoint */
    int64_t sound_step; /* the weights of this step, and of all before, gave a finite gradient */
    bool has_huge_loss; /* the perplexity overflowed at the latest save */
    int skipped_in_a_row;
} Run;

/* `run->config` holds the arguments. Everything is checked before anything on the disk changes. */
bool run_set_up(Run *run, Arguments arguments, Arena *arena, Error *err);

/* Trains until the run ends or must stop, and sets run->exit_status. */
bool run_loop(Run *run, Error *err);

/* Saves a checkpoint of the present step, unless its weights have diverged, which ends the run. */
bool run_save(Run *run, Error *err);

/* Deletes the checkpoints beyond --keep, once the newest has shown that it is sound. */
bool run_prune(const Run *run, Error *err);

/* Ends the run if the gradient has not been finite for several steps. */
bool run_check_gradient(Run *run, const StepResult *result, Error *err);

/* Ends the run without saving, and returns false. If the weights are ruined, checkpoints that hold
 * them are set aside, so that a resume starts from sound ones. */
bool run_give_up(Run *run, bool is_ruined, const char *cause, Error *err);

/* For an error that has stopped the loop, and returns false. If the cause is only that data has
 * gone, the weights are those of a whole step, and are saved. */
bool run_rescue(Run *run, Error *err);
