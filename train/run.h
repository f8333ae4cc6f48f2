/* train/run.h: a training run. setup.c makes one ready, and loop.c carries it out. */
#pragma once

#include "optim/schedule.h"
#include "train/checkpoint/run_folder.h"
#include "train/metrics.h"

typedef struct {
    Config config;
    ModelMetadata meta;
    Dataset data, validation;
    Trainer trainer;
    Schedule schedule;
    RunFolder folder;
    Writer *metrics;
    const char *first_model;          /* the fingerprint of the weights that it began with */
    const Tokenizer *score_tokenizer; /* for bits per byte, or NULL */
    int64_t eval_every;               /* with `auto` settled */
    Validations validations;
    int64_t step;       /* the last one done */
    int64_t saved_step; /* that of the newest checkpoint */
    int64_t sound_step; /* the weights of this step, and of all before, gave a usable gradient */
    bool has_huge_loss; /* the perplexity overflowed at the latest save */
    int skipped_in_a_row;
    int64_t unreadable_in_a_row; /* images, in steps that could read none */
    double started_at;
    bool has_work;
} Run;

/* `run->config` holds the arguments. Everything is checked before anything on the disk changes. */
bool run_set_up(Run *run, Arguments arguments, Arena *arena, Error *err);

/* Trains until the run ends or must stop, and gives the process's exit status. */
bool run_loop(Run *run, int *exit_status, Error *err);
