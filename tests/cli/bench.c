/* `bench`. Its figures must agree with one another; how large they are is never tested. */
#include "tests/support/cli_files.h"

#define BENCH_SMALL "bench " SMALL "--batch-size 2 --threads 1 --steps 2 "

/* Each figure is printed to 9 digits, and at most three meet in a comparison. */
static const double PRINTED = 3 * 5e-9;

static void expect_consistent(const json_t *bench, int64_t samples) {
    /* 6 for each weight of the blocks' matrices and the head, and 6 * 16 * 64 for
     * each attention. */
    const double flops_per_token = 6 * (2 * 12 * 64 * 64 + 256 * 64) + 2 * 6 * 16 * 64;
    double speed = number_at(bench, "tokens_per_second");
    assert_int_equal(integer_at(bench, "params"), 124672);
    assert_int_equal(integer_at(bench, "global_batch"), samples);
    assert_int_equal(integer_at(bench, "seq_len"), 16);
    assert_int_equal(integer_at(bench, "steps"), 2);
    expect_near(speed * number_at(bench, "seconds_per_step") / (16 * (double)samples), 1, PRINTED);
    expect_near(number_at(bench, "flops_per_second") / speed / flops_per_token, 1, PRINTED);
    assert_true(number_at(bench, "update_params_per_second") > 0);
}

static void a_cpu_has_figures_but_no_peak(void **state) {
    const json_t *bench = json_from(BENCH_SMALL "--device cpu --grad-accum 3 --optim adamw4bit");
    expect_consistent(bench, 6);
    expect_phrases(text_at(bench, "device"), "cpu, 1 thread");
    assert_true(json_is_null(member_at(bench, "share_of_peak")));
    const char *text = succeeds(BENCH_SMALL "--device cpu").out;
    expect_phrases(text, "cpu, 1 thread|2 x 16 tokens, the median of 2|tokens/s|parameters/s");
    assert_null(strstr(text, "peak"));
}

static void it_needs_no_model_and_takes_any(void **state) {
    const json_t *bench = json_from("bench --device cpu --batch-size 1 --seq-len 4");
    assert_int_equal(integer_at(bench, "params"),
                     integer_at(json_from("plan --model gpt2-tiny --device cpu"), "params"));
    assert_int_equal(integer_at(bench, "steps"), 10);
    put_model("model");
    expect_phrases(succeeds("bench --model model --device cpu --steps 1").err, "from model");
}

static double peak_of(const json_t *bench) {
    return number_at(bench, "flops_per_second") / number_at(bench, "share_of_peak");
}

/* NVIDIA gives 989 TFLOP/s in bf16 and 67 in fp32 for an H100. It counts the first at a lower
 * clock than the card's highest, by under a tenth. */
static void a_cards_peak_follows_the_precision(void **state) {
    needs_emulator();
    expect_near(peak_of(json_from(ON_EMULATOR BENCH_SMALL)), 989e12, 99e12);
    expect_near(peak_of(json_from(ON_EMULATOR BENCH_SMALL "--precision fp32")), 67e12, 1e12);
    expect_phrases(succeeds(ON_EMULATOR BENCH_SMALL).out, "cuda:0|% of the bf16 peak");
}

static void every_offload_level_is_timed(void **state) {
    static const char *const levels[] = {"none", "optimizer", "gradients", "weights"};
    needs_gpu();
    for (int64_t i = 0; i < COUNT(levels); i++)
        expect_consistent(json_from(ON_GPU BENCH_SMALL "--device cuda --offload %s", levels[i]), 2);
}

static void what_cannot_be_timed_is_refused(void **state) {
    expect_error(nibble(BENCH_SMALL "--steps 0"), 2, "--steps");
    expect_error(nibble(BENCH_SMALL "--data text.txt"), 2, "--data");
    expect_error(nibble("bench --device cpu --width 1048576 --layers 99"), 1, "this needs");
    put_model("model");
    Weights *weights = read_weights("model");
    weight_named(weights, "transformer.ln_f.bias")->values[5] = INFINITY;
    put_weights("model", weights);
    Outcome outcome = nibble("bench --model model --device cpu");
    expect_status(outcome, 1);
    expect_phrases(outcome.err, "step 1 was not finite");
    assert_string_equal(outcome.out, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(a_cpu_has_figures_but_no_peak),      cli_test(it_needs_no_model_and_takes_any),
        cli_test(a_cards_peak_follows_the_precision), cli_test(every_offload_level_is_timed),
        cli_test(what_cannot_be_timed_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
