/* data/images/levels.h: makes a picture with transparency opaque. */
#pragma once

#include <stdint.h>

/* Lays the picture on white, or on black if it is itself all but white, in place. The last of its 2
 * or 4 `lanes` is alpha. Grey becomes one lane, and colour keeps its four. */
void levels_composite(uint8_t *levels, int64_t pixels, int lanes);
