/* What a run writes in --out, and what it must leave alone there. */
#include "tests/support/cli_files.h"

#include <unistd.h>

#define TRAIN_2 TRAIN_SMALL "--steps 2 "

static void a_run_writes_its_four_entries(void **state) {
    Outcome o = succeeds(TRAIN_2 "--out 'new folder/run/'");
    assert_string_equal(o.out, "");
    assert_string_equal(listing("new folder/run"), "checkpoints config metrics.jsonl model");
    assert_string_equal(listing("new folder/run/model"),
                        "config.json model.safetensors tokenizer.json tokenizer_config.json");
}

static void a_run_is_not_replaced_unasked(void **state) {
    succeeds(TRAIN_2 "--out run");
    expect_error(nibble(TRAIN_2 "--out run"), 2, "--resume|--overwrite");
    expect_error(nibble(TRAIN_2 "--out run --resume --overwrite"), 2, "not both");
    expect_error(nibble(TRAIN_2 "--out run --overwrite --data missing.txt"), 1, "missing.txt");
    expect_error(nibble("train --model run --data text.txt --out run --overwrite"), 2, "--model");
    expect_error(nibble("train --model run/model --data text.txt --out ./run/ --overwrite"), 2,
                 "--model");
    expect_error(nibble(TRAIN_2 "--out run/checkpoints/step-2 --overwrite"), 2, "a checkpoint");
    assert_true(json_is_true(member_at(json_from("inspect run"), "finished")));
}

static void overwrite_deletes_the_run_and_nothing_else(void **state) {
    succeeds(TRAIN_SMALL "--steps 3 --save-every 1 --keep 0 --out run");
    move_path("run/checkpoints/step-2", "run/checkpoints/step-2.damaged");
    copy_folder("run/checkpoints/step-3", "run/checkpoints/step-3-best");
    put_text("run/checkpoints/step-4.partial/config", "");
    put_text("run/notes.txt", "mine");
    succeeds(TRAIN_2 "--stop-after 1 --out run --overwrite");
    assert_string_equal(listing("run"), "best checkpoints config metrics.jsonl notes.txt");
    assert_string_equal(listing("run/checkpoints"), "step-1 step-3-best");
    expect_steps("run", 1);
}

static void overwrite_does_not_follow_a_link_to_a_model(void **state) {
    succeeds(TRAIN_2 "--out run");
    move_path("run/model", "kept");
    assert_int_equal(symlink("../kept", "run/model"), 0);
    succeeds(TRAIN_2 "--out run --overwrite");
    succeeds("inspect kept");
}

static void another_programs_files_are_not_a_run(void **state) {
    static const char *const theirs[] = {"model/weights.pt", "checkpoints/step-5/weights.pt",
                                         "config", "metrics.jsonl"};
    static const char *const modes[] = {"", "--overwrite", "--resume"};
    for (int i = 0; i < COUNT(theirs); i++) {
        const char *path = formatted("%d/%s", i, theirs[i]);
        put_text(path, "theirs");
        for (int64_t j = 0; j < COUNT(modes); j++)
            expect_error(nibble(TRAIN_2 "--out %d %s", i, modes[j]), 1, "another --out");
        assert_string_equal(contents(path).data, "theirs");
    }
}

static void a_new_export_spares_a_copy_of_the_old(void **state) {
    succeeds(TRAIN_2 "--out run");
    copy_folder("run/model", "run/model.old");
    succeeds("train --out run --resume --steps 3");
    assert_string_equal(listing("run"), "checkpoints config metrics.jsonl model model.old");
    assert_int_equal(integer_at(json_from("inspect run/model"), "step"), 3);
}

static void two_runs_cannot_share_a_folder(void **state) {
    Child *first = child_start(TRAIN_SMALL "--steps 1e9 --out run", (Surroundings){0});
    child_await_step(first, "run", 1);
    expect_error(nibble("train --out run --resume"), 1, "another run is using run");
    expect_error(nibble(TRAIN_2 "--out run --overwrite"), 1, "another run is using run");
}

static void out_must_be_a_folder(void **state) {
    expect_error(nibble(TRAIN_2 "--out text.txt --overwrite"), 1, "--out text.txt is a file");
    expect_error(nibble(TRAIN_2 "--out text.txt/run"), 1, "cannot create|text.txt");
    expect_error(nibble(TRAIN_2 "--out %05000d", 0), 1, "too long");
    assert_int_equal(contents("text.txt").size, TEXT_BYTES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(a_run_writes_its_four_entries),
        cli_test(a_run_is_not_replaced_unasked),
        cli_test(overwrite_deletes_the_run_and_nothing_else),
        cli_test(overwrite_does_not_follow_a_link_to_a_model),
        cli_test(another_programs_files_are_not_a_run),
        cli_test(a_new_export_spares_a_copy_of_the_old),
        cli_test(two_runs_cannot_share_a_folder),
        cli_test(out_must_be_a_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
