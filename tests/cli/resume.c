/* --resume: what it carries on with, what it lets change, and what it refuses. */
#include "tests/support/cli_files.h"

#include <unistd.h>

#define TRAIN_6 TRAIN_SMALL "--steps 6 "

static void one_command_serves_every_requeue(void **state) {
    const char *script = TRAIN_6 "--lr auto --precision auto --out run --resume";
    succeeds(TRAIN_6 "--out straight");
    expect_phrases(succeeds("%s --stop-after 2", script).err, "starting afresh");
    expect_phrases(succeeds("%s --stop-after 2", script).err, "has reached step 2 already");
    expect_phrases(succeeds("%s", script).err, "resuming after step 2");
    expect_same_run("straight", "run", 6);

    Bytes metrics = contents("run/metrics.jsonl");
    expect_phrases(succeeds("%s", script).err, "has finished");
    assert_string_equal(contents("run/metrics.jsonl").data, metrics.data);
}

static void a_run_with_no_checkpoint_starts_again_with_its_settings(void **state) {
    succeeds(TRAIN_6 "--optim adamw4bit --out straight");
    succeeds(TRAIN_6 "--optim adamw4bit --out run --stop-after 3");
    remove_path("run/checkpoints");
    expect_phrases(succeeds("train --out run --resume").err, "starting afresh");
    expect_same_run("straight", "run", 6);
}

static void a_final_model_is_not_lost_to_a_fresh_start(void **state) {
    succeeds(TRAIN_6 "--out run");
    remove_path("run/checkpoints");
    expect_error(nibble("train --out run --resume --steps 9"), 1, "no checkpoint|--model run");
}

static void metrics_hold_each_step_once(void **state) {
    succeeds(TRAIN_6 "--eval-every 1 --out straight");
    succeeds(TRAIN_6 "--eval-every 1 --save-every 2 --stop-after 5 --keep 0 --out run");
    remove_path("run/checkpoints/step-5");
    remove_path("run/checkpoints/step-4");
    patch_file("run/metrics.jsonl", contents("run/metrics.jsonl").size, "{\"event\": \"st", 13);
    succeeds("train --out run --resume");
    expect_same_run("straight", "run", 6);
    assert_true(json_equal(events("straight", "eval"), events("run", "eval")));
}

static void a_run_that_stopped_before_its_export_makes_it(void **state) {
    succeeds(TRAIN_6 "--out run");
    move_path("run/model", "first");
    succeeds("train --out run --resume");
    expect_steps("run", 6);
    assert_int_equal(json_array_size(events("run", "eval")), 2); /* at steps 0 and 6 */
    assert_true(same_contents("first/model.safetensors", "run/model/model.safetensors"));
}

static void a_finished_run_can_be_lengthened(void **state) {
    succeeds(TRAIN_6 "--schedule constant --warmup 2 --out straight");
    succeeds(TRAIN_6 "--schedule constant --warmup 2 --steps 3 --out run");
    succeeds("train --out run --resume --steps 6 --stop-after 4");
    assert_int_equal(integer_at(json_from("inspect run"), "step"), 4); /* not the older export */
    succeeds("train --out run --resume");
    expect_same_run("straight", "run", 6);
    assert_true(same_contents("straight/model/model.safetensors", "run/model/model.safetensors"));
    succeeds("train --out run --resume --epochs 0.5");
    expect_steps("run", 8); /* half of 59 samples, 4 at a time */
}

static void the_same_batch_may_be_split_another_way(void **state) {
    static const char *const splits[] = {"--batch-size 1 --grad-accum 4", "--batch-size 2",
                                         "--global-batch 4 --batch-size 1"};
    succeeds(TRAIN_6 "--dropout 0.1 --out straight");
    for (int64_t i = 0; i < COUNT(splits); i++) {
        succeeds(TRAIN_6 "--dropout 0.1 --stop-after 3 --out run --overwrite");
        succeeds("train --out run --resume %s", splits[i]);
        expect_steps("run", 6);
        for (int step = 4; step <= 6; step++) /* each step adds a rounding error of its own */
            expect_near(step_metric("run", step, "loss"), step_metric("straight", step, "loss"),
                        (step - 3) * LOSS_TOLERANCE);
    }
}

static void the_machine_may_change(void **state) {
    succeeds(TRAIN_6 "--out straight");
    succeeds(TRAIN_6 "--stop-after 3 --out run");
    expect_phrases(succeeds("train --out run --resume --threads 2 --recompute --device cpu").err,
                   "--threads from 1 to 2");
    expect_same_run("straight", "run", 6);
}

static void what_the_state_cannot_honour_is_refused_by_name(void **state) {
    static const char *const changes[] = {
        "--model gpt2-124m", "--layers 3",       "--width 32",       "--heads 4",
        "--seq-len 8",       "--seed 1",         "--shuffle=false",  "--val-fraction 0.2",
        "--optim adamw4bit", "--amsgrad",        "--m-format fp32",  "--v-format fp8",
        "--block-size 64",   "--compat torchao", "--freeze *.wpe.*", "--fp32-state *.wte.*",
        "--precision fp32",  "--rounding kahan", "--global-batch 8", "--grad-accum 2",
        "--batch-size 3",    "--steps 2",
    };
    succeeds(TRAIN_6 "--optim adamw8bit --precision bf16-true --stop-after 3 --out run");
    Bytes settings = contents("run/config"), metrics = contents("run/metrics.jsonl");
    for (int64_t i = 0; i < COUNT(changes); i++)
        expect_error(nibble("train --out run --resume %s", changes[i]), 2,
                     formatted("%.*s", (int)strcspn(changes[i], " ="), changes[i]));
    expect_error(nibble("train --out run --resume --precision fp32"), 2, "from bf16-true to fp32");
    assert_string_equal(contents("run/config").data, settings.data);
    assert_string_equal(contents("run/metrics.jsonl").data, metrics.data);

    replace_in_file("run/config", "seed = 0", "seed = 5");
    expect_error(nibble("train --out run --resume"), 2, "--seed cannot change from 0 to 5");
}

static void changed_data_is_refused(void **state) {
    put_prose("val.txt", 100, 1);
    succeeds(TRAIN_6 "--val val.txt --stop-after 3 --out run");
    flip_last_bit("val.txt");
    expect_error(nibble("train --out run --resume"), 1, "--val|has changed");
    flip_last_bit("val.txt");
    flip_last_bit("text.txt");
    expect_error(nibble("train --out run --resume"), 1, "--data has changed");
    remove_path("text.txt");
    expect_error(nibble("train --out run --resume"), 1, "text.txt|No such file");
}

static void the_data_the_first_model_and_the_run_may_move(void **state) {
    put_model("base");
    const char *train = "train --model base --data text.txt --batch-size 4 --steps 6";
    succeeds("%s --out straight", train);
    succeeds("%s --out run --stop-after 2", train);
    move_path("text.txt", "moved.txt");
    move_path("base", "moved-base");
    move_path("run", "moved-run");
    succeeds("train --out moved-run --resume --data moved.txt --model moved-base --stop-after 4");
    assert_int_equal(chdir("moved-run"), 0);
    succeeds("train --out . --resume");
    assert_int_equal(chdir(".."), 0);
    expect_same_run("straight", "moved-run", 6);
}

static void a_run_inside_its_data_folder_is_not_data(void **state) {
    succeeds("train " SMALL "--batch-size 4 --steps 6 --data . --out run --stop-after 3");
    succeeds("train --out run --resume");
    succeeds(TRAIN_6 "--out straight");
    expect_same_run("straight", "run", 6);
}

static void a_finished_run_can_be_exported_again(void **state) {
    succeeds(TRAIN_SMALL "--steps 2 --out run");
    succeeds("train --out run --resume --export-dtype bf16");
    assert_int_equal(read_weights("run/model")->all[0].stored.dtype, DTYPE_BF16);
    expect_steps("run", 2);
    expect_phrases(succeeds("train --out run --resume").err, "has finished");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(one_command_serves_every_requeue),
        cli_test(a_run_with_no_checkpoint_starts_again_with_its_settings),
        cli_test(a_final_model_is_not_lost_to_a_fresh_start),
        cli_test(metrics_hold_each_step_once),
        cli_test(a_run_that_stopped_before_its_export_makes_it),
        cli_test(a_finished_run_can_be_lengthened),
        cli_test(a_finished_run_can_be_exported_again),
        cli_test(the_same_batch_may_be_split_another_way),
        cli_test(the_machine_may_change),
        cli_test(what_the_state_cannot_honour_is_refused_by_name),
        cli_test(changed_data_is_refused),
        cli_test(the_data_the_first_model_and_the_run_may_move),
        cli_test(a_run_inside_its_data_folder_is_not_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
