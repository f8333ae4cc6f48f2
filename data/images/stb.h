/* data/images/stb.h: stb_image's JPEG, PNG and BMP decoders. They trust their input too far, so
 * give them only what data/images/outline.h has found whole. */
#pragma once

#include "data/images/outline.h"

/* Returns (height, width, lanes) levels, to be given to free(), or else NULL and the `problem`. */
uint8_t *stb_decode(Bytes file, const ImageOutline *outline, int lanes, const char **problem);
