/* data/images/idx.h: MNIST's format: a file of grey images and a file of labels, gzipped or not.
 *
 * The two are paired by name, as train-images-idx3-ubyte is with train-labels-idx1-ubyte. */
#pragma once

#include "base/file.h"

typedef struct {
    int64_t count, rows, columns;
    const uint8_t *levels; /* (count, rows, columns) */
    const uint8_t *labels; /* (count) */
} IdxImages;

bool is_idx_images_file(const char *path);

/* Reads both files into memory. */
bool idx_read(IdxImages *images, const char *images_path, Arena *arena, Error *err);

/* A folder's files of images; NULL where it has none. A name with t10k, test or val in it is for
 * validation. `path` may also be one file of images, which is then for training. */
typedef struct {
    const char *training, *validation;
} IdxFiles;

bool idx_find(IdxFiles *files, const char *path, Arena *arena, Error *err);
