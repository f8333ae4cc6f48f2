/* model/hf/weights.h: a Hugging Face folder's weights, to and from a model. */
#pragma once

#include "data/shards.h"
#include "model/hf/metadata.h"
#include "model/hf/tensor_file.h"
#include "model/model.h"

#define HEAD_NAME "lm_head.weight"

typedef struct {
    Shards shards;
    Source *sources; /* for each of params->all; those of a new classifier have no tensor */
} WeightsFile;

/* Whether the folder has an image model without its classifier, as pretrained ones often do. The
 * metadata keeps the headers that this reads. */
bool weights_file_lacks_head(ModelMetadata *meta, Arena *arena);

/* Finds each of the model's tensors in meta->folder and checks its shape, before any allocation. */
bool weights_file_open(WeightsFile *weights, const Model *model, const ModelMetadata *meta,
                       Arena *arena, Error *err);

/* Each rank loads its own shards; only rank 0 passes `weights`. `seed` is for a new classifier. */
bool weights_file_load(const WeightsFile *weights, Model *model, int64_t seed,
                       const Staging *staging, Error *err);

/* All ranks write one file, in rank 0's folder. An export adds the metadata, and turns the model
 * into one that transformers can run. The rest are in export.c. */
bool weights_file_write(Checksum *written, const Model *model, DType dtype, const char *folder,
                        const Staging *staging, Arena *arena, Error *err);
bool export_write(const Model *model, const ModelMetadata *meta, DType dtype, const char *folder,
                  const Staging *staging, Arena *arena, Error *err);
int64_t weights_file_bytes(const Model *model); /* an upper bound */

/* The metadata of an export, and a stable embedding's norm of one row of the table, in place. */
ModelMetadata export_metadata(const ModelMetadata *meta);
void export_normalise_row(float *x, const float *weight, const float *bias, int64_t C, float eps);
