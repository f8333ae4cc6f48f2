/* Images, and the settings by which they are scaled. */
#include "tests/fuzz/fuzz.h"

#include "data/images/images.h"
#include "data/images/outline.h"

enum { SIDE = 3, MOST_PIXELS = 1 << 16 };

static void prepare(const Picture *picture, const ImageRecipe *recipe) {
    float pixels[3 * SIDE * SIDE];
    expect_ok(picture_prepare(pixels, picture, recipe, &(Augmentation){1, true}, &test_error));
    for (int64_t i = 0; i < recipe->channels * SIDE * SIDE; i++)
        expect(isfinite(pixels[i]), "a pixel is not finite");
}

/* preprocessor_config.json. At any size, what is accepted must be accepted again once saved. */
bool fuzz_recipe(Bytes input, Arena *arena, Error *err) {
    static const uint8_t levels[5 * 2 * COLOUR_LANES] = {255, 0, 255};
    ImageRecipe recipe = image_recipe_default(SIDE, 3), saved = recipe;
    put(IMAGE_RECIPE_FILE, input);
    if (!image_recipe_read(&recipe, in_folder(""), arena, err)) return false;
    ImageRecipe largest = recipe;
    image_recipe_resize(&largest, MAX_IMAGE_SIDE);
    expect_ok(image_recipe_write(&largest, in_folder(""), arena, &test_error) &&
              image_recipe_read(&saved, in_folder(""), arena, &test_error));
    expect(saved.scaled == largest.scaled && saved.side == largest.side, "the sizes have changed");
    image_recipe_resize(&recipe, SIDE);
    Picture picture = picture_view(levels, 5, 2, COLOUR_LANES, 1);
    prepare(&picture, &recipe);
    return true;
}

/* The labels, and then the images. */
bool fuzz_idx(Bytes input, Arena *arena, Error *err) {
    Bytes labels = next_part(&input);
    put("train-labels-idx1-ubyte", slice(labels, 0, size_max(labels.size - 1, 0)));
    const char *path = put("train-images-idx3-ubyte", input);
    ImageSet set, held;
    if (!images_open(&set, &(Strings){&path, 1}, (ImageSearch){PART_TRAINING, CHECK_ENDS}, arena,
                     err))
        return false;
    expect_ok(images_hold_out(&set, &held, 0.5, 0, false, arena, &test_error));
    ImageRecipe recipe = image_recipe_default(SIDE, 1);
    for (int64_t i = 0; i < set.count; i++) {
        float pixels[SIDE * SIDE];
        int32_t label;
        expect_ok(images_read(&set, i, &recipe, NULL, pixels, &label, &test_error));
        expect(label >= 0 && label < set.classes.count, "label %d has no class", label);
    }
    return true;
}

bool fuzz_exif(Bytes input, Arena *arena, Error *err) {
    int orientation = exif_orientation(input);
    expect(orientation >= 1 && orientation <= 8, "the orientation is %d", orientation);
    Bytes levels = exactly(literal("abcdef"), arena);
    Picture picture = picture_view((const uint8_t *)levels.data, 3, 2, 1, orientation);
    ImageRecipe recipe = image_recipe_default(SIDE, 1);
    prepare(&picture, &recipe);
    return true;
}

/* Mends the checksum of each chunk, which would otherwise stop every mutation. */
static void seal_png(Bytes file) {
    for (int64_t at = 8, length; at + 12 <= file.size; at += 12 + length) {
        uint32_t word;
        memcpy(&word, file.data + at, sizeof word);
        if (at + 12 + (length = __builtin_bswap32(word)) > file.size) return;
        Checksum sum = {0};
        checksum_add(&sum, file.data + at + 4, 4 + length);
        word = __builtin_bswap32(sum.crc32);
        memcpy(file.data + at + 8 + length, &word, sizeof word);
    }
}

/* The outline is also what keeps from stb_image the files that it is not safe on. */
bool fuzz_image(Bytes input, Arena *arena, Error *err) {
    Bytes file = exactly(input, arena);
    if (bytes_start_with(file, "\x89PNG")) seal_png(file);
    const char *path = put("image", file);
    const ImageFormat *format = image_format(file);
    int64_t bytes;
    if (image_file_check(&bytes, path, CHECK_ENDS, err) != IMAGE_GOOD) return false;
    ImageOutline outline = image_outline(format, file);
    if (!outline.problem && outline.width * outline.height > MOST_PIXELS) return true; /* slow */
    Picture picture;
    if (!image_file_decode(&picture, path, arena, err)) return false;
    ImageRecipe recipe = image_recipe_default(SIDE, 3);
    prepare(&picture, &recipe);
    return true;
}
