/* model/hf/tensor_file.h: moves tensors between a device and safetensors files.
 * They pass through a small buffer, so the host never holds a whole tensor of a GPU's. All ranks
 * read and write together, each its own elements. */
#pragma once

#include "data/safetensors.h"
#include "model/hf/parallel_file.h"
#include "params/params.h"

typedef struct {
    Stream *stream;
    void *device_side; /* pinned, in the tensor's dtype */
    void *file_side;   /* in the file's */
} Staging;

void staging_reserve(Staging *staging, Stream *stream, Memory *memory);

/* How a file is to hold a tensor, and the part of it that this rank has on its device. */
typedef struct {
    StoredTensor stored;
    Tensor tensor; /* the elements from number `first` on; there may be none */
    int64_t first;
    bool is_copy; /* another rank writes them */
} NamedTensor;

/* `axes` are those of the whole, which starts with `tensor` until `first` is set. */
NamedTensor named_tensor(const char *name, Tensor tensor, Axes axes, DType file_dtype);

/* An upper bound on what the tensor adds to a file, header included. */
int64_t named_tensor_bytes(const NamedTensor *named);

/* The file is rank 0's `path`. */
bool tensor_file_write(Checksum *written, const char *path, const NamedTensor *tensors,
                       int64_t count, const Staging *staging, Arena *arena, Error *err);

/* Whether `found` has the shape of `wanted`, and a dtype that can become its tensor's. */
bool tensor_file_check(const char *path, const StoredTensor *found, const NamedTensor *wanted,
                       Error *err);

/* From the host's own floats. */
bool tensor_upload(Tensor to, const float *values, const Staging *staging, Error *err);

/* Fills `to` with the elements of `from` from number `first` on. This is a round of the file's. */
bool tensor_file_read(Tensor to, int64_t first, const SharedFile *file, const StoredTensor *from,
                      const Staging *staging, Error *err);
