/* data/images/picture.h: decoded pixels, and their scaling into a model's input. */
#pragma once

#include "base/random.h"
#include "data/images/recipe.h"

enum { COLOUR_LANES = 4 }; /* red, green, blue and one unused, which suits vectors */

/* A strided view: pixel (x, y) starts at origin[x * across + y * down], so rotating copies
 * nothing. */
typedef struct {
    const uint8_t *origin;
    int64_t width, height;
    int64_t across, down;
    int lanes; /* 1 or COLOUR_LANES */
} Picture;

/* Views levels stored as (height, width, lanes), made upright by an EXIF orientation. */
Picture picture_view(const uint8_t *levels, int64_t width, int64_t height, int lanes,
                     int orientation);

/* A random crop, as a function of the key alone. */
typedef struct {
    RandomKey key;
    bool mirrors; /* also flips horizontally, with probability 1/2 */
} Augmentation;

/* Resizes, crops and normalises into `pixels`, (channels, side, side). `augmentation` may be
 * NULL. Fails only if memory runs out; a small picture needs no heap. */
bool picture_prepare(float *pixels, const Picture *picture, const ImageRecipe *recipe,
                     const Augmentation *augmentation, Error *err);
