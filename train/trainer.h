/* train/trainer.h: a model on a device, with its weights, optimizer and data loader.
 *
 *     trainer_plan    lists every buffer and its size; `nibble plan` stops here
 *     trainer_start   allocates them all at once, and loads or initialises the weights
 *     train_step      makes one update, and allocates nothing
 *
 * `eval`, `sample` and `predict` build the same object without an optimizer. */
#pragma once

#include "model/hf/weights.h"
#include "train/dataloader.h"

/* Its parts point to one another, so it must not be moved once it is planned. */
typedef struct Trainer {
    Spec spec;
    const Task *task;
    Device *device;
    Memory memory;
    Params params;
    Model model;
    Optimizer optimizer;
    DataLoader loader;
    Staging staging; /* the buffer between the device and files */

    /* Results on the device, each with its copy on the host. */
    double *loss, *host_loss; /* the sum over the scored targets */
    Tensor logits;            /* (samples, V), from trainer_predict */
    float *host_logits;

    /* Scratch for generate.c. */
    int32_t *context;
    struct Candidate {
        double logit;
        int32_t token;
    } * candidates;
} Trainer;

bool trainer_plan(Trainer *t, const Spec *spec, Arena *arena, Error *err);

/* Under --fit, changes the settled config to one that fits, if any does. Returns what it has
 * changed, as flags, or NULL on an error. Call it before trainer_plan. */
const char *trainer_choose_fit(Config *config, const ModelMetadata *meta, Device *device,
                               Arena *arena, Error *err);

/* Refuses a plan that does not fit, and names the options that would make it fit. */
bool trainer_check_fit(const Trainer *t, Error *err);

/* The weights come from the model's folder, or are random if it has none. */
bool trainer_start(Trainer *t, Error *err);

/* A run validates and samples in floats, so that it reports what `eval` and `sample` would. */
void trainer_allow_int16(Trainer *t, bool allowed);

/* Waits for the device, and copies *t->loss to *t->host_loss. */
bool trainer_fetch_loss(Trainer *t, Error *err);

/* Fills t->host_logits with a row for each sample: for its next token, or for its class. */
bool trainer_predict(Trainer *t, const Batch *batch, Error *err);

typedef struct {
    double lr;
    double loss;      /* the mean over the scored targets, before the update */
    double grad_norm; /* before clipping */
    int64_t scored;   /* tokens or images; with none, the step is skipped */
    bool skipped;     /* no weight has changed, since the gradient was not finite or not there */
    int64_t skipped_units; /* the same for single units, under --update-in-backward */
    double seconds;
    int64_t bytes_sent;    /* by this rank to the others */
    double seconds_waited; /* for the others' */
} StepResult;

/* step.c: one update, from the samples that the loader has prefetched. */
bool train_step(Trainer *t, int64_t step, double lr, StepResult *result, Error *err);

/* The bytes that a rank will send in a step, from the plan alone. */
int64_t train_step_traffic(Trainer *t);
