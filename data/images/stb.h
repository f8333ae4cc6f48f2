/* data/images/stb.h: stb_image's JPEG, PNG and BMP decoders. They do not fully validate their
 * input, so give them only files that data/images/outline.h has checked. */
#pragma once

#include "data/images/outline.h"

/* Returns (height, width, lanes) levels, to be given to free(), or else NULL and the `problem`. */
uint8_t *stb_decode(Bytes file, const ImageOutline *outline, int lanes, const char **problem);
