/* data/images/levels.h: turns what a file stores into opaque levels of 8 bits.
 *
 * Both functions work in place, on `pixels` pixels. With 2 or 4 `lanes`, the last is alpha. */
#pragma once

#include <stdint.h>

/* From 16 bits to 8: the high byte. Sensors of 8 to 12 bits often store their counts unscaled,
 * which would come out black, so a picture that stays below 2^8 or 2^12 is read at that depth. */
void levels_narrow(void *levels, int64_t pixels, int lanes);

/* Lays the picture on white, or on black if it is itself all but white. Grey with alpha becomes one
 * lane, and colour keeps its four. */
void levels_composite(uint8_t *levels, int64_t pixels, int lanes);
