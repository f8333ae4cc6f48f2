/* train/trainer.h: a model on a device with everything that it needs, and the training step.
 * `eval`, `sample` and `plan` build the same object; only `train` and `plan` give it an optimizer.
 */
#pragma once

#include "data/dataset.h"
#include "model/weights_file.h"
#include "train/config.h"

/* One int32 for each token of a step, on both sides of the bus. */
typedef struct {
    int32_t *host;
    Tensor device;
} Feed;

/* Its parts point to one another: it must not be moved once planned. */
typedef struct {
    const Config *config;
    Device *device;
    Memory memory;
    Params params;
    Model model;
    Optimizer optimizer;
    Staging staging;

    Feed tokens, positions, targets;
    Event *uploaded;
    double *loss, *seen_loss; /* on the device, and its copy on the host */

    /* For train/generate.c. */
    Tensor next_logits;
    float *seen_logits;
    int32_t *history;
    struct Candidate {
        double weight;
        int32_t token;
    } * candidates;
} Trainer;

/* Decides every buffer's size, and allocates none. */
bool trainer_plan(Trainer *t, const Config *config, const ModelShape *shape, Pool *pool,
                  Error *err);

/* Refuses a plan that does not fit, naming the options that would shrink it. */
bool trainer_check_fit(const Trainer *t, Error *err);

/* Allocates, and gives the model the weights in `folder`, or random ones if that is NULL. */
bool trainer_start(Trainer *t, const char *folder, Error *err);

/* Puts a sample of the data into row `row` of the host's feeds. */
void trainer_feed(Trainer *t, int64_t row, const Dataset *data, int64_t sample);

/* Uploads the first `rows` samples of `length` tokens, which start at position `first_position`. */
void trainer_upload(Trainer *t, int64_t rows, int64_t length, int64_t first_position);

/* `rows` of the uploaded samples, from number `first` on. */
Batch trainer_batch(const Trainer *t, int64_t first, int64_t rows, int64_t length);

typedef struct {
    double loss;      /* the mean over the scored tokens, before the update */
    double grad_norm; /* before clipping */
    int64_t tokens;
    bool skipped;
} StepResult;

/* One update from the global batch that has been fed. */
bool trainer_step(Trainer *t, int64_t step, double lr, StepResult *result, Error *err);

typedef struct {
    double loss; /* the mean over the scored tokens */
    int64_t samples, tokens;
} Score;

/* Folds the next batch of the data, from sample score->samples on, into *score. */
bool trainer_score_batch(Trainer *t, const Dataset *data, Score *score, Error *err);
