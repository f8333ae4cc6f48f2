/* model/hf/resize_positions.h: an image model's position embeddings, for another size of image. */
#pragma once

#include <stdint.h>

/* Both tables are fp32 with `width` columns: a row for the class token, and then a square of
 * patches, `to_side` or `from_side` across. */
void regrid_positions(float *to, int64_t to_side, const float *from, int64_t from_side,
                      int64_t width);
