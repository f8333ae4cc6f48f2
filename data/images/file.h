/* data/images/file.h: decodes one JPEG, PNG or BMP file, recognised by content and not by name.
 *
 * These functions are thread-safe if each thread has its own arena. */
#pragma once

#include "data/images/picture.h"

/* Gives an upright, opaque picture with 8-bit grey or RGB levels. */
bool image_file_decode(Picture *picture, const char *path, Arena *arena, Error *err);

/* The same, but drops alpha if the recipe follows --data-rules 1. */
bool image_file_decode_for(Picture *picture, const char *path, const ImageRecipe *recipe,
                           Arena *arena, Error *err);

/* Whether the name or the content says that the file is an image, even an unsupported one. */
bool is_image_file(const char *path);

typedef enum {
    CHECK_ENDS,   /* the headers and the last bytes: a few kilobytes of most files */
    CHECK_PIXELS, /* decodes it */
} ImageCheck;

typedef enum { IMAGE_GOOD, IMAGE_BAD, NOT_AN_IMAGE } ImageVerdict;

/* A good file's size goes to `bytes`, and what is wrong with a bad one to `err`. */
ImageVerdict image_file_check(int64_t *bytes, const char *path, ImageCheck check, Error *err);
