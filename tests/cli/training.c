/* The loop's own rules: length, schedules, metrics, groups of tensors, and bad gradients. */
#include "tests/support/cli_files.h"

#define WTE "transformer.wte.weight"

/* Metrics have 9 digits, and so have the rates below. */
static void schedules_give_their_rates(void **state) {
    static const struct {
        const char *options;
        double thousandths[6];
    } cases[] = {
        {"--warmup 2", {0.5, 1, 1, 0.853553391, 0.5, 0.146446609}},
        {"--warmup 2 --min-lr 2e-4", {0.5, 1, 1, 0.882842712, 0.6, 0.317157288}},
        {"--warmup 2 --schedule linear", {0.5, 1, 1, 0.75, 0.5, 0.25}},
        {"--warmup 50% --schedule constant", {1. / 3, 2. / 3, 1, 1, 1, 1}},
        {"--warmup 0 --schedule wsd --min-lr 4e-4", {1, 1, 1, 1, 1, 0.9}},
        {"--warmup 10", {0.1, 0.2, 0.3, 0.4, 0.5, 0.6}},
        {"--warmup 2 --schedule linear --steps 12 --stop-after 6", {0.5, 1, 1, 0.9, 0.8, 0.7}},
        {"--warmup 1.1% --steps 1000 --stop-after 6 --lr 0.011", {1, 2, 3, 4, 5, 6}},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        succeeds(TRAIN_SMALL "--steps 6 --lr 1e-3 --no-save --out run --overwrite %s",
                 cases[i].options);
        for (int step = 1; step <= 6; step++)
            expect_near(1000 * step_metric("run", step, "lr"), cases[i].thousandths[step - 1],
                        1e-9);
    }
}

/* The text makes 50 samples of 19 tokens. */
static void epochs_round_up_to_whole_steps(void **state) {
    static const struct {
        const char *options;
        int64_t steps;
    } cases[] = {{"", 10},
                 {"--epochs 2", 20},
                 {"--epochs 1.1", 11},
                 {"--epochs 0.01", 1},
                 {"--epochs 1 --grad-accum 3", 4},
                 {"--epochs 1 --global-batch 25", 2}};
    put_prose("text.txt", 50 * 19 + 1, 0);
    for (int64_t i = 0; i < COUNT(cases); i++) {
        succeeds(TRAIN_SMALL "--seq-len 19 --batch-size 5 --val-fraction 0 --no-save --out run "
                             "--overwrite %s",
                 cases[i].options);
        expect_steps("run", cases[i].steps);
    }
}

static void metrics_describe_the_run(void **state) {
    succeeds(TRAIN_SMALL "--steps 6 --grad-accum 2 --eval-every 3 --grad-clip 0.01 --out run");
    const json_t *start = last_event("run", "start"), *evals = events("run", "eval");
    assert_int_equal(integer_at(start, "params"), (256 + 128 + 2) * 64 + 2 * (12 * 64 + 13) * 64);
    assert_string_equal(text_at(start, "device"), "cpu");
    assert_int_equal(integer_at(start, "ranks"), 1);

    assert_int_equal(integer_at(last_event("run", "step"), "tokens"), 2 * 4 * 16);
    assert_true(step_metric("run", 1, "seconds") > 0);
    assert_true(step_metric("run", 1, "grad_norm") > 0.1); /* from before the clipping */
    assert_null(json_object_get(last_event("run", "step"), "skipped"));

    assert_int_equal(json_array_size(evals), 2);
    assert_int_equal(integer_at(evals, "0/step"), 3);
    assert_int_equal(integer_at(evals, "1/step"), 6);
    expect_near(log(number_at(evals, "1/perplexity")), number_at(evals, "1/loss"), 1e-8);
    assert_string_equal(text_at(last_event("run", "end"), "reason"), "finished");
}

static void progress_is_a_bar_on_a_terminal_and_lines_elsewhere(void **state) {
    const char *train = TRAIN_SMALL "--steps 4 --no-save --out run --overwrite";
    const char *log = succeeds("%s", train).err;
    expect_phrases(log, "random weights|\nstep 4/4  loss | tokens/s | left\n");
    assert_null(strpbrk(log, "\r\033"));

    Outcome o = child_finish(child_start(train, (Surroundings){.on_terminal = true}));
    expect_status(o, 0);
    expect_phrases(o.err, "\r[=|=] step 4/4  loss | left\033[K\r\033[K");
    for (const char *bar = o.err; (bar = strstr(bar, "\r[")); bar++)
        assert_true(strcspn(bar + 1, "\033") < TERMINAL_COLUMNS);
}

static Weights *trained_from_base(const char *options) {
    succeeds("train --model base --data text.txt --steps 1 --lr 0.01 --out run --overwrite %s",
             options);
    return read_weights("run/model");
}

/* Of the tensors, exactly those with `part` in their names are the same in both. */
static void expect_same_only(Weights *a, Weights *b, const char *part) {
    for (const Weight *w = a->all; w < a->all + a->count; w++)
        expect(same_values(w, weight_named(b, w->name)) == (strstr(w->name, part) != NULL),
               "%s should%s have changed", w->name, strstr(w->name, part) ? " not" : "");
}

static void globs_choose_what_trains(void **state) {
    static const struct {
        const char *options, *unchanged;
    } cases[] = {
        {"--freeze *.h.0.*", ".h.0."},
        {"--freeze " WTE, WTE},
        {"--freeze *.wte.* *.wpe.*", "transformer.w"},
        {"--freeze *.h.0.mlp.* --freeze *.h.1.mlp.*", ".mlp."},
        {"--lr-scale *=0 --lr-scale *.h.*=1 *.ln_f.*=2", "transformer.w"},
        {"--lr-scale *.wte.*=1 --lr-scale *.w?e.*=0", "transformer.w"},
    };
    put_model("base");
    for (int64_t i = 0; i < COUNT(cases); i++)
        expect_same_only(read_weights("base"), trained_from_base(cases[i].options),
                         cases[i].unchanged);
    succeeds("train --model base --data text.txt --steps 1 --out few --freeze *.h.* *.w?e.*");
    const json_t *bytes = member_at(last_event("few", "start"), "bytes/device");
    assert_int_equal(integer_at(bytes, "gradients"), 2 * 64 * 4); /* the last norm's */
    assert_int_equal(integer_at(bytes, "optimizer"), 2 * 64 * 8);
}

/* In a single step, one tensor's decay cannot reach another. */
static void only_matrices_decay_unless_asked(void **state) {
    put_model("base");
    Weights *undecayed = trained_from_base("--weight-decay 0"), *usual = trained_from_base("");
    for (const Weight *w = usual->all; w < usual->all + usual->count; w++)
        assert_int_equal(same_values(w, weight_named(undecayed, w->name)), w->stored.rank == 1);
    expect_same_only(undecayed, trained_from_base("--decay-1d --no-decay *.attn.*"), ".attn.");
}

/* The embedding of '#' is NaN. The head is untied, so only a batch with that byte in it suffers. */
static void poison(const char *steps) {
    put_model("base");
    untie_model("base");
    Weights *weights = read_weights("base");
    weight_named(weights, WTE)->values[(int64_t)'#' * 64] = NAN;
    put_weights("base", weights);
    for (int64_t i = 0; steps[i]; i++)
        if (steps[i] == '#') patch_file("text.txt", i * 64 + 5, "#", 1);
}

#define POISONED "train --model base --data text.txt --batch-size 4 --no-shuffle --steps 12 "

static void expect_nothing_changed(const char *run, int step) {
    static const char *const files[] = {"model.safetensors", "optimizer.safetensors"};
    for (int64_t i = 0; i < COUNT(files); i++)
        assert_true(same_contents(formatted("%s/checkpoints/step-%d/%s", run, step - 1, files[i]),
                                  formatted("%s/checkpoints/step-%d/%s", run, step, files[i])));
}

static void a_bad_gradient_skips_its_step_and_changes_nothing(void **state) {
    static const char *const set_ups[] = {
        "--matmul float", "--matmul int16", "--optim adamw8bit --amsgrad",
        "--optim adamwfp8 --grad-clip 0",
        "--optim adamw4bit --precision bf16-true --rounding kahan --batch-size 1 --grad-accum 4"};
    poison("..#.####.#");
    for (int64_t i = 0; i < COUNT(set_ups); i++) {
        Outcome o =
            succeeds(POISONED "--save-every 1 --keep 0 --out run --overwrite %s", set_ups[i]);
        expect_phrases(o.err, "step 3 skipped|not finite");
        const json_t *steps = events("run", "step");
        assert_true(json_is_true(member_at(steps, "2/skipped")));
        assert_true(json_is_null(member_at(steps, "2/loss")));
        assert_true(json_is_null(member_at(steps, "2/grad_norm")));
        assert_true(number_at(steps, "11/loss") < number_at(steps, "0/loss"));
        expect_nothing_changed("run", 3);
    }
}

/* The second step's last sample is rank 1's, and rank 0 has nothing wrong of its own. */
static void one_ranks_bad_gradient_is_skipped_by_all(void **state) {
    needs_ranks();
    poison("");
    patch_file("text.txt", 64 + 3 * 16 + 5, "#", 1);
    Outcome o = succeeds("RANKS=2 " POISONED "--batch-size 2 --steps 3 --optim adamw8bit "
                         "--threads 1 --save-every 1 --keep 0 --out run");
    expect_phrases(o.err, "step 2 skipped: its gradient is not finite");
    expect_nothing_changed("run", 2);
    assert_true(step_metric("run", 3, "grad_norm") > 0);
}

/* Bias correction counts updates, not steps, so a checkpoint must hold both. */
static void a_resume_remembers_skipped_steps(void **state) {
    poison(".##");
    succeeds(POISONED "--out straight");
    succeeds(POISONED "--out run --stop-after 5");
    succeeds("train --out run --resume");
    expect_same_run("straight", "run", 12);
}

/* More such steps in a row than would end the run if their gradients were not finite. */
static void a_step_with_nothing_to_score_has_no_loss_and_changes_nothing(void **state) {
    const char *scored = "{\"input_ids\": [1, 2, 3], \"labels\": [-100, 2, 3]}\n";
    const char *masked = "{\"input_ids\": [1, 2, 3], \"labels\": [-100, -100, -100]}\n";
    put_text("data.jsonl",
             formatted("%s%s%s%s%s%s%s", scored, masked, masked, masked, masked, masked, scored));
    Outcome o =
        succeeds("train " SMALL "--data data.jsonl --val-fraction 0 --batch-size 1 --steps 7 "
                 "--no-shuffle --threads 1 --save-every 1 --keep 0 --out run");
    expect_phrases(o.err, "step 2 skipped: nothing in it is scored");
    const json_t *steps = events("run", "step");
    assert_true(json_is_true(member_at(steps, "1/skipped")));
    assert_true(json_is_null(member_at(steps, "1/loss")));
    expect_nothing_changed("run", 2);
    assert_true(number_at(steps, "6/loss") < number_at(steps, "0/loss"));
}

static void five_bad_gradients_in_a_row_end_the_run(void **state) {
    poison("..#####");
    expect_error(nibble(POISONED "--out run"), 1, "not finite|step 7|--lr");
    assert_string_equal(text_at(last_event("run", "end"), "reason"), "non-finite");
    assert_string_equal(listing("run"), "best config metrics.jsonl");
    expect_error(nibble(TRAIN_SMALL "--steps 50 --lr 1e30 --out diverged"), 1, "not finite");
}

static void skipped_steps_push_out_no_checkpoint(void **state) {
    poison("..#####");
    expect_status(nibble(POISONED "--save-every 1 --keep 2 --out run"), 1);
    expect_phrases(listing("run/checkpoints"), "step-1 step-2");
}

static void a_short_run_that_never_updates_is_a_failure(void **state) {
    poison("###");
    expect_error(nibble(POISONED "--steps 3 --out run"), 1, "not finite");
    assert_false(path_exists("run/model"));
}

static void ruined_weights_are_not_exported(void **state) {
    expect_error(nibble(TRAIN_SMALL "--steps 1 --lr 1e30 --out nan"), 1, "not finite|--lr");
    assert_string_equal(text_at(last_event("nan", "end"), "reason"), "non-finite");
    expect_error(
        nibble(TRAIN_SMALL "--steps 1 --lr 1e5 --val-fraction 0 --export-dtype fp16 --out big"), 1,
        "too large for fp16|--export-dtype");
    assert_false(path_exists("nan/model") || path_exists("big/model"));
    succeeds("train --out big --resume --export-dtype bf16");
    succeeds("inspect big/model");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(schedules_give_their_rates),
        cli_test(epochs_round_up_to_whole_steps),
        cli_test(metrics_describe_the_run),
        cli_test(progress_is_a_bar_on_a_terminal_and_lines_elsewhere),
        cli_test(globs_choose_what_trains),
        cli_test(only_matrices_decay_unless_asked),
        cli_test(a_bad_gradient_skips_its_step_and_changes_nothing),
        cli_test(one_ranks_bad_gradient_is_skipped_by_all),
        cli_test(a_resume_remembers_skipped_steps),
        cli_test(a_step_with_nothing_to_score_has_no_loss_and_changes_nothing),
        cli_test(ruined_weights_are_not_exported),
        cli_test(five_bad_gradients_in_a_row_end_the_run),
        cli_test(skipped_steps_push_out_no_checkpoint),
        cli_test(a_short_run_that_never_updates_is_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
