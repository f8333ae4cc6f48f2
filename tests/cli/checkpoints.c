/* When checkpoints are written, and what happens when one is partial, damaged or cannot
 * be saved. */
#include "tests/support/cli_files.h"

#define TRAIN_6 TRAIN_SMALL "--optim adamw8bit --steps 6 --save-every 2 "
#define STEP_2 "run/checkpoints/step-2"
#define STEP_4 "run/checkpoints/step-4"

static void the_last_step_is_always_saved(void **state) {
    static const struct {
        const char *options, *checkpoints;
    } cases[] = {
        {"--save-every 10 --keep 0", "step-10 step-20 step-25"},
        {"--save-every 10", "step-20 step-25"},
        {"--save-every 5 --keep 1", "step-25"},
        {"--save-every 0 --keep 0", "step-25"},
        {"--save-every 4 --keep 3 --stop-after 13", "step-12 step-13 step-8"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        succeeds(TRAIN_SMALL "--steps 25 --out run --overwrite %s", cases[i].options);
        assert_string_equal(listing("run/checkpoints"), cases[i].checkpoints);
    }
}

static void no_save_writes_no_weights(void **state) {
    succeeds(TRAIN_SMALL "--steps 6 --no-save --out run");
    assert_string_equal(listing("run"), "config metrics.jsonl");
    expect_phrases(succeeds("train --out run --resume").err, "has finished");
    expect_error(nibble("sample --model run"), 1, "no model or checkpoint");
}

static void a_partial_checkpoint_is_named_and_skipped(void **state) {
    succeeds(TRAIN_6 "--out straight");
    succeeds(TRAIN_6 "--out run --stop-after 4");
    cut_file(STEP_4 "/optimizer.safetensors", 1000);
    move_path(STEP_4, STEP_4 ".partial");
    expect_phrases(succeeds("train --out run --resume --save-every 0").err,
                   "skipping " STEP_4 ".partial|resuming after step 2");
    assert_string_equal(listing("run/checkpoints"), "step-2 step-6");
    expect_same_run("straight", "run", 6);
}

static void cut_in_half(const char *path) {
    cut_file(path, contents(path).size / 2);
}

static void change_the_step(const char *path) {
    replace_in_file(path, "\"step\": 4", "\"step\": 5");
}

static void a_damaged_checkpoint_is_named_and_skipped(void **state) {
    static const struct {
        const char *file;
        void (*damage)(const char *path);
    } cases[] = {
        {"model.safetensors", flip_last_bit},
        {"model.safetensors", cut_in_half},
        {"optimizer.safetensors", flip_last_bit},
        {"optimizer.safetensors", remove_path},
        {"config.json", change_the_step},
        {"config.json", remove_path},
        {"config", cut_in_half},
        {"config", remove_path},
        {"manifest.json", change_the_step},
        {"manifest.json", cut_in_half},
        {"manifest.json", remove_path},
    };
    succeeds(TRAIN_6 "--out straight");
    for (int64_t i = 0; i < COUNT(cases); i++) {
        const char *path = formatted(STEP_4 "/%s", cases[i].file);
        succeeds(TRAIN_6 "--out run --stop-after 4 --overwrite");
        cases[i].damage(path);
        expect_error(nibble("inspect " STEP_4), 1, path);
        expect_error(nibble("inspect run"), 1, path);
        expect_phrases(succeeds("train --out run --resume").err,
                       formatted("skipping " STEP_4 "|%s|resuming after step 2", path));
        assert_string_equal(listing("run/checkpoints"), "step-4 step-4.damaged step-6");
        expect_same_run("straight", "run", 6);
    }
}

static void damaged_weights_are_never_used(void **state) {
    succeeds(TRAIN_6 "--out run --stop-after 4");
    flip_last_bit(STEP_4 "/model.safetensors");
    expect_error(nibble("eval --model " STEP_4 " --data text.txt"), 1, "is damaged");
    expect_phrases(succeeds("eval --model run --data text.txt").err, "skipping|from " STEP_2);
    flip_last_bit(STEP_2 "/model.safetensors");
    expect_error(nibble("train --out run --resume"), 1, "no whole checkpoint|--overwrite");
    assert_string_equal(listing("run/checkpoints"), "step-2 step-4");
    expect_steps("run", 4);
}

static void a_newer_format_is_refused_and_left_alone(void **state) {
    succeeds(TRAIN_6 "--out run --stop-after 4");
    replace_in_file(STEP_4 "/manifest.json", "\"format\": 1", "\"format\": 99");
    const char *message = STEP_4 "|format 99|newer nibble";
    expect_error(nibble("train --out run --resume"), 1, message);
    expect_error(nibble("eval --model run --data text.txt"), 1, message);
    expect_error(nibble("inspect " STEP_4), 1, message);
    assert_string_equal(listing("run/checkpoints"), "step-2 step-4");
}

/* With fp32 state, the weights take 0.5 MB and the optimizer's file 1 MB. */
static void a_failed_write_ends_the_run_and_loses_no_checkpoint(void **state) {
    static const struct {
        int64_t limit;
        const char *file;
    } cases[] = {{100000, "model.safetensors"}, {750000, "optimizer.safetensors"}};
    succeeds(TRAIN_6 "--optim adamw --out straight");
    succeeds(TRAIN_6 "--optim adamw --keep 1 --out run --stop-after 2");
    for (int64_t i = 0; i < COUNT(cases); i++) {
        Child *child =
            child_start("train --out run --resume", (Surroundings){.largest_file = cases[i].limit});
        expect_error(child_finish(child), 1, formatted("%s|File too large", cases[i].file));
        assert_string_equal(listing("run/checkpoints"), "step-2");
    }
    succeeds("train --out run --resume");
    expect_same_run("straight", "run", 6);
}

static void a_failed_write_of_metrics_ends_the_run(void **state) {
    Child *child =
        child_start(TRAIN_SMALL "--steps 100 --no-keep-best --out run", (Surroundings){4000});
    expect_error(child_finish(child), 1, "metrics.jsonl|File too large");
}

static void a_ruinous_last_update_pushes_out_no_checkpoint(void **state) {
    for (int every = 0; every < 2; every++) {
        succeeds(TRAIN_SMALL "--steps 2 --keep 1 --stop-after 1 --out run --overwrite");
        expect_error(nibble("train --out run --resume --lr 1e30 --save-every %d", every), 1,
                     "diverged|not finite|--lr");
        assert_string_equal(listing("run/checkpoints"), "step-1");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(the_last_step_is_always_saved),
        cli_test(no_save_writes_no_weights),
        cli_test(a_partial_checkpoint_is_named_and_skipped),
        cli_test(a_damaged_checkpoint_is_named_and_skipped),
        cli_test(damaged_weights_are_never_used),
        cli_test(a_newer_format_is_refused_and_left_alone),
        cli_test(a_failed_write_ends_the_run_and_loses_no_checkpoint),
        cli_test(a_failed_write_of_metrics_ends_the_run),
        cli_test(a_ruinous_last_update_pushes_out_no_checkpoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
