/* train/trainer.h: a model on a device with everything that it needs, and the training step.
 * `eval`, `sample` and `predict` build the same object; only `train`, `plan` and `bench` give it
 * an optimizer. */
#pragma once

#include "model/hf/weights.h"
#include "train/config/config.h"
#include "train/dataloader.h"

/* Its parts point to one another: it must not be moved once planned. */
typedef struct {
    const Config *config;
    const ModelMetadata *meta;
    Device *device;
    Memory memory;
    Params params;
    Model model;
    Optimizer optimizer;
    Staging staging;

    DataLoader feed;          /* what the next step, score or prediction reads */
    DataLoader ahead;         /* the loop fills this meanwhile, and then swaps the two */
    double *loss, *seen_loss; /* on the device, and its copy on the host */
    Float8Tally *seen_tally;  /* the last step's, on the host; NULL without --float8 */
    struct Traffic {
        int64_t bytes_sent;
        double seconds_waited;
    } before_step;

    /* A row for each sample that trainer_predict is given, and their copy on the host. */
    Tensor next_logits;
    float *seen_logits;

    /* For train/generate.c. */
    int32_t *history;
    struct Candidate {
        double weight;
        int32_t token;
    } * candidates;
} Trainer;

/* Decides every buffer's size, and allocates none. */
bool trainer_plan(Trainer *t, const Config *config, Device *device, const ModelMetadata *meta,
                  Arena *arena, Error *err);

/* The device memory that this rank may use. */
int64_t trainer_capacity(const Trainer *t);

bool trainer_fits(const Trainer *t);

/* Refuses a plan that does not fit, naming the options that would make it fit. */
bool trainer_check_fit(const Trainer *t, Error *err);

/* Allocates, and gives the model the model's weights, or random ones if it has no folder. */
bool trainer_start(Trainer *t, Error *err);

/* The seconds that a training step would take for each token or image at the device's peak; 0 if
 * unknown. */
double trainer_least_seconds(const Trainer *t);

typedef struct {
    double loss;      /* the mean over the scored tokens, before the update */
    double grad_norm; /* before clipping */
    int64_t tokens;   /* that were scored, or images; with none, the step is skipped */
    bool skipped;
    int64_t skipped_units; /* by an update in backward, in a step that was not skipped */
    int64_t bytes_sent;    /* by this rank to the others */
    double seconds_waited; /* for theirs */
} StepResult;

/* One update from the global batch, of which t->feed has this rank's part. The first half
 * queues the passes, and any update in backward. Unless that is offloaded, the host does not wait,
 * and has time for other work before it calls the second. */
void trainer_begin_step(Trainer *t, int64_t step, double lr);
bool trainer_finish_step(Trainer *t, StepResult *result, Error *err);

/* Waits for the device, and leaves *t->loss in *t->seen_loss. */
bool trainer_fetch_loss(Trainer *t, Error *err);

/* The bytes that a rank will send in a step, from the plan alone. */
int64_t trainer_step_traffic(Trainer *t);

typedef struct {
    double loss; /* the mean over the scored tokens */
    int64_t samples, tokens;
    int64_t right; /* images whose likeliest class is their own; `tokens` counts those scored */
    double bytes;  /* of the scored tokens' text, which score_dataset counts; 0 if unknown */
} Score;

/* Folds the next batch of the data for each rank, from sample score->samples on, into *score. */
bool trainer_score_batch(Trainer *t, const Dataset *data, Score *score, Error *err);

/* Leaves in t->seen_logits a row for each sample of the batch: for its next token, or its class. */
bool trainer_predict(Trainer *t, const Batch *batch, Error *err);

/* The same for one image of the model's recipe. */
bool trainer_classify(Trainer *t, const float *pixels, Error *err);
