/* Shows the oracle tests what a model would be given:
 *
 *     prepare SIDE CHANNELS FOLDER OUT_FOLDER IMAGE...
 *
 * Reads FOLDER's recipe over the default for SIDE and CHANNELS, and writes it to OUT_FOLDER. Each
 * image's (channels, side, side) floats go to standard output. */
#include <stdio.h>
#include <stdlib.h>

#include "data/images/images.h"

static bool prepare(int count, char **words, Arena *arena, Error *err) {
    if (count < 5) return fail_usage(err, "give SIDE CHANNELS FOLDER OUT_FOLDER IMAGE...");
    ImageRecipe recipe =
        image_recipe_default(strtol(words[1], NULL, 10), strtol(words[2], NULL, 10));
    if (!image_recipe_read(&recipe, words[3], arena, err) ||
        !image_recipe_write(&recipe, words[4], arena, err))
        return false;
    int64_t values = recipe.channels * recipe.side * recipe.side;
    float *pixels = arena_array(arena, values, sizeof *pixels, err);
    if (!pixels) return false;
    for (int i = 5; i < count; i++) {
        if (!image_file_read(words[i], &recipe, pixels, err)) return false;
        if (fwrite(pixels, sizeof *pixels, (size_t)values, stdout) != (size_t)values)
            return fail_system(err, "cannot write the pixels");
    }
    return true;
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Error err;
    bool ok = prepare(argc, argv, &arena, &err);
    arena_free(&arena);
    if (!ok) notice("prepare: %s", err.message);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
