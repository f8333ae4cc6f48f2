/* model/hf/weights.h: a Hugging Face folder's weights, to and from a model. */
#pragma once

#include "data/shards.h"
#include "model/hf/metadata.h"
#include "model/hf/tensor_file.h"
#include "model/model.h"

#define HEAD_NAME "lm_head.weight"

typedef struct {
    Shards shards;
    Source *sources; /* for each of params->all; no tensor for those of a new head */
} WeightsFile;

NamedTensor named_param(const Param *p, DType dtype);

/* Whether this is an image model's body alone, as pretrained ones often are. The metadata keeps the
 * headers that this reads. */
bool weights_file_lacks_head(ModelMetadata *meta, Arena *arena);

/* Finds each of the model's tensors in meta->folder, and checks its shape. Needs no memory on the
 * device. */
bool weights_file_open(WeightsFile *weights, const Model *model, const ModelMetadata *meta,
                       Arena *arena, Error *err);

/* Every rank loads its shards, and all but rank 0 have no `weights`. A new head starts from `seed`.
 */
bool weights_file_load(const WeightsFile *weights, Model *model, int64_t seed,
                       const Staging *staging, Error *err);

/* As one file, by all ranks. */
bool weights_file_write(Checksum *written, const Model *model, DType dtype, const char *folder,
                        const Staging *staging, Arena *arena, Error *err);
int64_t weights_file_bytes(const Model *model);
