/* Resumes that must not go on from where the run was: after the user has taken steps back, after a
 * rate that ruined the weights, and with another model. */
#include "tests/support/cli_files.h"

#define FINISHED TRAIN_SMALL "--steps 8 --save-every 2 --keep 0 --out run"

static void a_finished_run_goes_back(void **state) {
    succeeds(FINISHED);
    move_path("run/checkpoints/step-6", "step-6");
    move_path("run/checkpoints/step-8", "step-8");
    expect_error(nibble("eval --model run --data text.txt"), 1, "go back|--model run/model");
    assert_int_equal(integer_at(json_from("inspect run"), "step"), 8);
    succeeds("train --out run --resume --lr 1e-5 --schedule constant --stop-after 5");
    expect_steps("run", 5);
    assert_true(step_metric("run", 5, "lr") == 1e-5);
    expect_phrases(succeeds("eval --model run --data text.txt").err, "from run/checkpoints/step-5");
    succeeds("train --out run --resume");
    assert_true(
        same_contents("run/model/model.safetensors", "run/checkpoints/step-8/model.safetensors"));
    assert_false(same_contents("run/model/model.safetensors", "step-8/model.safetensors"));
}

static void going_back_need_take_no_step(void **state) {
    succeeds(FINISHED);
    remove_path("run/checkpoints/step-8");
    succeeds("train --out run --resume --stop-after 6");
    expect_steps("run", 6);
    assert_int_equal(integer_at(json_from("inspect run"), "step"), 6);
}

static void damage_does_not_take_a_finished_run_back(void **state) {
    succeeds(FINISHED);
    flip_last_bit("run/checkpoints/step-8/optimizer.safetensors");
    expect_phrases(succeeds("train --out run --resume").err, "has finished");
    assert_int_equal(integer_at(json_from("inspect run/model"), "step"), 8);
}

/* At 1e30 the loss overflows. At 1e11 it may stay finite, and only the gradient's norm does. */
static void a_lower_rate_recovers_from_a_ruinous_one(void **state) {
    static const char *const ruins[] = {"--lr 1e30",
                                        "--lr 1e30 --save-every 1",
                                        "--lr 1e30 --stop-after 6",
                                        "--lr 1e30 --steps 20",
                                        "--lr 1e11",
                                        "--lr 1e11 --save-every 1 --steps 20"};
    const char *train = TRAIN_SMALL "--steps 10 --keep 1 --overwrite";
    succeeds("%s --lr 0.001 --out straight", train);
    for (int64_t i = 0; i < COUNT(ruins); i++) {
        succeeds("%s --lr 0.001 --stop-after 5 --out run", train);
        expect_error(nibble("train --out run --resume %s", ruins[i]), 1, "not finite|lower --lr");
        expect_phrases(succeeds("train --out run --resume --lr 0.001 --steps 10").err,
                       "resuming after step 5");
        expect_same_run("straight", "run", 10);
    }
}

static void a_huge_loss_pushes_out_no_checkpoint(void **state) {
    succeeds(TRAIN_SMALL "--steps 10 --keep 1 --stop-after 5 --out run");
    succeeds("train --out run --resume --lr 1e4 --stop-after 6");
    assert_string_equal(listing("run/checkpoints"), "step-5 step-6");
}

static void a_run_that_learns_nothing_writes_no_model(void **state) {
    put_text("data.jsonl", "{\"input_ids\": [1, 2], \"labels\": [-100, -100]}\n"
                           "{\"input_ids\": [1, 2], \"labels\": [-100, 2]}\n");
    expect_error(nibble("train " SMALL "--data data.jsonl --val-fraction 0 --batch-size 1 "
                        "--steps 1 --no-shuffle --threads 1 --out run"),
                 1, "every step was skipped");
    assert_false(path_exists("run/model"));
}

static void a_model_that_has_moved_is_known_by_its_weights(void **state) {
    const char *script = "train --model a --data text.txt --batch-size 4 --threads 1 --steps 6 "
                         "--out run --resume";
    succeeds(TRAIN_SMALL "--steps 1 --out a");
    succeeds(TRAIN_SMALL "--steps 2 --out b");
    succeeds("%s --stop-after 1", script);
    move_path("a", "moved");
    succeeds("%s --stop-after 2", script);
    static const char *const others[] = {"b", "b/model", "missing", "owner/name", "gpt2-tiny"};
    for (int64_t i = 0; i < COUNT(others); i++)
        expect_error(nibble("%s --model %s", script, others[i]), 2, "--model cannot change");
    succeeds("%s --model moved", script);
}

static void a_tokenizer_that_has_moved_is_known_by_its_rules(void **state) {
    succeeds(TRAIN_SMALL "--steps 1 --vocab-size 260 --out a");
    succeeds(TRAIN_SMALL "--steps 1 --vocab-size 261 --out b");
    succeeds(TRAIN_SMALL "--steps 2 --tokenizer a --stop-after 1 --out run");
    move_path("a", "moved");
    expect_error(nibble("train --out run --resume --tokenizer b"), 2, "--tokenizer cannot change");
    expect_error(nibble("train --out run --resume --tokenizer bytes"), 2, "--tokenizer cannot");
    succeeds("train --out run --resume --tokenizer moved");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(a_finished_run_goes_back),
        cli_test(going_back_need_take_no_step),
        cli_test(damage_does_not_take_a_finished_run_back),
        cli_test(a_lower_rate_recovers_from_a_ruinous_one),
        cli_test(a_huge_loss_pushes_out_no_checkpoint),
        cli_test(a_run_that_learns_nothing_writes_no_model),
        cli_test(a_model_that_has_moved_is_known_by_its_weights),
        cli_test(a_tokenizer_that_has_moved_is_known_by_its_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
