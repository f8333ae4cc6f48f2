/* What tells images apart reaches the model, and alike in `train`, `eval` and `predict`. */
#include "tests/support/cli_files.h"

#include <stb_image_write.h>

#define TRAIN_VIT                                                                                  \
    "train --model vit-tiny --layers 1 --width 32 --heads 2 --batch-size 8 --threads 1 "

enum { SIDE = 28, EACH = 8 };

typedef struct {
    uint8_t rgba[4];
} Colour;

static const Colour BLACK = {{0, 0, 0, 255}}, WHITE = {{255, 255, 255, 255}};
static const Colour CLEAR_BLACK = {{0, 0, 0, 0}}, CLEAR_WHITE = {{255, 255, 255, 0}};

/* Two classes that are each other's mirror images: an upright stroke at the left or the right. */
static void put_strokes(const char *folder, Colour ink, Colour ground) {
    for (int i = 0; i < 2 * EACH; i++) {
        Colour picture[SIDE][SIDE];
        int from = 3 + i / 2 % 3, width = 5 + i / 6;
        for (int y = 0; y < SIDE; y++)
            for (int x = 0; x < SIDE; x++)
                picture[y][i % 2 ? SIDE - 1 - x : x] = x >= from && x < from + width ? ink : ground;
        const char *path = formatted("%s/%s/%d.png", folder, i % 2 ? "right" : "left", i / 2);
        put_text(path, ""); /* for its folder */
        assert_true(stbi_write_png(path, SIDE, SIDE, 4, picture, 0));
    }
}

static double scored(const char *data, const char *field) {
    return number_at(json_from("eval --model run --threads 1 --data %s", data), field);
}

static double predicted(const char *folder) {
    json_t *result = json_from("predict --model run --threads 1 %s/left/0.png", folder);
    json_t *image = json_array_get(json_object_get(result, "images"), 0);
    return number_at(json_array_get(json_object_get(image, "labels"), 0), "probability");
}

static void mirror_images_are_told_apart_by_default(void **state) {
    put_strokes("d", BLACK, WHITE);
    succeeds(TRAIN_VIT "--data d --val-fraction 0 --steps 400 --lr 1e-3 --out run");
    assert_true(scored("d", "accuracy") == 1);
    assert_true(scored("d", "loss") < log(2) / 4); /* with mirroring, ln 2 is the best there is */
}

/* The two have the same losses in training, and are the same to a model afterwards. */
static void expect_same_pixels(const char *a, const char *b) {
    succeeds(TRAIN_VIT "--data %s --val-fraction 0.25 --steps 3 --overwrite --out run", a);
    succeeds(TRAIN_VIT "--data %s --val-fraction 0.25 --steps 3 --overwrite --out other", b);
    assert_true(step_metric("run", 3, "loss") == step_metric("other", 3, "loss"));
    assert_true(number_at(last_event("run", "eval"), "loss") ==
                number_at(last_event("other", "eval"), "loss"));
    assert_true(scored(a, "loss") == scored(b, "loss"));
    assert_true(predicted(a) == predicted(b));
}

static void dark_strokes_are_laid_on_white(void **state) {
    put_strokes("clear", BLACK, CLEAR_BLACK), put_strokes("opaque", BLACK, WHITE);
    expect_same_pixels("clear", "opaque");
}

static void white_strokes_are_laid_on_black(void **state) {
    put_strokes("clear", WHITE, CLEAR_WHITE), put_strokes("opaque", WHITE, BLACK);
    expect_same_pixels("clear", "opaque");
}

static void the_first_data_rules_drop_alpha_across_a_resume(void **state) {
    put_strokes("clear", (Colour){{255, 0, 0, 100}}, CLEAR_BLACK);
    put_strokes("opaque", (Colour){{255, 0, 0, 255}}, BLACK);
    succeeds(TRAIN_VIT "--data clear --data-rules 1 --steps 4 --stop-after 2 --out run");
    succeeds("train --resume --out run");
    succeeds(TRAIN_VIT "--data opaque --data-rules 1 --steps 4 --out other");
    assert_true(step_metric("run", 4, "loss") == step_metric("other", 4, "loss"));
    assert_true(scored("clear --data-rules 1", "loss") == scored("opaque", "loss"));
    assert_true(scored("clear", "loss") != scored("opaque", "loss"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(mirror_images_are_told_apart_by_default),
        cli_test(dark_strokes_are_laid_on_white),
        cli_test(white_strokes_are_laid_on_black),
        cli_test(the_first_data_rules_drop_alpha_across_a_resume),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
