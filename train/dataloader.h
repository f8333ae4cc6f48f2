/* train/dataloader.h: the samples of one step, on their way from the data to the device.
 *
 * Fill it, upload it, and take batches from it. It may be filled again once the host has waited for
 * the work that used those. */
#pragma once

#include "data/dataset.h"
#include "model/hf/metadata.h"
#include "model/model.h"
#include "train/config/config.h"

/* One int32 for each token, on both sides of the bus. */
typedef struct {
    int32_t *host;
    Tensor device;
} Ids;

typedef struct {
    const ModelMetadata *meta;
    ImageRecipe recipe; /* the model's, under the run's data rules */
    Ids tokens, positions;
    Ids targets;                  /* of images, one for each */
    Tensor patches, host_patches; /* of images, in the compute dtype */
    float *pixels;                /* room for each thread to decode an image */
    int threads;
    Event *uploaded;
    int64_t length;     /* of the samples that were uploaded */
    int64_t scored;     /* how many of their targets count */
    int64_t own_scored; /* of those, this rank's: see Draw.is_part */
    bool has_lost_data; /* the last draw failed, on all ranks alike, since a file has changed */
} DataLoader;

/* The numbers in one image. */
static inline int64_t pixel_count(const ModelShape *shape) {
    return shape->channels * shape->image_size * shape->image_size;
}

void dataloader_reserve(DataLoader *feed, Memory *memory, const Config *config,
                        const ModelMetadata *meta, int64_t tokens, DType dtype, int threads);

/* Places `first` and on in the data's endless sequence of epochs. */
typedef struct {
    int64_t first, count;
    bool shuffles;
    bool crops, mirrors; /* images, at random; none is mirrored unless it is cropped */
    int64_t seed;
    bool is_part; /* of a step that all ranks draw: the length and `scored` are the step's */
} BatchRequest;

/* Fills the feed with those samples and uploads it. Padding that all of them end in is left off. */
bool dataloader_next_batch(DataLoader *feed, Device *device, const Dataset *data, BatchRequest draw,
                           Error *err);

/* Puts an image of the model's recipe into row `row`. */
void dataloader_put_image(DataLoader *feed, int64_t row, const float *pixels);

/* Sends off the first `rows` samples of `length` tokens, which start at
 * position `first_position`. */
void dataloader_upload(DataLoader *feed, Device *device, int64_t rows, int64_t length,
                       int64_t first_position);

/* `rows` of those samples from number `first` on, for work that is queued on `s` from now on. */
Batch dataloader_micro_batch(const DataLoader *feed, Stream *s, int64_t first, int64_t rows);
