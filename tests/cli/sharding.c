/* Several ranks train as one process does, and send what the plan says. */
#include "tests/support/cli_images.h"

#include <stdlib.h>

/* With three blocks, two share a slot. The learning rate is low enough that a run is not chaotic,
 * and the norm starts above 1, so every step is clipped. */
#define SHAPE "--layers 3 --width 64 --heads 2 "
#define GPT2 "--model gpt2-tiny " SHAPE "--seq-len 8 "
#define TEXT "--data text.txt --val-fraction 0.06 " /* 7 samples */
#define TRAIN "train --steps 3 --lr 1e-3 --grad-clip 0.25 --threads 1 --overwrite --no-save "
enum { STEPS = 3 };

/* The same sums in another order, over a few steps. */
#define FP32_GAP 1e-4

static void expect_agreement(const char *one, Outcome several, double gap) {
    const char *run = "several";
    for (int step = 1; step <= STEPS; step++) {
        const char *fields[] = {"loss", "grad_norm"};
        for (int i = 0; i < COUNT(fields); i++) {
            double x = step_metric(one, step, fields[i]), y = step_metric(run, step, fields[i]);
            expect(fabs(x - y) <= gap, "%s\ngave a %s of %.9g at step %d, and one process %.9g",
                   several.command, fields[i], y, step, x);
        }
        assert_true(step_metric(run, step, "grad_norm") > 0.25);
    }
    if (json_array_size(events(one, "eval")) > 0)
        expect_near(number_at(last_event(run, "eval"), "loss"),
                    number_at(last_event(one, "eval"), "loss"), gap);
}

/* Groups of one rank are where PyTorch's FSDP forgets to synchronise. */
static const char *strategy(int number, int ranks) {
    static const char *const names[] = {"full", "grad-op", "none", "hybrid", "hybrid-grad-op"};
    if (number < 3) return names[number];
    return formatted("%s --shard-group %d", names[number],
                     ranks == 4    ? 2
                     : number == 3 ? 1
                                   : ranks);
}

/* Every strategy meets every family and every rank count once. NIBBLE_TEST_ALL=1 tries all 45
 * triples. */
static void expect_ranks_to_agree(const char *prefix, const char *device) {
    static const char *const models[] = {
        GPT2 TEXT "--dropout 0.1", "--model llama-tiny " SHAPE "--seq-len 8 " TEXT,
        "--model vit-tiny " SHAPE "--image-size 14 --data images --val-fraction 0.25"};
    put_classes("images", "red green blue", 8);
    for (int model = 0; model < COUNT(models); model++) {
        const char *train = formatted(TRAIN "%s --device %s --precision fp32 --global-batch 12",
                                      models[model], device);
        succeeds("%s%s --out one", prefix, train);
        for (int number = 0; number < 5; number++)
            for (int ranks = 2; ranks <= 4; ranks++)
                if ((model + number + ranks) % 3 == 0 || getenv("NIBBLE_TEST_ALL"))
                    expect_agreement("one",
                                     succeeds("RANKS=%d %s%s --shard %s --out several", ranks,
                                              prefix, train, strategy(number, ranks)),
                                     FP32_GAP);
    }
}

static void cpus_agree_with_one_process(void **state) {
    needs_ranks();
    expect_ranks_to_agree("", "cpu");
}

static void gpus_agree_with_one_process(void **state) {
    needs_nccl();
    expect_ranks_to_agree(ON_EMULATOR, "cuda");
}

static void put_two_records(const char *path) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    const int scored[] = {3, 61};
    for (int record = 0; record < COUNT(scored); record++) {
        const char *ids = "1", *labels = "-100";
        for (int i = 0; i < scored[record]; i++) {
            ids = formatted("%s, %d", ids, 7 * i % 50);
            labels = formatted("%s, %d", labels, 7 * i % 50);
        }
        fprintf(file, "{\"input_ids\": [%s], \"labels\": [%s]}\n", ids, labels);
    }
    assert_int_equal(fclose(file), 0);
}

/* A mean of the ranks' means would weigh the short record 20 times too much. */
static void a_token_counts_the_same_on_any_rank(void **state) {
    needs_ranks();
    put_two_records("two.jsonl");
    const char *train =
        TRAIN GPT2 "--seq-len 64 --data two.jsonl --val-fraction 0 --dropout 0.1 --global-batch 2";
    succeeds("%s --out one", train);
    expect_agreement("one", succeeds("RANKS=2 %s --out several", train), FP32_GAP);
    assert_int_equal(step_metric("several", 1, "tokens"), 64);
}

/* Seven batches leave a rank with none at the end. */
static void each_sample_is_scored_once(void **state) {
    needs_ranks();
    put_prose("seven.txt", 7 * 2 * 8 - 7, 1);
    const char *eval = "eval " GPT2 "--data seven.txt --batch-size 2 --threads 1";
    json_t *one = json_from("%s", eval);
    assert_int_equal(integer_at(one, "samples"), 13);
    for (int ranks = 2; ranks <= 3; ranks++) {
        json_t *several = json_from("RANKS=%d %s", ranks, eval);
        assert_int_equal(integer_at(several, "samples"), 13);
        assert_int_equal(integer_at(several, "tokens"), integer_at(one, "tokens"));
        expect_near(number_at(several, "loss"), number_at(one, "loss"),
                    1e-8); /* 9 digits are shown */
    }
}

static void a_sample_is_printed_once_and_is_that_of_one_process(void **state) {
    needs_ranks();
    const char *train = TRAIN GPT2 TEXT
        "--global-batch 2 --sample-every 3 --prompt Once --tokens 12 --temperature 0 --out run";
    const char *one = strstr(succeeds("%s", train).err, "Once");
    Outcome several = succeeds("RANKS=2 %s", train);
    const char *found = strstr(several.err, "Once");
    assert_true(one && found && !strstr(found + 1, "Once") && !*several.out);
    assert_memory_equal(one, found, strlen("Once") + 12);
}

#define PLAN "plan " GPT2 "--threads 1 --batch-size 1 "

/* Options that change only how data moves must change no bit. The plan must predict each one's
 * traffic and memory. */
static void the_plan_gives_each_configurations_traffic_and_memory(void **state) {
    needs_ranks();
    static const char *const configurations[] = {"--shard full",
                                                 "--prefetch 0",
                                                 "--prefetch 2 --recompute",
                                                 "--shard grad-op",
                                                 "--replicate *.ln_* *.wpe.*",
                                                 "--shard none --reduce-every micro-batch"};
    const char *common =
        "--layers 4 --grad-accum 3 --precision bf16-mixed --freeze *.w?e.* *.h.0.* *.2.attn.*";
    for (int i = 0; i < COUNT(configurations); i++) {
        const char *run = formatted("run%d", i);
        succeeds("RANKS=2 " TRAIN GPT2 TEXT "--batch-size 1 %s %s --out %s", common,
                 configurations[i], run);
        json_t *plan = json_from(PLAN "--ranks 2 %s %s", common, configurations[i]);
        assert_true(
            json_equal(member_at(plan, "bytes"), member_at(last_event(run, "start"), "bytes")));
        assert_int_equal(step_metric(run, 2, "bytes_sent"), integer_at(plan, "bytes_sent"));
        assert_true(step_metric(run, 1, "seconds_waited") > 0);
        for (int step = 1; step <= STEPS; step++)
            assert_true(step_metric(run, step, "loss") == step_metric("run0", step, "loss"));
    }
}

static int64_t planned(const char *field, const char *options) {
    return integer_at(
        json_from("plan --model llama3-8b --seq-len 64 --device cuda --device-memory 80GiB %s",
                  options),
        field);
}

/* Llama 3 8B's sizes need no padding but for the norms, so these are the textbook figures. */
static void strategies_trade_memory_for_traffic(void **state) {
    const double P = 8030261248, block = 218112000, table = 128256.0 * 4096, share = 7.0 / 8;
    const double again = 30 * block; /* the last two blocks are still there when backward starts */
    const struct {
        const char *options;
        double sent, weights, gradients;
    } cases[] = {
        /* Spare memory keeps the casts of every block's shard. */
        {"--shard full", share * (2 * (P + again) + 4 * P),
         4 * P / 8 + 2 * P / 8 + 2 * (2 * block + 2 * table), 4 * P / 8 + 4 * (2 * block + table)},
        {"--shard full --no-keep-casts", share * (2 * (P + again) + 4 * P),
         4 * P / 8 + 2 * (2 * block + 2 * table) * 9 / 8, 4 * P / 8 + 4 * (2 * block + table)},
        /* Ranks sum in fp32, though weights and gradients are kept in bf16. */
        {"--shard grad-op --precision bf16-true", share * (2 * P + 4 * P), 2 * P / 8 + 2 * P,
         2 * P / 8 + 4 * (2 * block + table)},
        {"--shard grad-op --reduce-dtype bf16", share * (2 * P + 2 * P),
         4 * P / 8 + 2 * P + 2 * (2 * block + 2 * table) / 8, 4 * P / 8 + 2 * (2 * block + table)},
        {"--shard grad-op --grad-accum 4 --reduce-every step --precision fp32",
         share * (4 * P + 4 * P), 4 * P / 8 + 4 * P, 4 * P},
        {"--shard none --grad-accum 4 --precision fp32", share * 2 * 4 * P, 4 * P, 4 * P},
        {"--shard hybrid-grad-op --shard-group 4 --precision fp32", 0.75 * 8 * P + 4 * P / 4,
         4 * P / 4 + 4 * P, 4 * P / 4 + 4 * (2 * block + table)},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        const char *options = formatted("--ranks 8 %s", cases[i].options);
        /* 65 norms are padded by 4,096 elements each, which is 3e-5 of the model. */
        expect_near(planned("bytes_sent", options) / cases[i].sent, 1, 1e-4);
        expect_near(planned("bytes/device/weights", options) / cases[i].weights, 1, 1e-4);
        expect_near(planned("bytes/device/gradients", options) / cases[i].gradients, 1, 1e-4);
    }
}

/* Weights are loaded, so the first scales are those of a file. */
static void expect_codes_to_change_nothing(const char *prefix, const char *options) {
    const char *train =
        formatted("%sRANKS=3 " TRAIN TEXT "--model start --save --seq-len 8 --batch-size 1 "
                  "--float8 tensorwise %s",
                  prefix, options);
    succeeds("%s --out floats", train);
    succeeds("%s --out codes --float8-all-gather --stop-after 1", train);
    succeeds("%sRANKS=3 train --out codes --resume", prefix);
    expect_same_run("floats", "codes", STEPS);
    assert_true(json_equal(events("floats", "eval"), events("codes", "eval")));
    assert_true(step_metric("codes", 2, "bytes_sent") < step_metric("floats", 2, "bytes_sent"));
}

static void gathering_float8_changes_no_bit(void **state) {
    needs_ranks();
    succeeds(TRAIN GPT2 TEXT "--width 40 --save --out start"); /* no multiple of 16 */
    expect_codes_to_change_nothing(
        "", "--precision bf16-mixed --float8-skip *.1.mlp.* --replicate *.0.attn.*");
    expect_codes_to_change_nothing("", "--precision fp32 --shard grad-op --freeze *.2.*");
    needs_nccl();
    expect_codes_to_change_nothing(ON_EMULATOR, "--device cuda --offload weights --recompute");
}

static void gathering_float8_halves_the_linear_weights_bytes(void **state) {
    needs_ranks();
    const char *options =
        "--precision bf16-mixed --float8 tensorwise --shard grad-op --batch-size 1";
    succeeds("RANKS=2 " TRAIN GPT2 TEXT "%s --out floats", options);
    succeeds("RANKS=2 " TRAIN GPT2 TEXT "%s --float8-all-gather --out codes", options);
    /* A rank sends its half of each weight once, and one float for each of the 40 tensors. */
    double linear_weights = 3 * 12 * 64 * 64, in_bf16 = 2 * linear_weights / 2, scales = 40 * 4;
    assert_true(step_metric("floats", 2, "bytes_sent") - step_metric("codes", 2, "bytes_sent") ==
                in_bf16 / 2 - scales);
    assert_int_equal(
        integer_at(json_from(PLAN "--ranks 2 %s --float8-all-gather", options), "bytes_sent"),
        step_metric("codes", 2, "bytes_sent"));
}

/* Each rank's gradient is rounded to bf16, and so is the sum: twice 2^-8 at most, of terms that
 * largely agree. */
static void gradients_can_be_summed_in_bf16(void **state) {
    needs_ranks();
    const char *train = TRAIN GPT2 TEXT "--global-batch 12 --optim adam";
    succeeds("%s --out one", train);
    succeeds("RANKS=3 %s --reduce-dtype bf16 --out several", train);
    double ratio = step_metric("several", 1, "grad_norm") / step_metric("one", 1, "grad_norm");
    assert_true(ratio != 1 && fabs(ratio - 1) <= 0x1p-7);
    expect_near(step_metric("several", STEPS, "loss"), step_metric("one", STEPS, "loss"), 2e-3);
}

static void a_resume_drops_saved_settings_that_no_longer_suit(void **state) {
    needs_ranks();
    const char *train = TRAIN GPT2 TEXT "--global-batch 6 --batch-size 3 --float8 tensorwise";
    succeeds("%s --out one", train);
    succeeds("RANKS=2 %s --float8-all-gather --shard hybrid --shard-group 2 --save --stop-after 1 "
             "--out run",
             train);
    assert_true(step_metric("run", 1, "float8_underflow") ==
                step_metric("one", 1, "float8_underflow"));
    succeeds("RANKS=3 train --out run --resume --float8 off");
    expect_steps("run", STEPS);
}

static void all_ranks_stop_when_gradients_are_not_finite(void **state) {
    needs_ranks();
    Outcome o = nibble("RANKS=2 " TRAIN GPT2 TEXT "--steps 9 --lr 1e30 --out run");
    expect_status(o, 1);
    expect_phrases(o.err, "skipped: its gradient is not finite|5 steps in a row");
}

/* Each rank has a folder of its own, as on hosts that share no disk. */
static void images_that_go_from_one_rank_stop_all(void **state) {
    needs_ranks();
    put_classes("0", "a b", 4);
    put_classes("1", "a b", 4);
    const char *train =
        formatted("%s train --model vit-tiny " SHAPE "--image-size 14 --batch-size 4 "
                  "--val-fraction 0 --steps 100000 --threads 1 --out run",
                  ranks_after(2, "set -- \"$@\" --data $rank"));
    Child *child = child_start(train, (Surroundings){0});
    child_await_step(child, "run", 2);
    move_path("1", "away");
    Outcome o = child_finish(child);
    expect_status(o, 1);
    expect_phrases(o.err, "rank 1|left out|one rank's last 16 images|--resume");
    assert_string_equal(text_at(last_event("run", "end"), "reason"), "unreadable");
}

static void a_configuration_that_cannot_work_is_refused(void **state) {
    static const struct {
        const char *options, *phrases;
    } cases[] = {
        {"--ranks 4 --shard hybrid --shard-group 3", "--shard-group 3|divide|4 ranks"},
        {"--ranks 4 --shard hybrid", "hosts|--shard-group"},
        {"--ranks 4 --shard-group 2", "--shard-group|--shard hybrid"},
        {"--ranks 5 --global-batch 12", "5 ranks|--global-batch of 12"},
        {"--ranks 4 --global-batch 12 --batch-size 2", "--batch-size 2 times the ranks|12"},
        {"--ranks 2 --replicate ln_f", "--replicate 'ln_f'|no tensor"},
        {"--ranks 2 --float8-all-gather", "--float8-all-gather|tensorwise"},
        {"--ranks 2 --float8-all-gather --float8 rowwise", "--float8-all-gather|tensorwise"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        expect_error(nibble(PLAN "%s", cases[i].options), 2, cases[i].phrases);
    expect_phrases(
        succeeds(
            "plan --model llama3-8b --device cuda --device-memory 40GiB --ranks 8 --shard none")
            .out,
        "each rank needs|it fits with --shard full");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(cpus_agree_with_one_process),
        cli_test(gpus_agree_with_one_process),
        cli_test(a_token_counts_the_same_on_any_rank),
        cli_test(each_sample_is_scored_once),
        cli_test(a_sample_is_printed_once_and_is_that_of_one_process),
        cli_test(the_plan_gives_each_configurations_traffic_and_memory),
        cli_test(strategies_trade_memory_for_traffic),
        cli_test(gathering_float8_changes_no_bit),
        cli_test(gathering_float8_halves_the_linear_weights_bytes),
        cli_test(gradients_can_be_summed_in_bf16),
        cli_test(a_resume_drops_saved_settings_that_no_longer_suit),
        cli_test(all_ranks_stop_when_gradients_are_not_finite),
        cli_test(images_that_go_from_one_rank_stop_all),
        cli_test(a_configuration_that_cannot_work_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
