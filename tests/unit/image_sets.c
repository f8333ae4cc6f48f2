/* Class folders and IDX files: what becomes a sample, with which label, and in which part. */
#include "tests/support/cli_images.h"

#include <sys/stat.h>
#include <unistd.h>

#include "data/images/images.h"

static bool opens(ImageSet *set, const char *folder, ImagePart part) {
    return images_open(set, &(Strings){&folder, 1}, (ImageSearch){part, CHECK_ENDS}, &cli_arena,
                       &test_error);
}

static ImageSet opened(const char *folder, ImagePart part) {
    ImageSet set;
    expect_ok(opens(&set, folder, part));
    return set;
}

static void expect_refused(const char *folder, const char *phrases) {
    ImageSet set;
    expect(!opens(&set, folder, PART_TRAINING), "%s opens", folder);
    expect_phrases(test_error.message, phrases);
}

/* Each sample as CLASS:FILE. */
static const char *samples_of(ImageSet set) {
    const char *text = "";
    for (const ImageSample *s = set.samples; s < set.samples + set.count; s++)
        text = formatted("%s%s%s:%s", text, *text ? " " : "", set.classes.items[s->label],
                         path_base_name(s->path));
    return text;
}

static void only_images_in_class_folders_become_samples(void **state) {
    put_classes("d", "b a-b a Z", 1);
    put_image("d/a/deeper/still/no-suffix", 9, 9, 0, 0);
    put_classes("elsewhere", "c", 1);
    assert_int_equal(symlink("../elsewhere/c", "d/linked"), 0);
    put_classes("d", ".ipynb_checkpoints __MACOSX a/.thumbnails", 1);
    put_image("d/loose.png", 9, 9, 0, 0);
    put_text("d/.DS_Store", "");
    put_text("d/a/notes.txt", "notes");
    put_text("d/scripts/fetch.py", "pass");
    assert_int_equal(mkfifo("d/a/pipe.png", 0600) | symlink("..", "d/a/loop"), 0);
    assert_int_equal(symlink("nowhere", "d/b/broken.png"), 0);
    ImageSet set = opened("d/", PART_TRAINING);
    assert_string_equal(samples_of(set),
                        "Z:00.png a:00.png a:no-suffix a-b:00.png b:00.png linked:00.png");
    assert_true(set.classes.count == 5 && set.ignored == 9 && set.problems.count == 1);
    expect_phrases(set.problems.items[0], "d/b/broken.png");
    assert_int_equal(opened("d", PART_VALIDATION).count, 0);

    put_classes("d", "caf\xe9", 1);
    expect_refused("d", "d/caf|not UTF-8");
}

static void a_split_folder_has_parts_but_a_class_may_be_called_train(void **state) {
    put_classes("d/train", "a b", 1);
    put_image("d/test/unlabelled.png", 9, 9, 0, 0);
    assert_int_equal(opened("d", PART_VALIDATION).count, 0);
    assert_string_equal(samples_of(opened("d", PART_SCORED)), "a:00.png b:00.png");
    static const char *const RISING[] = {"test", "valid", "validation", "val"};
    const Strings folders = {(const char *[]){"d"}, 1};
    remove_path("d/test");
    for (int64_t i = 0; i < COUNT(RISING); i++) {
        ImageSet set;
        put_image(formatted("d/%s/b/%s.png", RISING[i], RISING[i]), 9, 9, 0, 0);
        expect_ok(images_open(&set, &folders,
                              (ImageSearch){PART_VALIDATION, CHECK_ENDS, .by_first_rules = true},
                              &cli_arena, &test_error));
        assert_string_equal(samples_of(set), formatted("b:%s.png", RISING[i]));
    }
    assert_string_equal(samples_of(opened("d", PART_SCORED)),
                        "b:val.png b:valid.png b:validation.png");
    assert_string_equal(samples_of(opened("d", PART_TRAINING)), "a:00.png b:00.png");
    put_text("d/.DS_Store", "");
    assert_int_equal(opened("d", PART_TRAINING).ignored, 1);

    put_classes("vehicles", "car train", 1);
    assert_string_equal(samples_of(opened("vehicles", PART_TRAINING)), "car:00.png train:00.png");
}

static void folders_are_joined_by_class_name(void **state) {
    put_classes("x", "a c", 1);
    put_classes("y", "b c", 1);
    put_idx("idx/train", "", 4, 2);
    ImageSet set;
    Strings folders = {(const char *[]){"y", "x", "idx"}, 2};
    expect_ok(images_open(&set, &folders, (ImageSearch){PART_TRAINING, CHECK_ENDS}, &cli_arena,
                          &test_error));
    assert_string_equal(samples_of(set), "a:00.png b:00.png c:00.png c:00.png");
    folders.count = 3;
    assert_false(images_open(&set, &folders, (ImageSearch){PART_TRAINING, CHECK_ENDS}, &cli_arena,
                             &test_error));
}

static void the_first_rules_hold_out_the_end_of_each_class_but_never_all(void **state) {
    put_classes("d", "a", 4);
    put_classes("d", "b", 1);
    put_classes("d", "c", 3);
    ImageSet set = opened("d", PART_TRAINING), held;
    expect_ok(images_hold_out(&set, &held, 0.6, 0, true, &cli_arena, &test_error));
    assert_string_equal(samples_of(set), "a:00.png a:01.png b:00.png c:00.png");
    assert_string_equal(samples_of(held), "a:02.png a:03.png c:01.png c:02.png");
}

static void a_models_labels_are_matched_by_name_before_number(void **state) {
    put_idx("d/train", "", 3, 3);
    ImageSet set = opened("d", PART_TRAINING);
    images_relabel(&set, &(Strings){(const char *[]){"shirt", "0", "coat"}, 3});
    assert_true(set.samples[0].label == 0 && set.samples[2].label == 2);
    set = opened("d", PART_TRAINING);
    images_relabel(&set, &(Strings){(const char *[]){"0", "1", "10", "2"}, 4});
    assert_true(set.samples[1].label == 1 && set.samples[2].label == 3);
}

static uint32_t sum_of(const char *folder) {
    return opened(folder, PART_TRAINING).checksum.crc32;
}

static void the_checksum_follows_the_data_and_not_its_place(void **state) {
    put_classes("d", "a b", 2);
    uint32_t sum = sum_of("d");
    move_path("d", "moved");
    put_text("moved/a/notes.txt", "notes");
    assert_int_equal(sum_of("./moved/"), sum);
    move_path("moved/b", "moved/c");
    assert_int_not_equal(sum_of("moved"), sum);
    move_path("moved/c", "moved/b");
    put_image("moved/b/01.png", 20, 20, 0, 0);
    assert_int_not_equal(sum_of("moved"), sum);

    put_idx("plain/train", "", 5, 2);
    put_idx("zipped/train", ".gz", 5, 2);
    assert_int_equal(sum_of("plain"), sum_of("zipped"));
    flip_last_bit("plain/train-images-idx3-ubyte");
    assert_int_not_equal(sum_of("plain"), sum_of("zipped"));
    flip_last_bit("plain/train-images-idx3-ubyte");
    flip_last_bit("plain/train-labels-idx1-ubyte");
    assert_int_not_equal(sum_of("plain"), sum_of("zipped"));
}

static void idx_files_give_their_pixels_and_labels(void **state) {
    put_idx("d/train", "", 300, 11);
    put_idx("d/train", ".gz", 300, 11); /* torchvision keeps both */
    put_idx("d/t10k", ".gz", 7, 3);
    assert_int_equal(opened("d", PART_SCORED).count, 7);
    assert_int_equal(opened("d/t10k-images-idx3-ubyte.gz", PART_TRAINING).count, 7);
    ImageSet set = opened("d", PART_TRAINING);
    assert_true(set.count == 300 && set.classes.count == 11);
    assert_string_equal(set.classes.items[10], "10");
    ImageRecipe recipe = image_recipe_default(IDX_SIDE, 3);
    for (int64_t i = 0; i < set.count; i++) {
        float pixels[3][IDX_SIDE * IDX_SIDE];
        int32_t label;
        expect_ok(images_read(&set, i, &recipe, NULL, pixels[0], &label, &test_error));
        assert_int_equal(label, i % 11);
        for (int place = 0; place < IDX_SIDE * IDX_SIDE; place++) /* three roundings, doubled */
            expect_near(pixels[i % 3][place], idx_level(i, label, place) / 127.5 - 1, 6 * 0x1p-24);
    }
}

static void bad_idx_files_are_refused(void **state) {
    const char *images = "d/train-images-idx3-ubyte", *zipped = "z/train-images-idx3-ubyte.gz";
    put_idx("d/train", "", 5, 2);
    patch_file(images, contents(images).size, "", 1);
    expect_refused("d", "train-images|longer than its header");
    cut_file(images, contents(images).size - 2);
    expect_refused("d", "train-images|cut short");
    patch_file(images, 4, "\xff\xff\xff\xff", 4);
    expect_refused("d", "train-images|cut short");
    patch_file(images, 2, "\x0d", 1);
    expect_refused("d", "train-images|one byte each");
    put_idx("d/train", "", 5, 2);
    put_idx("d/more", "", 6, 2);
    expect_refused("d", "both more-images|and train-images");
    move_path("d/more-images-idx3-ubyte", images);
    expect_refused("d", "6 images|5 labels");
    remove_path("d/train-labels-idx1-ubyte");
    expect_refused("d", "no labels|train-labels-idx1-ubyte");

    put_idx("z/train", ".gz", 5, 2);
    patch_file(zipped, contents(zipped).size - 8, "crc?", 4);
    expect_refused("z", "train-images|damaged");
    put_idx("z/train", ".gz", 5, 2);
    cut_file(zipped, contents(zipped).size - 1);
    expect_refused("z", "train-images|cut short");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(only_images_in_class_folders_become_samples),
        cli_test(a_split_folder_has_parts_but_a_class_may_be_called_train),
        cli_test(folders_are_joined_by_class_name),
        cli_test(the_first_rules_hold_out_the_end_of_each_class_but_never_all),
        cli_test(a_models_labels_are_matched_by_name_before_number),
        cli_test(the_checksum_follows_the_data_and_not_its_place),
        cli_test(idx_files_give_their_pixels_and_labels),
        cli_test(bad_idx_files_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
