/* train/checkpoint/checkpoint.h: everything that a run needs to go on with the same bits.
 *
 * A checkpoint is a Hugging Face folder with three more files: the optimizer's state exactly as it
 * is held, the run's settings, and a manifest. It appears under its name only when it is whole.
 * All ranks save, load and export together, and the files do not show how many there were. */
#pragma once

#include "model/hf/weights.h"
#include "optim/schedule.h"
#include "train/checkpoint/run_folder.h"

/* What a run saves. It points into the live run, which advances `step`. */
typedef struct {
    int64_t step; /* the last one that was taken */
    const Config *config;
    const RunFolder *folder;
    const ModelMetadata *meta;
    const Model *model;
    Optimizer *optimizer;
    const Staging *staging;
    const Dataset *data, *validation;
    const Schedule *schedule;
    const char *first_model; /* the fingerprint of the weights that the run began with */
} TrainingState;

bool checkpoint_save(const TrainingState *state, Error *err);

/* The weights come from the same folder, as those of any other model do. */
bool checkpoint_load_optimizer(const TrainingState *state, const Manifest *manifest, Arena *arena,
                               Error *err);

/* The size of a checkpoint, apart from the tokenizer's files. */
bool checkpoint_bytes(int64_t *bytes, const Model *model, const Optimizer *optimizer, Arena *arena,
                      Error *err);

/* Writes the weights alone, as the Hugging Face folder `name` in the run's folder. The folder that
 * it replaces moves to the path `aside`, unless that is NULL. */
bool model_export(const TrainingState *state, const char *name, const char *aside, Error *err);

/* Whether the final model is there, in the dtype that is now asked for. */
bool model_is_exported(const TrainingState *state, Arena *arena);

/* best.c: a summary of a run's validations. A step is -1 where there is none. */
typedef struct {
    int64_t last_step, lowest_step;
    double last_loss, lowest_loss;
    int64_t kept_step; /* of the weights in DIR/best */
} Validations;

/* Returns whether no earlier loss was lower. */
bool validations_add(Validations *v, int64_t step, double loss);

/* Makes DIR/best what it was at the present step. Rank 0 gives the validations up to that step. */
bool best_rewind(Validations *v, const TrainingState *state, Error *err);

/* Records a validation of the present weights, and keeps them if they are the best. The final
 * weights are kept as DIR/model alone. */
bool best_consider(Validations *v, const TrainingState *state, double loss, Error *err);

/* Deletes the earlier bests that no checkpoint needs. */
bool best_prune(const RunFolder *folder, Error *err);

/* For a run's last lines, if the best weights are not the present ones. */
void best_announce(const Validations *v, const TrainingState *state);
