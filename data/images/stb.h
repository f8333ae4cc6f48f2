/* data/images/stb.h: stb_image's JPEG, PNG and BMP decoders. They trust their input too far, so
 * give them only what data/images/outline.h has found whole. */
#pragma once

#include "data/images/outline.h"

/* Returns (height, width, lanes) levels, of 16 bits if the outline says so and otherwise of 8, to
 * be given to free(); or else NULL and the `problem`. */
void *stb_decode(Bytes file, const ImageOutline *outline, int lanes, const char **problem);
