/* data/images/exif.h: the one thing that we need of a camera's notes: which way up the
 * picture is. */
#pragma once

#include "base/text.h"

/* `tiff` starts at the byte-order mark. Returns 1 to 8, and 1 (upright) if it does not say. */
int exif_orientation(Bytes tiff);
