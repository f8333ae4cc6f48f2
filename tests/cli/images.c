/* Training on images, scoring them, and `predict`. */
#include "tests/support/cli_images.h"

#include <signal.h>

#define TRAIN_VIT                                                                                  \
    "train --model vit-tiny --layers 1 --width 32 --heads 2 --image-size 14 --batch-size 6 "       \
    "--threads 1 --lr 3e-3 "

static json_t *labels_of(const char *run) {
    return member_at(json_in_file(formatted("%s/model/config.json", run)), "id2label");
}

/* Red is a, green is b and blue is c. */
static void put_classifier(void) {
    put_classes("d", "a b c", 10);
    succeeds(TRAIN_VIT "--data d --steps 30 --out run");
}

static void a_folder_of_classes_is_learnt_and_its_clutter_is_counted(void **state) {
    put_classes("d", "red green blue", 20);
    put_classes("d", ".ipynb_checkpoints", 1);
    put_text("d/.DS_Store", "");
    put_text("d/red/notes.txt", "notes");
    Outcome o = succeeds(TRAIN_VIT "--data d --steps 30 --out run");
    expect_phrases(o.err,
                   "3 classes: blue, green, red|images of a class: 3|57 images to train on, 3");
    assert_int_equal(json_object_size(labels_of("run")), 3);
    assert_true(number_at(last_event("run", "eval"), "accuracy") == 1);

    put_image("new.jpg", 64, 48, 1, 999);
    expect_phrases(succeeds("predict --model run new.jpg").out, "new.jpg\n  |%  green\n");
    assert_string_equal(
        text_at(json_from("predict --model run new.jpg"), "images/0/labels/0/label"), "green");
}

static void predict_ranks_the_five_likeliest(void **state) {
    put_classes("d", "a b c d e f g h i j k l m n", 1);
    expect_phrases(succeeds(TRAIN_VIT "--data d --steps 1 --out run").err,
                   "14 classes: a, b, c, d, e, f, g, h, i, j, k, ..., n\n");
    static const float ODDS[] = {1, 9, 2, 20, 3, 4, 9, 5, 1, 1, 1, 1, 13, 30};
    Weights *weights = read_weights("run/model");
    Weight *head = weight_named(weights, "classifier.weight");
    memset(head->values, 0, (size_t)head->stored.count * sizeof(float));
    for (int64_t c = 0; c < COUNT(ODDS); c++)
        weight_named(weights, "classifier.bias")->values[c] = logf(ODDS[c]);
    put_weights("run/model", weights);
    assert_string_equal(
        succeeds("predict --model run d/a/00.png").out,
        "d/a/00.png\n   30.0%  n\n   20.0%  d\n   13.0%  m\n    9.0%  b\n    9.0%  g\n");
    /* Logits below 4 are rounded by up to 2^-23, in the numerator and in the sum. */
    expect_near(
        number_at(json_from("predict --model run d/a/00.png"), "images/0/labels/1/probability"),
        0.2, 0.2 * 0x1p-22);

    weight_named(weights, "classifier.bias")->values[3] = NAN;
    put_weights("run/model", weights);
    expect_error(nibble("predict --model run d/a/00.png --json"), 1, "not finite");
}

static void predict_goes_on_past_a_bad_file(void **state) {
    put_classifier();
    put_image("caf\xe9.jpg", 20, 20, 2, 0);
    const char *command = "predict --model run d/a/00.png text.txt missing.png d caf\xe9.jpg";
    Outcome o = nibble("%s", command);
    expect_status(o, 1);
    expect_phrases(o.err, "text.txt is not a JPEG|missing.png|d is a folder|3 of 5");
    expect_phrases(o.out, "d/a/00.png\n|caf\xe9.jpg\n");

    o = nibble("%s --json", command);
    expect_status(o, 1);
    put_text("out.json", o.out);
    json_t *results = member_at(json_in_file("out.json"), "images");
    assert_int_equal(json_array_size(results), 5);
    expect_phrases(text_at(results, "1/error"), "text.txt");
    assert_string_equal(text_at(results, "4/path"), "caf?.jpg");
    assert_string_equal(text_at(results, "4/labels/0/label"), "c");
    assert_int_equal(json_array_size(member_at(results, "4/labels")), 3);

    expect_error(nibble("predict --model run"), 2, "images");
    expect_error(nibble("predict --model vit-tiny d/a/00.png"), 2, "random weights");
    expect_error(nibble("predict --model gpt2-tiny d/a/00.png"), 2, "language model");
}

static void one_cut_file_in_a_thousand_is_named_and_skipped(void **state) {
    put_image("whole.jpg", 48, 48, 0, 0);
    Bytes whole = contents("whole.jpg");
    for (int i = 0; i < 1000; i++)
        put_bytes(formatted("d/%d/%d.jpg", i % 2, i), whole.data, whole.size / (i == 617 ? 2 : 1));
    Outcome o = nibble("inspect d");
    expect_error(o, 1, "1 of 1,000");
    expect_phrases(o.err, "d/1/617.jpg is cut short");
    o = succeeds(TRAIN_VIT "--data d --val-fraction 0 --batch-size 111 --epochs 1 --out run");
    expect_phrases(o.err, "d/1/617.jpg is cut short|bad images skipped: 1|999 images to train on");
    expect_steps("run", 9);

    remove_path("d/1/617.jpg");
    json_t *facts = json_from("inspect d");
    assert_true(integer_at(facts, "images") == 999 && integer_at(facts, "classes/1") == 499);
    assert_int_equal(integer_at(json_from("inspect whole.jpg"), "width"), 48);
}

static void a_file_that_goes_bad_does_not_end_the_run(void **state) {
    put_classes("d", "a b c", 2);
    Child *child = child_start(TRAIN_VIT "--data d --steps 1000000 --out run", (Surroundings){0});
    child_await_step(child, "run", 1);
    cut_file("d/b/01.png", 100);
    child_await_step(child, "run", integer_at(last_event("run", "step"), "step") + 3);
    child_signal(child, SIGTERM);
    expect_phrases(child_finish(child).err, "d/b/01.png is cut short");
    assert_true(isfinite(number_at(last_event("run", "step"), "loss")));
    assert_non_null(last_event("run", "end"));
}

static void validation_comes_from_the_flag_the_folder_or_a_fraction(void **state) {
    put_classes("d/train", "a b c", 4);
    const char *train = TRAIN_VIT "--data d --steps 1 --out run --overwrite";
    expect_phrases(succeeds("%s", train).err, "12 images to train on, 0");
    expect_phrases(succeeds("%s --val-fraction 0.25", train).err, "9 images to train on, 3");
    expect_error(nibble("%s --val-fraction 0.1", train), 1, "--val-fraction|no image");
    expect_error(nibble("%s --val-fraction 0.75", train), 1, "3 images|needs 6");
    put_classes("d/val", "b", 2);
    expect_phrases(succeeds("%s", train).err, "12 images to train on, 2");
    assert_true(number_at(json_from("eval --model run --data d"), "loss") ==
                number_at(last_event("run", "eval"), "loss"));
    put_classes("other", "c", 5);
    expect_phrases(succeeds("%s --val other", train).err, "12 images to train on, 5");
    put_classes("d/val", "stranger", 1);
    expect_error(nibble("%s", train), 1, "'stranger'|classes to train on");
}

static void data_that_cannot_be_trained_on_is_refused(void **state) {
    put_classes("d", "only", 8);
    const char *train = TRAIN_VIT "--out run";
    expect_error(nibble("%s --data d", train), 1, "only the class 'only'");
    expect_error(nibble("%s --data d/only", train), 1, "d/only has no images|for each class");
    expect_error(nibble("%s --data text.txt", train), 1, "text.txt is not a folder");
    expect_error(nibble("%s --data missing", train), 1, "missing|No such file");
    expect_error(nibble("%s", train), 2, "--data");
    assert_false(path_exists("run"));
}

static void folders_meet_a_models_labels_by_name(void **state) {
    put_classifier();

    const char *tune = "train --model run --data d --batch-size 6 --steps 1 --val-fraction 0.5";
    succeeds("%s --lr 1e-9 --out kept", tune);
    assert_true(json_equal(labels_of("kept"), labels_of("run")));
    assert_true(number_at(last_event("kept", "eval"), "accuracy") == 1);
    assert_true(step_metric("kept", 1, "loss") < log(2)); /* better than a guess, at once */

    remove_path("d/a");
    json_t *score = json_from("eval --model run --data d");
    assert_true(integer_at(score, "samples") == 20 && number_at(score, "accuracy") == 1);
    expect_phrases(succeeds("%s --out fewer", tune).err, "2 classes|new head");

    move_path("d/c", "d/new");
    expect_error(nibble("eval --model run --data d"), 1, "'new'|the model's labels");
    expect_phrases(succeeds("%s --out fresh", tune).err, "new head");
    assert_string_equal(text_at(labels_of("fresh"), "1"), "new");
}

static void idx_files_are_trained_on_and_matched_by_number(void **state) {
    put_idx("idx/train", ".gz", 30, 3);
    put_idx("idx/t10k", "", 7, 3);
    expect_phrases(succeeds(TRAIN_VIT "--data idx --steps 2 --out numbers").err,
                   "3 classes: 0, 1, 2|30 images to train on, 7");
    assert_int_equal(integer_at(json_from("inspect idx"), "validation"), 7);
    put_classifier();
    assert_int_equal(integer_at(json_from("eval --model run --data idx"), "samples"), 7);
    put_idx("idx/t10k", "", 7, 4);
    expect_error(nibble("eval --model run --data idx"), 1, "label 3|end at 2");
}

static void a_run_whose_images_have_gone_stops_and_can_go_on(void **state) {
    put_classes("d", "a b", 4);
    Child *child = child_start(TRAIN_VIT "--data d --steps 100000 --out run", (Surroundings){0});
    child_await_step(child, "run", 2);
    move_path("d", "away");
    Outcome o = child_finish(child);
    expect_status(o, 1);
    expect_phrases(o.err, "could not be read; restore the data, and --resume");
    assert_string_equal(text_at(last_event("run", "end"), "reason"), "unreadable");
    move_path("away", "d");
    int64_t next = integer_at(last_event("run", "end"), "step") + 1;
    succeeds("train --out run --resume --stop-after %d", (int)next);
    assert_true(step_metric("run", next, "images") > 0);
}

static void a_body_without_a_head_trains_but_does_not_classify(void **state) {
    put_classifier();
    Weights *weights = read_weights("run/model");
    weight_named(weights, "classifier.weight")->name =
        weight_named(weights, "classifier.bias")->name = NULL;
    copy_folder("run/model", "body");
    put_weights("body", weights);
    assert_int_equal(integer_at(json_from("inspect body"), "classes"), 0);
    expect_error(nibble("eval --model body --data d"), 2, "no classifier|train it first");
    /* The automatic batch is larger than this data, and the config has the old size's length. */
    expect_phrases(succeeds("train --model body --data d --steps 1 --out tuned").err, "new head");
    succeeds("train --config tuned/config --image-size 56 --out larger");
}

static void augmented_runs_resume_to_the_same_bits(void **state) {
    put_classes("d", "a b c", 5);
    succeeds(TRAIN_VIT "--data d --steps 6 --out whole");
    succeeds(TRAIN_VIT "--data d --steps 6 --out plain --augment none");
    assert_true(step_metric("plain", 1, "loss") != step_metric("whole", 1, "loss"));
    succeeds(TRAIN_VIT "--data d --steps 6 --out parts --stop-after 2");
    move_path("d", "moved");
    put_image("moved/a/extra.png", 9, 9, 0, 0);
    expect_error(nibble("train --out parts --resume --data moved"), 1, "data");
    remove_path("moved/a/extra.png");
    succeeds("train --out parts --resume --data moved --threads 3");
    expect_same_run("whole", "parts", 6);
}

static void inspect_takes_text_with_a_picture_for_text(void **state) {
    put_text("docs/a.md", "one");
    put_text("docs/b.md", "two");
    put_image("docs/figures/a.png", 9, 9, 0, 0);
    assert_int_equal(integer_at(json_from("inspect docs"), "text_files"), 2);
}

static void a_plan_counts_the_classes_of_its_data(void **state) {
    put_classes("d", "a b c", 2);
    Outcome o = succeeds(TRAIN_VIT "--data d --steps 1 --augment none --no-save --out run");
    assert_null(strstr(o.err, "warning"));
    json_t *plan = json_from("plan --config run/config"), *start = last_event("run", "start");
    assert_int_equal(integer_at(plan, "params"), integer_at(start, "params"));
    assert_true(json_equal(member_at(plan, "bytes"), member_at(start, "bytes")));
    remove_path("d");
    expect_phrases(succeeds("plan --config run/config").err, "warning|own|classes|No such file");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(a_folder_of_classes_is_learnt_and_its_clutter_is_counted),
        cli_test(predict_ranks_the_five_likeliest),
        cli_test(predict_goes_on_past_a_bad_file),
        cli_test(one_cut_file_in_a_thousand_is_named_and_skipped),
        cli_test(a_file_that_goes_bad_does_not_end_the_run),
        cli_test(validation_comes_from_the_flag_the_folder_or_a_fraction),
        cli_test(data_that_cannot_be_trained_on_is_refused),
        cli_test(folders_meet_a_models_labels_by_name),
        cli_test(idx_files_are_trained_on_and_matched_by_number),
        cli_test(a_run_whose_images_have_gone_stops_and_can_go_on),
        cli_test(a_body_without_a_head_trains_but_does_not_classify),
        cli_test(augmented_runs_resume_to_the_same_bits),
        cli_test(inspect_takes_text_with_a_picture_for_text),
        cli_test(a_plan_counts_the_classes_of_its_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
