/* data/images/recipe.h: how a picture becomes a model's input, which Hugging Face keeps in
 * preprocessor_config.json, or under "image_processor" in processor_config.json.
 *
 * The picture is scaled to `scaled` x `scaled` pixels, and the middle `side` x `side` are kept.
 * A level v (0 to 255) of channel c then becomes (v * rescale - mean[c]) / std[c]. */
#pragma once

#include "base/arena.h"

#define IMAGE_RECIPE_FILE "preprocessor_config.json"

enum { MAX_IMAGE_SIDE = 4096 };

/* Pillow's numbers, which the file uses. */
typedef enum { FILTER_LANCZOS = 1, FILTER_BILINEAR = 2, FILTER_BICUBIC = 3 } ImageFilter;

typedef struct {
    int64_t side;
    int64_t channels; /* 1 or 3 */
    int64_t scaled;   /* at least `side` */
    bool keeps_shape; /* only the shorter edge is scaled to `scaled`, and the other in proportion */
    ImageFilter filter;
    double rescale, mean[3], std[3];
    bool has_first_rules; /* --data-rules 1: alpha is dropped, and 16 bits keep their high byte */
} ImageRecipe;

/* ViT's: bilinear, no crop, and values from -1 to 1. */
ImageRecipe image_recipe_default(int64_t side, int64_t channels);

/* Overrides the recipe, including `side`, with the folder's settings, if the folder has any. An
 * unsupported setting is refused by name. */
bool image_recipe_read(ImageRecipe *recipe, const char *folder, Arena *arena, Error *err);

/* Changes `side`, and keeps the fraction of the picture that is cropped away. */
void image_recipe_resize(ImageRecipe *recipe, int64_t side);

bool image_recipe_write(const ImageRecipe *recipe, const char *folder, Arena *arena, Error *err);
