/* data/shards.h: a Hugging Face model's weights: one safetensors file, or shards and an index. */
#pragma once

#include "data/safetensors.h"

#define WEIGHTS_FILE "model.safetensors"

typedef struct {
    const char *path; /* of the one file or of the index, for messages */
    Safetensors *files;
    int64_t count;
} Shards;

bool shards_open(Shards *shards, const char *folder, Arena *arena, Error *err);

/* A tensor and the file that holds it. Where no file does, `tensor` is NULL. */
typedef struct {
    const Safetensors *file;
    const StoredTensor *tensor;
} Source;

Source shards_find(const Shards *shards, const char *name);
