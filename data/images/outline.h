/* data/images/outline.h: what an image file's structure tells without decoding its pixels: its
 * format, its size, which way up it is, and whether all of it is there. */
#pragma once

#include "base/text.h"

enum {
    MAX_PICTURE_EDGE = 65535,
    MAX_PICTURE_PIXELS = 1 << 27,
    IMAGE_ENDING_BYTES = 12, /* as much of a file's end as shows it to be complete */
};

typedef struct {
    int64_t width, height; /* as stored */
    int orientation;       /* EXIF's, 1 to 8 */
    bool is_grey;
    bool may_be_clear;   /* it has alpha, or a colour that stands for transparency */
    bool reached_pixels; /* every header before them was there */
    int64_t least_bytes; /* that the file must have, if its headers say */
    const char *problem; /* what to say after the file's name; NULL if none was found */
    bool is_cut_short;   /* that is the problem */
} ImageOutline;

typedef struct {
    const char *name;
    int offset, length; /* of the signature */
    const char *signature;
    void (*walk)(ImageOutline *outline, Bytes file); /* NULL if we cannot decode it */
    const char *ending;
} ImageFormat;

/* By content. NULL for what is no image. */
const ImageFormat *image_format(Bytes start);

/* `start` is the whole file, or as much of it as has been read. */
ImageOutline image_outline(const ImageFormat *format, Bytes start);

/* Whether a file whose start gave this outline looks complete, by its size and its last bytes. */
bool image_ends_well(const ImageFormat *format, const ImageOutline *outline, int64_t size,
                     Bytes end);

/* `tiff` starts at the byte-order mark. Returns 1 to 8, and 1 (upright) if it does not say. */
int exif_orientation(Bytes tiff);
