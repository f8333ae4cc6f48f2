/* tests/support/cli_images.h: draws images and saves them, in the test's folder. */
#pragma once

#include "tests/support/cli_files.h"

/* Grain over a tint: red, green or blue for `tint` 0, 1 or 2. Each seed gives other grain. The
 * format follows the name's ending: .png, .bmp, or else JPEG. */
void put_image(const char *path, int width, int height, int tint, int seed);

/* FOLDER/NAME/00.png and on, for each name in `classes`, which has spaces between them. The first
 * class is red, the second green, the third blue, and so on round. */
void put_classes(const char *folder, const char *classes, int images_each);

/* PREFIX-images-idx3-ubyte and its labels, with `suffix` "" or ".gz". Image i has the label
 * i % classes, and idx_level gives its pixels. */
enum { IDX_SIDE = 8 };
void put_idx(const char *prefix, const char *suffix, int count, int classes);
uint8_t idx_level(int64_t image, int64_t label, int64_t place);
