/* When a run validates, what it reports, and which weights it keeps as the best. */
#include "tests/support/cli_files.h"

#define QUICK                                                                                      \
    "train --model gpt2-tiny --layers 1 --width 8 --heads 1 --seq-len 4 --threads 1 --no-save "

/* The loss on the other text falls at first, and rises once the run has learnt its own by heart. */
#define OVERFITS                                                                                   \
    "train " SMALL "--layers 1 --data own.txt --val text.txt --threads 1 --global-batch 4 "        \
    "--lr 0.01 --schedule constant --warmup 0 --steps 30 --eval-every 2 "

static void put_own_text(void) {
    put_prose("own.txt", 65, 1);
}

static const char *validated_steps(const char *run) {
    const char *steps = "";
    const json_t *evals = events(run, "eval");
    for (size_t i = 0; i < json_array_size(evals); i++)
        steps = formatted("%s%s%d", steps, i ? " " : "",
                          (int)integer_at(json_array_get(evals, i), "step"));
    return steps;
}

static int64_t lowest_step(const char *run) {
    const json_t *evals = events(run, "eval"), *lowest = json_array_get(evals, 0);
    for (size_t i = 1; i < json_array_size(evals); i++)
        if (number_at(json_array_get(evals, i), "loss") <= number_at(lowest, "loss"))
            lowest = json_array_get(evals, i);
    return integer_at(lowest, "step");
}

static void expect_best_is(const char *run, const char *reference, int64_t step) {
    expect(
        same_contents(formatted("%s/best/model.safetensors", run),
                      formatted("%s/checkpoints/step-%d/model.safetensors", reference, (int)step)),
        "%s/best does not have the weights of step %d", run, (int)step);
}

/* Training on 40 steps of 4 samples of 4 tokens is worth 3 x 640 tokens of validation. A ninth of
 * that, 213, pays for five validations of 40 tokens, and for less than one of 1,000. */
static void auto_validates_first_and_then_as_often_as_it_can_afford(void **state) {
    static const struct {
        int held_out;
        const char *options, *steps;
    } cases[] = {
        {5, "--steps 40", "0 4 8 12 16 20 24 28 32 36 40"},
        {40, "--steps 40", "0 10 20 30 40"},
        {1000, "--steps 40", "0 40"},
        {5, "--steps 1e6 --stop-after 501", "0 250 500"},
        {5, "--steps 40 --eval-every 25", "25 40"},
        {5, "--steps 40 --eval-every 0", "40"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_prose("val.txt", cases[i].held_out, 1);
        succeeds(QUICK "--batch-size 4 --data text.txt --val val.txt --overwrite --out run %s",
                 cases[i].options);
        assert_string_equal(validated_steps("run"), cases[i].steps);
    }
}

static void step_0_scores_the_first_weights_once_and_changes_nothing(void **state) {
    put_model("base");
    put_prose("val.txt", 17, 1);
    const char *train = "train --model base --data text.txt --val val.txt --batch-size 4 --steps 6 "
                        "--dropout 0.1 --threads 1";
    succeeds("%s --eval-every 0 --out plain", train);
    succeeds("%s --out whole", train);
    succeeds("%s --out parts --stop-after 3", train);
    succeeds("train --out parts --resume");
    expect_same_run("plain", "parts", 6);
    assert_true(json_equal(events("whole", "eval"), events("parts", "eval")));
    assert_true(number_at(events("whole", "eval"), "0/loss") ==
                number_at(json_from("eval --model base --data val.txt"), "loss"));
}

static void the_best_is_kept_unless_it_is_the_last(void **state) {
    put_own_text();
    Outcome o = succeeds(OVERFITS "--save-every 2 --keep 0 --out run");
    int64_t best = lowest_step("run");
    assert_in_range(best, 4, 26);
    expect_best_is("run", "run", best);
    expect_phrases(strstr(o.err, "the model is in"), formatted("step %d|run/best", (int)best));
    assert_int_equal(integer_at(json_from("inspect run/best"), "step"), best);
    assert_int_equal(integer_at(json_from("inspect run"), "step"), 30);

    assert_null(strstr(succeeds(OVERFITS "--steps %d --out short", (int)best).err, "lowest"));
    assert_string_equal(listing("short"), "checkpoints config metrics.jsonl model");
    succeeds("train --out short --resume --steps 30");
    expect_best_is("short", "run", best);

    succeeds(OVERFITS "--no-keep-best --overwrite --out short");
    assert_string_equal(listing("short"), "checkpoints config metrics.jsonl model");
}

static void the_first_weights_may_be_the_best(void **state) {
    put_model("base");
    succeeds("train --model base --data text.txt --threads 1 --steps 2 --lr 1 --out run");
    assert_true(same_contents("base/model.safetensors", "run/best/model.safetensors"));
}

/* A kill leaves the same as going back does: a best from after the newest checkpoint. */
static void the_best_goes_back_with_the_run(void **state) {
    put_own_text();
    succeeds(OVERFITS "--save-every 1 --keep 0 --out all");
    assert_true(lowest_step("all") >= 4);
    for (int kept = 3; kept >= 2; kept--) {
        succeeds(OVERFITS "--save-every 1 --keep 0 --stop-after 6 --overwrite --out run");
        for (int step = kept + 1; step <= 6; step++)
            remove_path(formatted("run/checkpoints/step-%d", step));
        succeeds("train --out run --resume --lr 1 --steps 6");
        assert_int_equal(lowest_step("run"), 2);
        expect_best_is("run", "all", 2);
    }
}

static void a_resumed_run_keeps_the_same_best_and_no_other(void **state) {
    put_own_text();
    succeeds(OVERFITS "--save-every 2 --keep 0 --out all");
    for (int stop = 3; stop <= 33; stop += 6)
        succeeds(OVERFITS "--keep 1 --out run --resume --stop-after %d", stop);
    expect_best_is("run", "all", lowest_step("all"));
    assert_string_equal(nibble("PROGRAM=/bin/ls -A run").out,
                        "best\ncheckpoints\nconfig\nmetrics.jsonl\nmodel\n");
}

static void ranks_keep_the_best_and_count_each_byte_once(void **state) {
    needs_ranks();
    put_own_text();
    succeeds("RANKS=2 " OVERFITS "--save-every 2 --keep 0 --stop-after 15 --out run");
    succeeds("RANKS=2 train --out run --resume");
    expect_best_is("run", "run", lowest_step("run"));
    /* 62 samples, in batches of 5, leave the second rank with none in the last round. */
    const json_t *score = json_from("RANKS=2 eval --model run --data text.txt --batch-size 5");
    expect_near(number_at(score, "bits_per_byte") * M_LN2 / number_at(score, "loss"), 1, 2e-8);
}

/* Nine digits are printed, so a ratio of two figures is good to 2e-8. */
static void bits_per_byte_count_the_text_of_the_scored_tokens(void **state) {
    succeeds(TRAIN_SMALL "--steps 1 --out bytes");
    const json_t *event = last_event("bytes", "eval");
    expect_near(number_at(event, "bits_per_byte") * M_LN2 / number_at(event, "loss"), 1, 2e-8);

    succeeds(TRAIN_SMALL "--steps 1 --vocab-size 300 --out merged");
    const char *answer = formatted("%.12s", contents("text.txt").data);
    put_text("pair.jsonl", formatted("{\"prompt\": \"q?\", \"completion\": \"%s\"}\n", answer));
    for (int merges = 0; merges < 2; merges++) {
        const json_t *score =
            json_from("eval --model %s --data pair.jsonl", merges ? "merged" : "bytes");
        double tokens = number_at(score, "tokens"), nats = number_at(score, "loss") * tokens;
        assert_true(merges ? tokens < 13 : tokens == 13); /* with the end token */
        expect_near(number_at(score, "bits_per_byte") * 12 * M_LN2 / nats, 1, 2e-8);
    }

    put_tokens("ids.bin", LLMC_16, contents("text.txt"));
    remove_path("merged/model/tokenizer.json");
    assert_null(json_object_get(json_from("eval --model merged --data ids.bin"), "bits_per_byte"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(auto_validates_first_and_then_as_often_as_it_can_afford),
        cli_test(step_0_scores_the_first_weights_once_and_changes_nothing),
        cli_test(the_best_is_kept_unless_it_is_the_last),
        cli_test(the_first_weights_may_be_the_best),
        cli_test(the_best_goes_back_with_the_run),
        cli_test(a_resumed_run_keeps_the_same_best_and_no_other),
        cli_test(ranks_keep_the_best_and_count_each_byte_once),
        cli_test(bits_per_byte_count_the_text_of_the_scored_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
