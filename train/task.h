/* train/task.h: what the model is trained to do.
 *
 * A task gives batches and a metric. task_text.c predicts each next token, and task_images.c
 * classifies images. The loop, the step and the data loader are the same for both. */
#pragma once

#include "train/config/spec.h"

/* One int32 for each token: filled on the host, and then uploaded. */
typedef struct {
    int32_t *host;
    Tensor device;
} Ids;

static inline void ids_reserve(Ids *ids, int64_t count, Memory *memory) {
    const char *name = "a step's tokens";
    memory_tensor(memory, &ids->device, name, PLACE_DEVICE, USE_OTHER, DTYPE_I32, count, 1);
    memory_reserve(memory, &ids->host, name, PLACE_PINNED, USE_OTHER, tensor_bytes(ids->device));
}

static inline void ids_upload(Device *device, const Ids *ids, int64_t count) {
    device->copy(&device->upload, ids->device.data, ids->host, count * (int64_t)sizeof(int32_t));
}

/* What Batch has under these names, for each micro-batch in turn. See train/packing.h. */
typedef struct {
    Ids starts, scored_rows, padded_rows;
} Packing;

/* What some samples take to compute. Prompts count, and padding does not. */
typedef struct {
    double units; /* tokens or images */
    double flops; /* of the forward and the backward pass */
} Work;

/* The samples of one rank for one step, end to end. */
typedef struct {
    Ids tokens, positions;
    Ids targets;                  /* each token's next token, or each image's class */
    Tensor patches, host_patches; /* images only: a row for each patch, in the compute dtype */
    float *pixels;                /* images only: scratch for one decoded image a thread */
    int64_t length;               /* tokens or patches in a sample */
    int64_t scored;               /* targets other than IGNORE_INDEX; in a step, of all the ranks */
    int64_t unreadable;           /* samples whose file could not be read */
    Work work;                    /* in a step, of all the ranks */
    bool is_packed;
    Packing packing;
    Event *uploaded;
} RankBatch;

/* The samples at `count` places from `first` on, in the data's endless sequence of epochs. */
typedef struct {
    const Dataset *data;
    int64_t first, count;
    bool is_step; /* they are for a training step, and so may be shuffled and augmented */
} BatchRequest;

typedef struct {
    double loss;     /* the mean over the scored targets */
    int64_t samples; /* that have been visited */
    int64_t scored;  /* targets: tokens, or images */
    int64_t correct; /* images whose likeliest class is their own */
    double computed; /* tokens or images, scored or not */
    double bytes;    /* of the scored tokens' text; 0 if unknown */
} Score;

struct Trainer;

typedef struct {
    const char *unit;       /* what a target belongs to: "tokens" or "images" */
    bool has_one_target;    /* for a whole sample, and not one for each position */
    bool data_shapes_model; /* the data decides the head's size, and is opened before planning */

    /* Open --data with its validation split, or all that `eval` scores. See train/load/load.h. */
    bool (*open_training)(Dataset *data, Dataset *validation, Config *config, ModelMetadata *meta,
                          Arena *arena, Error *err);
    bool (*open_scored)(Dataset *data, Config *config, ModelMetadata *meta, Arena *arena,
                        Error *err);

    /* Optional: reserves the buffers that `read` needs beside the ids, for `rows` samples. */
    void (*reserve)(RankBatch *samples, const Spec *spec, int64_t rows, Memory *memory);

    /* Fills the host's buffers with samples of seq_len, and sets samples->length to how much of
     * that any of them needs. It fails only if the data has changed since it was opened. */
    bool (*read)(RankBatch *samples, const Spec *spec, BatchRequest request, Error *err);

    /* Runs the forward pass, for the batch's summed loss and how many it classifies right. */
    bool (*score)(double *loss, int64_t *correct, struct Trainer *t, const Batch *batch,
                  Error *err);

    /* What is reported beside the loss, and to how many decimals. */
    const char *metric_name;
    double (*metric)(const Score *score);
    int metric_decimals;
} Task;

extern const Task TEXT_TASK, IMAGE_TASK;

static inline const Task *task_of(const ModelMetadata *meta) {
    return sees_images(&meta->shape) ? &IMAGE_TASK : &TEXT_TASK;
}

/* Which sample of the data set is due in a row of the request. */
static inline int64_t sample_at(const Spec *spec, BatchRequest request, int64_t row) {
    int64_t place = request.first + row;
    return request.is_step && spec->data.shuffles
               ? dataset_shuffled(request.data, spec->seed, place)
               : place % dataset_samples(request.data);
}

/* No token attends to a later one, so a sample is needed only up to its last scored target. */
static inline int64_t needed_length(const int32_t *targets, int64_t length) {
    while (length > 0 && targets[length - 1] == IGNORE_INDEX) length--;
    return length;
}

/* The floats in one decoded image. */
static inline int64_t pixel_count(const ModelShape *shape) {
    return shape->channels * shape->image_size * shape->image_size;
}

/* Cuts a decoded image into the patches of sample `row`. */
void batch_put_image(RankBatch *samples, const ModelShape *shape, int64_t row, const float *pixels);
