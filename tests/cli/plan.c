/* `plan`: exact counts at sizes beyond 32 bits, and agreement with what a run then uses. */
#include "tests/support/cli_files.h"

#define SEVEN_BILLION "--model gpt2-124m --layers 34 --width 4096 --heads 32 "

/* All of this batch's logits would be over 2^31 numbers. */
static void a_large_batch_is_counted_exactly(void **state) {
    const int64_t N = INT64_C(48) * 1024, C = 768, layers = 12, heads = 12, params = 124439808;
    int64_t norm = C + 2, attention = 3 * C + heads + C, mlp = 4 * C;
    int64_t block = C + norm + attention + C + norm + mlp, head = C + norm + 1;
    int64_t in_flight = 2 * C + mlp, logits = N / 16 * round_up(50257, 32);
    const json_t *plan = json_from("plan --model gpt2-124m --batch-size 48 --seq-len 1024");
    assert_int_equal(integer_at(plan, "params"), params);
    assert_int_equal(integer_at(plan, "bytes/device/weights"), 4 * params);
    assert_int_equal(integer_at(plan, "bytes/device/gradients"), 4 * params);
    assert_int_equal(integer_at(plan, "bytes/device/optimizer"), 8 * params);
    assert_int_equal(integer_at(plan, "bytes/device/activations"),
                     4 * (N * (layers * block + head + in_flight) + logits));
}

/* At this width even the vectors are large enough to be quantised, and every block is whole. */
static void seven_billion_parameters_are_counted_exactly(void **state) {
    static const struct {
        const char *options;
        int64_t weights, gradients, optimizer; /* bytes for 256 parameters */
    } cases[] = {
        {"", 1024, 1024, 2048},
        {"--optim adamw8bit", 1024, 1024, INT64_C(2) * (256 + 4)},
        {"--optim adamwfp8 --amsgrad", 1024, 1024, INT64_C(3) * (256 + 4)},
        {"--optim adamw4bit --precision bf16-true", 512, 512, INT64_C(2) * (128 + 8)},
        {"--precision bf16-true --grad-accum 2", 512, 1024, 2048},
        {"--precision bf16-true --rounding kahan --grad-dtype fp32", 512, 1024, 2048 + 512},
    };
    const int64_t C = 4096, params = (50257 + 1024 + 2) * C + 34 * (12 * C + 13) * C;
    for (int64_t i = 0; i < COUNT(cases); i++) {
        const json_t *plan = json_from("plan " SEVEN_BILLION "%s", cases[i].options);
        const json_t *bytes = member_at(plan, "bytes/device");
        assert_int_equal(integer_at(plan, "params"), params);
        assert_int_equal(integer_at(bytes, "weights"), params / 256 * cases[i].weights);
        assert_int_equal(integer_at(bytes, "gradients"), params / 256 * cases[i].gradients);
        assert_int_equal(integer_at(bytes, "optimizer"), params / 256 * cases[i].optimizer);
    }
    expect_phrases(
        succeeds("plan " SEVEN_BILLION).out,
        formatted("%s parameters|%s bytes", show_count(params).text, show_count(8 * params).text));
}

static void fits_compares_the_total_with_the_memory(void **state) {
    const char *plan = "plan --model gpt2-124m --device-memory";
    long long total = planned_bytes(json_from("%s auto", plan), "device");
    assert_true(json_is_true(member_at(json_from("%s %lld", plan, total), "fits")));
    assert_true(json_is_false(member_at(json_from("%s %lld", plan, total - 1), "fits")));
    expect_phrases(succeeds("%s 24GiB", plan).out, "it fits in 24.0 GiB");
    expect_phrases(succeeds("%s 1GB", plan).out, "does not fit|953.7 MiB|--optim adamw8bit");
}

static void a_run_that_cannot_fit_is_refused(void **state) {
    const char *train = "train --model gpt2-tiny --data text.txt --out run";
    expect_error(nibble("%s --layers 1000 --width 65536", train), 1,
                 "TiB of memory|not even --lean");
    expect_error(nibble("%s --batch-size 1e4 --seq-len 4096", train), 1, "of memory|--grad-accum");
    expect_error(nibble("%s --batch-size 1e7 --seq-len 4096", train), 1, "a smaller batch");
    expect_error(nibble("%s --batch-size 1e7 --seq-len 1e7 --width 1e6", train), 1, "2^63");
    expect_error(nibble("sample --model gpt2-tiny --layers 1000 --width 65536"), 1, "of memory");
    assert_false(path_exists("run"));
}

static void the_plan_is_what_the_run_logs_and_saves(void **state) {
    succeeds(TRAIN_SMALL "--optim adamw4bit --precision bf16-mixed --steps 1 --out run");
    json_t *plan = json_from("plan --config run/config"), *start = last_event("run", "start");
    int64_t estimate = integer_at(plan, "checkpoint_bytes");
    int64_t saved = contents("run/checkpoints/step-1/model.safetensors").size +
                    contents("run/checkpoints/step-1/optimizer.safetensors").size;
    assert_in_range(estimate, saved,
                    saved + INT64_C(28) * 5 * 112); /* a header entry's allowance, each */
    static const char *const only_in_plans[] = {"checkpoint_bytes", "fits",         "bytes_sent",
                                                "batch_size",       "global_batch", "seq_len"};
    for (int64_t i = 0; i < COUNT(only_in_plans); i++) json_object_del(plan, only_in_plans[i]);
    json_object_del(start, "event");
    assert_true(json_equal(plan, start));
}

/* The first process saves. The second loads, saves and exports. */
static void the_plan_is_within_a_tenth_of_the_peak(void **state) {
    static const char *const set_ups[] = {
        "--layers 3 --width 512 --seq-len 16 --batch-size 2",
        ("--layers 6 --width 512 --seq-len 16 --batch-size 2 --optim adamw4bit --precision "
         "bf16-true"),
        "--layers 8 --width 64 --seq-len 64 --batch-size 64 --optim adamw8bit",
    };
    needs_true_peaks();
    put_prose("text.txt", 5000, 0);
    for (int64_t i = 0; i < COUNT(set_ups); i++) {
        succeeds("train --model gpt2-tiny --data text.txt --steps 2 --stop-after 1 --threads 2 "
                 "--out run --overwrite %s",
                 set_ups[i]);
        succeeds("train --out run --resume");
        double planned = (double)planned_bytes(json_from("plan --config run/config"), "device");
        for (int process = 0; process < 2; process++) {
            double peak = number_at(events("run", "end"), formatted("%d/peak_bytes", process));
            print_message("planned %.1f MiB, peak %.1f MiB\n", planned / 0x1p20, peak / 0x1p20);
            expect_near(planned, peak, peak / 10);
        }
    }
}

/* MPI's own memory is large beside this model, so a run that touches no file is the measure. A rank
 * that held all the weights would pass that by three quarters of their size. */
static void no_rank_holds_the_whole_model_to_save_or_load_it(void **state) {
    const char *train = "RANKS=4 train --model gpt2-tiny --layers 6 --width 256 --seq-len 4 "
                        "--batch-size 1 --data text.txt --val-fraction 0 --steps 2 --threads 1";
    needs_ranks();
    needs_true_peaks();
    succeeds("%s --out unsaved --no-save", train);
    succeeds("%s --out run --stop-after 1", train);
    succeeds("RANKS=4 train --out run --resume --no-shared-disk");
    double weights = 4 * number_at(last_event("run", "start"), "params");
    for (int process = 0; process < 2; process++)
        expect_near(number_at(events("run", "end"), formatted("%d/peak_bytes", process)),
                    number_at(last_event("unsaved", "end"), "peak_bytes"), weights / 2);
}

/* The model must be large beside MPI's own memory. */
static void a_ranks_plan_is_within_a_tenth_of_its_peak(void **state) {
    const char *set_up =
        "--model gpt2-tiny --layers 4 --width 1024 --seq-len 2 --batch-size 1 --threads 1";
    needs_ranks();
    needs_true_peaks();
    succeeds("RANKS=4 train %s --data text.txt --val-fraction 0 --steps 1 --no-save --out run",
             set_up);
    double planned = (double)planned_bytes(json_from("plan %s --ranks 4", set_up), "device");
    double peak = number_at(last_event("run", "end"), "peak_bytes");
    expect_near(planned, peak, peak / 10);
}

static void a_saved_batch_size_is_lowered_for_more_ranks(void **state) {
    succeeds(TRAIN_SMALL "--global-batch 12 --steps 1 --no-save --out run");
    const char *plan = "plan --config run/config --ranks 2";
    expect_phrases(succeeds("%s", plan).err, "--batch-size is lowered to 3");
    assert_true(json_equal(json_from("%s", plan), json_from("%s --batch-size 3", plan)));
    expect_error(nibble("%s --batch-size 4", plan), 2, "--batch-size 4 times the ranks");
    put_text("own", "batch-size = 4\nglobal-batch = 12\n");
    expect_error(nibble("plan " SMALL "--config own --ranks 2"), 2, "--batch-size 4 times");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(a_large_batch_is_counted_exactly),
        cli_test(seven_billion_parameters_are_counted_exactly),
        cli_test(fits_compares_the_total_with_the_memory),
        cli_test(a_run_that_cannot_fit_is_refused),
        cli_test(the_plan_is_what_the_run_logs_and_saves),
        cli_test(the_plan_is_within_a_tenth_of_the_peak),
        cli_test(no_rank_holds_the_whole_model_to_save_or_load_it),
        cli_test(a_ranks_plan_is_within_a_tenth_of_its_peak),
        cli_test(a_saved_batch_size_is_lowered_for_more_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
