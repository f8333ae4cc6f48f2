/* train/run.h: a training run. setup.c makes one ready, and loop.c carries it out. */
#pragma once

#include "optim/schedule.h"
#include "train/trainer.h"

typedef struct {
    Config config;
    ModelCard card;
    Dataset data, validation;
    Trainer trainer;
    Schedule schedule;
    Writer *metrics;
    int64_t step;       /* the last one done */
    int64_t saved_step; /* that of the newest checkpoint */
    int skipped_in_a_row;
    int64_t unreadable_in_a_row; /* images, in steps that could read none */
    double validation_loss;      /* the latest */
    double started_at;
    bool has_work;
} Run;

/* `run->config` holds the arguments. Everything is checked before anything on the disk changes. */
bool run_set_up(Run *run, Arguments arguments, Pool *pool, Error *err);

/* Trains until the run ends or must stop, and gives the process's exit status. */
bool run_loop(Run *run, int *exit_status, Error *err);
