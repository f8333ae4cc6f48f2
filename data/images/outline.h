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
    bool has_alpha;      /* has alpha, or a transparent colour */
    bool reached_pixels; /* all headers before the pixels are present */
    int64_t least_bytes; /* the minimum file size, if the headers give one */
    const char *problem; /* what to say after the file's name; NULL if none was found */
    bool is_cut_short;   /* the problem is truncation */
} ImageOutline;

typedef struct {
    const char *name;
    int offset, length; /* of the signature */
    const char *signature;
    void (*walk)(ImageOutline *outline, Bytes file); /* NULL if we cannot decode it */
    const char *ending;
} ImageFormat;

/* Recognises a format by content; NULL if the file is not an image. */
const ImageFormat *image_format(Bytes start);

/* `start` is the whole file, or as much of it as has been read. */
ImageOutline image_outline(const ImageFormat *format, Bytes start);

/* Whether a file whose start gave this outline looks complete, by its size and its last bytes. */
bool image_ends_well(const ImageFormat *format, const ImageOutline *outline, int64_t size,
                     Bytes end);

/* The EXIF orientation, 1 to 8, of the TIFF structure in `tiff`; 1 (upright) if it has none. */
int exif_orientation(Bytes tiff);
