/* data/images.h: labelled images, from class folders or IDX files, as a model's inputs. */
#pragma once

#include "base/file.h"
#include "base/random.h"
#include "data/image_recipe.h"

typedef struct {
    const char *path;    /* of the file that holds it */
    const uint8_t *grey; /* (rows, columns), if that is an IDX file */
    int32_t rows, columns;
    int32_t label; /* an index into the set's classes */
} ImageSample;

typedef struct ImageSet {
    ImageSample *samples;
    int64_t count;
    Strings classes;
    bool numbered;     /* the classes are an IDX file's numbers, not folders' names */
    Checksum checksum; /* changes with the data, and not with where it lies */
} ImageSet;

/* Writes `pixels`, (channels, side, side), normalised. With an `augmentation`, a random part of the
 * image is taken and perhaps mirrored, as a function of that key alone. It fails, naming the file,
 * if that has gone bad since the set was opened. Threads may call it at once. */
bool images_read(const ImageSet *set, int64_t sample, const ImageRecipe *recipe,
                 const RandomKey *augmentation, float *pixels, int32_t *label, Error *err);

/* The same for one file, without augmentation. */
bool image_file_read(const char *path, const ImageRecipe *recipe, float *pixels, Error *err);
