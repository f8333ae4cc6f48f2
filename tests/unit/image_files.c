/* Single images: finding damage, augmentation, and recipes. tests/oracle judges the pixels. */
#include "tests/support/cli_images.h"

#include "data/images/images.h"
#include "data/images/outline.h"

enum { SIDE = 16 };
static const char *const NAMES[] = {"a.jpg", "a.png", "a.bmp"};

static ImageVerdict verdict(const char *path, ImageCheck check) {
    int64_t bytes;
    return image_file_check(&bytes, path, check, &test_error);
}

static void expect_bad(const char *path, const char *phrases) {
    for (ImageCheck check = CHECK_ENDS; check <= CHECK_PIXELS; check++) {
        expect(verdict(path, check) == IMAGE_BAD, "%s passes check %d", path, check);
        expect_phrases(test_error.message, formatted("%s|%s", path, phrases));
    }
}

static void expect_good(const char *path) {
    expect_ok(verdict(path, CHECK_ENDS) == IMAGE_GOOD && verdict(path, CHECK_PIXELS) == IMAGE_GOOD);
}

static void insert_bytes(const char *path, int64_t offset, const void *data, int64_t size) {
    Bytes old = contents(path);
    patch_file(path, offset, data, size);
    patch_file(path, offset + size, old.data + offset, old.size - offset);
}

static int64_t offset_of(const char *path, const char *marker) {
    Bytes file = contents(path);
    const char *found = memmem(file.data, (size_t)file.size, marker, strlen(marker));
    expect(found, "%s lacks a marker", path);
    return found - file.data;
}

static void a_file_cut_anywhere_is_found(void **state) {
    for (int64_t i = 0; i < COUNT(NAMES); i++) {
        put_image(NAMES[i], 150, 130, 0, 0); /* longer than the first read */
        expect_good(NAMES[i]);
        int64_t whole = contents(NAMES[i]).size;
        for (int64_t size = whole - 1; size >= 18;
             size -= whole - size < 20 || size < 700 ? 1 : 97) {
            cut_file(NAMES[i], size);
            expect_bad(NAMES[i], "cut short");
        }
        cut_file(NAMES[i], 0);
        expect_bad(NAMES[i], "empty");
    }
}

/* As a download that had its space set aside leaves it. */
static void a_tail_of_zeros_is_found(void **state) {
    for (int i = 0; i < 2; i++) {
        put_image(NAMES[i], 150, 130, 0, 0);
        int64_t whole = contents(NAMES[i]).size;
        cut_file(NAMES[i], whole / 2);
        cut_file(NAMES[i], whole);
        expect_bad(NAMES[i], "copy or download it again");
    }
}

static void a_thumbnail_or_a_trailer_misleads_neither_check(void **state) {
    put_image("thumbnail.jpg", 100, 100, 1, 0);
    put_image("a.jpg", 150, 130, 0, 0);
    Bytes thumbnail = contents("thumbnail.jpg");
    int64_t length = thumbnail.size + 2;
    insert_bytes("a.jpg", 2, (uint8_t[]){0xff, 0xe1, (uint8_t)(length >> 8), (uint8_t)length}, 4);
    insert_bytes("a.jpg", 6, thumbnail.data, thumbnail.size);
    expect_good("a.jpg");
    patch_file("a.jpg", contents("a.jpg").size, "a phone's video", 15);
    expect_good("a.jpg");
    cut_file("a.jpg", 6 + thumbnail.size); /* so it ends as a JPEG does */
    expect_bad("a.jpg", "cut short");
}

static void damage_inside_a_png_is_found_by_decoding(void **state) {
    put_image("a.png", 150, 130, 0, 0);
    patch_file("a.png", 20000, "damage", 6);
    assert_int_equal(verdict("a.png", CHECK_PIXELS), IMAGE_BAD);
    expect_phrases(test_error.message, "a.png|checksum");
}

static void headers_that_we_cannot_follow_are_refused(void **state) {
    static const struct {
        const char *name, *marker;
        int offset;
        const char *patch, *phrases;
    } CASES[] = {
        {"a.jpg", "\xff\xc0", 5, "\xff\xff\xff\xff", "134 million pixels"},
        {"a.jpg", "\xff\xc0", 1, "\xc9", "arithmetic"},
        {"a.jpg", "\xff\xc0", 4, "\x0c", "12-bit"},
        {"a.jpg", "\xff\xc0", 9, "\x04", "four channels"},
        {"a.jpg", "\xff\xc4", 1, "\xfe", "no Huffman tables"},
        {"a.jpg", "\xff\xc4", 19, "\xc6\xc6", "damaged header"}, /* one table of all 399 values */
        {"a.bmp", "BM", 20, "\x01", "65,535 along an edge"},
        {"a.bmp", "BM", 30, "\x01", "compressed"},
    };
    for (int64_t i = 0; i < COUNT(CASES); i++) {
        const char *name = CASES[i].name;
        put_image(name, 20, 20, 0, 0);
        patch_file(name, offset_of(name, CASES[i].marker) + CASES[i].offset, CASES[i].patch,
                   (int64_t)strlen(CASES[i].patch));
        expect_bad(name, CASES[i].phrases);
    }
}

static void other_formats_are_named_and_other_files_are_not_images(void **state) {
    put_bytes("phone", "\0\0\0\030ftypheic\0\0\0\0", 16);
    expect_bad("phone", "HEIC|convert it");
    put_bytes("web.png", "\0\0\0\034ftypavif\0\0\0\0", 16);
    expect_bad("web.png", "AVIF");
    put_text("page.JPG", "<html>404</html>");
    expect_bad("page.JPG", "not a JPEG, PNG or BMP");
    put_text("cars.txt", "BMW, Fiat and Volvo make cars");
    assert_int_equal(verdict("cars.txt", CHECK_ENDS), NOT_AN_IMAGE);
}

/* Under the sanitizers this also shows that no damage makes a decoder stray. */
static void a_damaged_file_is_refused_or_read_the_same_twice(void **state) {
    ImageRecipe recipe = image_recipe_default(SIDE, 3);
    float first[3 * SIDE * SIDE], second[3 * SIDE * SIDE];
    for (int64_t i = 0; i < COUNT(NAMES); i++) {
        put_image(NAMES[i], 20, 17, 0, 0);
        Bytes whole = contents(NAMES[i]);
        for (int64_t at = 0; at < whole.size; at++) {
            patch_file(NAMES[i], at, &(uint8_t){(uint8_t)random_bits(1, (uint64_t)at)}, 1);
            if (image_file_read(NAMES[i], &recipe, first, &test_error)) {
                expect_ok(image_file_read(NAMES[i], &recipe, second, &test_error));
                assert_memory_equal(first, second, sizeof first);
            } else {
                expect_phrases(test_error.message, NAMES[i]);
            }
            patch_file(NAMES[i], at, whole.data + at, 1);
        }
    }
}

static void exif_that_is_cut_or_wrong_means_upright(void **state) {
    char tiff[] = "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06";
    for (int64_t size = 0; size <= 20; size++)
        assert_int_equal(exif_orientation((Bytes){tiff, size}), size == 20 ? 6 : 1);
    tiff[19] = 9;
    assert_int_equal(exif_orientation((Bytes){tiff, 20}), 1);
    memset(tiff + 4, 0xff, 4);
    assert_int_equal(exif_orientation((Bytes){tiff, 20}), 1);
}

/* In a picture whose red is x and whose green is y, the output shows where it was cut from. */
static void a_crop_keeps_most_of_the_picture_and_only_a_flip_mirrors_it(void **state) {
    enum { EDGE = 256, DRAWS = 400, NEAR = 1, FAR = SIDE - 2 };
    static uint8_t levels[EDGE][EDGE][COLOUR_LANES];
    for (int y = 0; y < EDGE; y++)
        for (int x = 0; x < EDGE; x++) levels[y][x][0] = (uint8_t)x, levels[y][x][1] = (uint8_t)y;
    Picture picture = picture_view(&levels[0][0][0], EDGE, EDGE, COLOUR_LANES, 1);
    ImageRecipe recipe = {SIDE, 3, SIDE, false, FILTER_BILINEAR, 1, .std = {1, 1, 1}};
    double least = 1, most = 0, mirrored = 0, furthest_left = EDGE, furthest_right = 0;
    for (uint64_t index = 0; index < DRAWS; index++) {
        Augmentation flip = {random_fold(0, index), .mirrors = true}, crop = {flip.key};
        float out[3][SIDE][SIDE], again[3][SIDE][SIDE];
        expect_ok(picture_prepare(&out[0][0][0], &picture, &recipe, &flip, &test_error) &&
                  picture_prepare(&again[0][0][0], &picture, &recipe, &flip, &test_error));
        assert_memory_equal(out, again, sizeof out);
        expect_ok(picture_prepare(&again[0][0][0], &picture, &recipe, &crop, &test_error));
        bool is_mirrored = out[0][0][FAR] < out[0][0][NEAR];
        assert_true(again[0][0][NEAR] == out[0][0][is_mirrored ? FAR : NEAR]);
        assert_true(again[0][0][NEAR] < again[0][0][FAR]);
        double uncropped = (double)EDGE / SIDE * (FAR - NEAR);
        double wide = (out[0][0][FAR] - out[0][0][NEAR]) / uncropped;
        double area = fabs(wide) * (out[1][FAR][0] - out[1][NEAR][0]) / uncropped;
        double middle = (out[0][0][FAR] + out[0][0][NEAR]) / 2;
        least = fmin(least, area), most = fmax(most, area), mirrored += wide < 0;
        furthest_left = fmin(furthest_left, middle), furthest_right = fmax(furthest_right, middle);
    }
    /* Whole levels put each edge's share within 1/208, and so the area's within 0.01. */
    assert_true(least > 0.69 && least < 0.75 && most > 0.95 && most < 1.01);
    assert_true(furthest_left < EDGE / 2. - 10 && furthest_right > EDGE / 2. + 10);
    expect_near(mirrored, DRAWS / 2., 5 * sqrt(DRAWS) / 2); /* five standard deviations */
}

static void a_saved_recipe_gives_the_same_bits(void **state) {
    put_text(IMAGE_RECIPE_FILE,
             "{\"image_processor_type\": \"CLIPImageProcessorFast\", \"size\": 256}");
    put_image("a.png", 40, 30, 0, 0);
    ImageRecipe recipe = image_recipe_default(1, 3), loaded = recipe;
    expect_ok(image_recipe_read(&recipe, ".", &cli_arena, &test_error));
    image_recipe_resize(&recipe, SIDE);
    assert_true(recipe.side == SIDE && recipe.scaled == 18); /* 16 * 256 / 224 = 18.3 */
    float before[3 * SIDE * SIDE], after[3 * SIDE * SIDE];
    expect_ok(image_recipe_write(&recipe, ".", &cli_arena, &test_error) &&
              image_recipe_read(&loaded, ".", &cli_arena, &test_error) &&
              image_file_read("a.png", &recipe, before, &test_error) &&
              image_file_read("a.png", &loaded, after, &test_error));
    assert_memory_equal(before, after, sizeof before);
}

static void settings_that_we_lack_are_refused_by_name(void **state) {
    static const char *const CASES[][2] = {
        {"\"image_processor_type\": \"ConvNextImageProcessor\"", "ConvNextImageProcessor"},
        {"\"feature_extractor_type\": \"ViTMatteImageProcessor\"", "ViTMatte"},
        {"\"size\": {\"height\": 224, \"width\": 112}", "size"},
        {"\"size\": {\"shortest_edge\": 224}", "do_center_crop"},
        {"\"size\": {\"shortest_edge\": 224, \"longest_edge\": 224}", "size"},
        {"\"size\": 5000", "size"},
        {"\"size\": \"224\"", "size"},
        {"\"size\": 16, \"do_center_crop\": true, \"crop_size\": 17", "crop_size"},
        {"\"do_resize\": false, \"do_center_crop\": true", "do_resize"},
        {"\"do_pad\": true", "do_pad"},
        {"\"default_to_square\": false, \"size\": 16", "do_center_crop"},
        {"\"input_data_format\": \"channels_first\"", "input_data_format"},
        {"\"auto_map\": {\"AutoImageProcessor\": \"own.Own\"}", "auto_map"},
        {"\"image_processor_type\": \"ViTImageProcessorOfMine\"", "OfMine"},
        {"\"do_normalize\": \"yes\"", "do_normalize"},
        {"\"resample\": 0", "resample"},
        {"\"rescale_factor\": 1e300", "rescale_factor"},
        {"\"image_mean\": [0.5, 0.5]", "image_mean"},
        {"\"image_mean\": [0.4, 0.5, 0.6]", "image_mean"},
        {"\"image_std\": [0]", "image_std"},
    };
    for (int64_t i = 0; i < COUNT(CASES); i++) {
        put_text(IMAGE_RECIPE_FILE, formatted("{%s}", CASES[i][0]));
        ImageRecipe recipe = image_recipe_default(SIDE, 1);
        expect(!image_recipe_read(&recipe, ".", &cli_arena, &test_error), "%s passes", CASES[i][0]);
        expect_phrases(test_error.message, formatted(IMAGE_RECIPE_FILE "|%s", CASES[i][1]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(a_file_cut_anywhere_is_found),
        cli_test(a_tail_of_zeros_is_found),
        cli_test(a_thumbnail_or_a_trailer_misleads_neither_check),
        cli_test(damage_inside_a_png_is_found_by_decoding),
        cli_test(headers_that_we_cannot_follow_are_refused),
        cli_test(other_formats_are_named_and_other_files_are_not_images),
        cli_test(a_damaged_file_is_refused_or_read_the_same_twice),
        cmocka_unit_test(exif_that_is_cut_or_wrong_means_upright),
        cmocka_unit_test(a_crop_keeps_most_of_the_picture_and_only_a_flip_mirrors_it),
        cli_test(a_saved_recipe_gives_the_same_bits),
        cli_test(settings_that_we_lack_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
