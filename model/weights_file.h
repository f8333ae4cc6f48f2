/* model/weights_file.h: a Hugging Face folder's model.safetensors. */
#pragma once

#include "model/model.h"
#include "model/tensor_file.h"

#define WEIGHTS_FILE "model.safetensors"

typedef struct {
    Safetensors file;
    const StoredTensor **sources; /* for each of params->all */
} WeightsFile;

/* Finds each of the model's tensors and checks its shape. Needs no memory on the device. */
bool weights_file_open(WeightsFile *weights, const Model *model, const char *folder, Pool *pool,
                       Error *err);
bool weights_file_load(const WeightsFile *weights, Model *model, const Staging *staging,
                       Error *err);

bool weights_file_write(Checksum *written, const Model *model, DType dtype, const char *folder,
                        const Staging *staging, Pool *pool, Error *err);
int64_t weights_file_bytes(const Model *model);
