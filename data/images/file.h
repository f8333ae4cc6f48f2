/* data/images/file.h: one JPEG, PNG or BMP file, known by its content and not by its name.
 *
 * Threads may call these at once, each with its own pool. */
#pragma once

#include "data/images/picture.h"

/* Upright and opaque, with grey or RGB levels of 8 bits: see data/images/levels.h. */
bool image_file_decode(Picture *picture, const char *path, Arena *arena, Error *err);

/* The same, by the recipe's rules. */
bool image_file_decode_for(Picture *picture, const char *path, const ImageRecipe *recipe,
                           Arena *arena, Error *err);

/* By its content or else its name, whether it is meant as an image, though maybe not one
 * we read. */
bool is_image_file(const char *path);

typedef enum {
    CHECK_ENDS,   /* the headers and the last bytes: a few kilobytes of most files */
    CHECK_PIXELS, /* decodes it */
} ImageCheck;

typedef enum { IMAGE_GOOD, IMAGE_BAD, NOT_AN_IMAGE } ImageVerdict;

/* A good file's size goes to `bytes`, and what is wrong with a bad one to `err`. */
ImageVerdict image_file_check(int64_t *bytes, const char *path, ImageCheck check, Error *err);
