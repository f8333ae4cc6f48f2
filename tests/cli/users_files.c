/* What nibble did not write survives whatever a run does to its folder. */
#include "tests/support/cli_files.h"

#include <signal.h>
#include <unistd.h>

#define TRAIN_2 TRAIN_SMALL "--steps 2 "
#define EXPORTED "config.json model.safetensors tokenizer.json tokenizer_config.json"

static void expect_mine(const char *path) {
    assert_string_equal(contents(path).data, "mine");
}

static void files_in_the_model_survive_a_resume_and_an_overwrite(void **state) {
    static const char *const mine[] = {"run/model/NOTES.md", "run/model/.git/HEAD",
                                       "run/model/generation_config.json.bak",
                                       "run/model/merges.txt"};
    static const char *const commands[] = {"train --resume --steps 3", TRAIN_2 "--overwrite",
                                           TRAIN_2 "--overwrite --stop-after 1"};
    succeeds(TRAIN_2 "--out run");
    for (int64_t i = 0; i < COUNT(mine); i++) put_text(mine[i], "mine");
    for (int64_t k = 0; k < COUNT(commands); k++) {
        succeeds("%s --out run", commands[k]);
        for (int64_t i = 0; i < COUNT(mine); i++) expect_mine(mine[i]);
        assert_int_equal(integer_at(json_from("inspect run"), "step"), 3 - k);
    }
    assert_false(path_exists("run/model/model.safetensors"));
}

static void an_edited_file_is_kept_beside_the_new_one(void **state) {
    succeeds(TRAIN_2 "--out run");
    for (int steps = 3; steps <= 4; steps++) {
        put_text("run/model/tokenizer_config.json", "mine");
        succeeds("train --out run --resume --steps %d", steps);
    }
    assert_string_equal(listing("run/model"),
                        EXPORTED " tokenizer_config.json.kept tokenizer_config.json.kept-2");
    expect_mine("run/model/tokenizer_config.json.kept");
    expect_mine("run/model/tokenizer_config.json.kept-2");
    replace_in_file("run/model/config.json", "gelu_new", "mine");
    succeeds("train --out run --resume --steps 5");
    assert_string_equal(text_at(json_in_file("run/model/config.json.kept"), "activation_function"),
                        "mine");
}

static void an_export_with_no_list_is_known_by_its_names(void **state) {
    succeeds(TRAIN_2 "--out run");
    replace_in_file("run/model/config.json", "\"written\"", "\"unknown\"");
    put_text("run/model/x.gguf", "mine");
    succeeds("train --out run --resume --steps 3");
    assert_string_equal(listing("run/model"), EXPORTED " x.gguf");
}

static void a_checkpoint_with_a_users_file_is_not_deleted(void **state) {
    const char *note = "run/checkpoints/step-1/.notes/why";
    succeeds(TRAIN_SMALL "--steps 4 --save-every 1 --keep 1 --stop-after 1 --out run");
    put_text(note, "mine");
    succeeds("train --out run --resume");
    assert_string_equal(listing("run/checkpoints"), "step-1 step-4");
    expect_error(nibble(TRAIN_2 "--out run --overwrite"), 1, "step-1/.notes|another --out");
    expect_mine(note);
    expect_steps("run", 4);
}

static void files_in_a_damaged_checkpoint_survive(void **state) {
    succeeds(TRAIN_SMALL "--steps 4 --save-every 1 --stop-after 2 --out run");
    for (int round = 0; round < 2; round++) {
        put_text(formatted("run/checkpoints/step-2/%d.txt", round), "mine");
        flip_last_bit("run/checkpoints/step-2/model.safetensors");
        succeeds("train --out run --resume --stop-after 2");
    }
    expect_mine("run/checkpoints/step-2.damaged/0.txt");
    expect_mine("run/checkpoints/step-2.damaged/1.txt");
    expect_error(nibble(TRAIN_2 "--out run --overwrite"), 1, "step-2.damaged/");
}

static void files_in_the_best_survive_and_a_users_own_best_is_refused(void **state) {
    succeeds(TRAIN_SMALL "--steps 4 --eval-every 1 --stop-after 1 --out run");
    put_text("run/best/NOTES.md", "mine");
    succeeds("train --out run --resume");
    assert_string_equal(listing("run/best"), "NOTES.md");

    remove_path("run/best");
    copy_folder("run/model", "run/best");
    expect_error(nibble(TRAIN_2 "--out run --overwrite"), 1, "run/best|--no-keep-best");
    succeeds(TRAIN_2 "--out run --overwrite --no-keep-best");
    assert_int_equal(integer_at(json_from("inspect run/best"), "step"), 4);
}

static void a_best_that_outlives_its_run_is_not_replaced(void **state) {
    succeeds(TRAIN_2 "--stop-after 1 --out run");
    remove_path("run/config"), remove_path("run/metrics.jsonl"), remove_path("run/checkpoints");
    expect_error(nibble(TRAIN_2 "--out run"), 1, "run/best is left from another run");
}

static void no_input_may_be_written_over(void **state) {
    static const struct {
        const char *command, *message;
    } cases[] = {
        {"train " SMALL "--data d --out ./d/", "--data d|another --out"},
        {TRAIN_2 "--val d --out link", "--val d|another --out"},
        {"train --model base --data text.txt --out base", "--model base|another --out"},
        {TRAIN_2 "--data run/metrics.jsonl --out run --overwrite", "--data run/metrics.jsonl"},
        {TRAIN_2 "--tokenizer run/model --out run --overwrite", "--tokenizer run/model"},
        {"train --config run/checkpoints/step-2/config --out run --overwrite", "--config run/"},
        {"tokenize --model base --data text.txt --out base/pytorch_model.bin", "--model"},
        {"tokenize --model gpt2-tiny --tokenizer rules.bin --data d --out rules.bin",
         "--tokenizer"},
    };
    put_model("base");
    put_prose("d/a.txt", TEXT_BYTES, 1);
    put_text("base/pytorch_model.bin", "mine");
    put_text("rules.bin", contents("base/tokenizer.json").data);
    assert_int_equal(symlink("d", "link"), 0);
    succeeds(TRAIN_2 "--out run");
    for (int64_t i = 0; i < COUNT(cases); i++)
        expect_error(nibble("%s", cases[i].command), 2, cases[i].message);
    expect_mine("base/pytorch_model.bin");
    assert_string_equal(listing("d"), "a.txt");
    succeeds("train --config run/config --overwrite");
}

/* A save follows each step at once and takes longer, so most pauses land in one. */
static void a_run_follows_its_folder_and_spares_the_next(void **state) {
    for (int round = 0; round < 4; round++) {
        Child *first = child_start(TRAIN_SMALL "--steps 1e9 --save-every 1 --keep 1 --out run",
                                   (Surroundings){0});
        child_await_step(first, "run", 2);
        child_signal(first, SIGSTOP);
        move_path("run", "moved");
        succeeds(TRAIN_2 "--width 32 --out run");
        child_signal(first, SIGCONT);
        child_await_step(first, "moved", (int64_t)json_array_size(events("moved", "step")) + 2);
        child_signal(first, SIGTERM);
        expect_status(child_finish(first), 75);
        assert_string_equal(listing("run"), "checkpoints config metrics.jsonl model");
        assert_string_equal(listing("run/checkpoints"), "step-2");
        assert_int_equal(integer_at(json_from("inspect run"), "width"), 32);
        assert_int_equal(integer_at(json_from("inspect moved"), "step"),
                         json_array_size(events("moved", "step")));
        remove_path("run"), remove_path("moved");
    }
}

static void a_run_whose_folder_was_deleted_stops(void **state) {
    Child *first = child_start(TRAIN_SMALL "--steps 1e9 --save-every 0 --eval-every 0 --out run",
                               (Surroundings){0});
    child_await_step(first, "run", 1);
    remove_path("run");
    succeeds(TRAIN_2 "--out run");
    child_signal(first, SIGTERM);
    expect_error(child_finish(first), 1, "run, has been deleted");
    assert_string_equal(listing("run/checkpoints"), "step-2");
}

static void closed_streams_take_no_files_place(void **state) {
    const char *closed = "PROGRAM=/bin/sh -c 'exec \"$0\" \"$@\" <&- >&- 2>&-' '" NIBBLE_BINARY "'";
    succeeds("%s " TRAIN_2 "--out run", closed);
    expect_steps("run", 2); /* which parses every line */
    succeeds("%s tokenize --model run --data text.txt --out closed.bin", closed);
    succeeds("tokenize --model run --data text.txt --out open.bin");
    assert_true(same_contents("closed.bin", "open.bin"));
    expect_status(nibble("%s eval --model run --data text.txt", closed), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(files_in_the_model_survive_a_resume_and_an_overwrite),
        cli_test(an_edited_file_is_kept_beside_the_new_one),
        cli_test(an_export_with_no_list_is_known_by_its_names),
        cli_test(a_checkpoint_with_a_users_file_is_not_deleted),
        cli_test(files_in_a_damaged_checkpoint_survive),
        cli_test(files_in_the_best_survive_and_a_users_own_best_is_refused),
        cli_test(a_best_that_outlives_its_run_is_not_replaced),
        cli_test(no_input_may_be_written_over),
        cli_test(a_run_follows_its_folder_and_spares_the_next),
        cli_test(a_run_whose_folder_was_deleted_stops),
        cli_test(closed_streams_take_no_files_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
