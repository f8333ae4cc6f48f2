/* `bench`. Its figures must agree with one another; how large they are is never tested. */
#include "tests/support/cli_files.h"

#define PROFILE_SMALL "bench " SMALL "--batch-size 2 --threads 1 --steps 2 "
#define BENCH_SMALL PROFILE_SMALL "--untimed-steps 1 --no-profile "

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
    const json_t *bench = json_from("bench --device cpu --batch-size 1 --seq-len 4 --no-profile");
    assert_int_equal(integer_at(bench, "params"),
                     integer_at(json_from("plan --model gpt2-tiny --device cpu"), "params"));
    assert_int_equal(integer_at(bench, "steps"), 10);
    put_model("model");
    expect_phrases(succeeds("bench --model model --device cpu --steps 1 --no-profile").err,
                   "from model");
}

static double peak_of(const json_t *bench) {
    return number_at(bench, "flops_per_second") / number_at(bench, "share_of_peak");
}

/* NVIDIA gives 989 TFLOP/s in bf16 and 67 in fp32 for an H100. It counts the first at a lower
 * clock than the GPU's highest, by under a tenth. */
static void a_gpus_peak_follows_the_precision(void **state) {
    needs_emulator();
    expect_near(peak_of(json_from(ON_EMULATOR BENCH_SMALL)), 989e12, 99e12);
    expect_near(peak_of(json_from(ON_EMULATOR BENCH_SMALL "--precision fp32")), 67e12, 1e12);
    expect_phrases(succeeds(ON_EMULATOR BENCH_SMALL).out, "cuda:0|MFU |% of the bf16 peak");
}

static void every_offload_level_is_timed(void **state) {
    static const char *const levels[] = {"none", "optimizer", "gradients", "weights"};
    needs_gpu();
    for (int64_t i = 0; i < COUNT(levels); i++)
        expect_consistent(json_from(ON_GPU BENCH_SMALL "--device cuda --offload %s", levels[i]), 2);
}

static const json_t *row_named(const json_t *rows, const char *name) {
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (strcmp(text_at(json_array_get(rows, i), "name"), name) == 0)
            return json_array_get(rows, i);
    expect(false, "no row is named %s", name);
    return NULL;
}

static double kernel_figure(const json_t *bench, const char *name, const char *figure) {
    return number_at(row_named(member_at(bench, "kernels"), name), figure);
}

/* The operations of one table's rows, each of which must agree with its ceiling. */
static double arithmetic_in(const json_t *bench, const char *table) {
    double operations = 0, shares = 0;
    for (size_t i = 0; i < json_array_size(member_at(bench, table)); i++) {
        const json_t *row = json_array_get(member_at(bench, table), i);
        const char *whose = json_is_true(member_at(row, "offloaded")) ? "host_" : "";
        const char *resource = text_at(row, "bound_by");
        double ceiling = number_at(bench, formatted("%sceilings/%s", whose, resource));
        double rate = number_at(row, "work") / number_at(row, "seconds");
        expect_near(rate / ceiling / number_at(row, "share_of_ceiling"), 1, PRINTED * 4 / 3);
        if (strcmp(resource, "arithmetic") == 0) operations += number_at(row, "work");
        shares += number_at(row, "share_of_step");
    }
    assert_true(shares > 0 && shares < 1);
    return operations;
}

/* The kernels' operations add up to the step's, which is counted from the model's shape. */
static void a_profile_accounts_for_the_step(void **state) {
    const json_t *bench = json_from(PROFILE_SMALL "--device cpu");
    double flops = number_at(bench, "flops_per_second");
    double step = flops * number_at(bench, "seconds_per_step"), attention = 32 * 2 * 6 * 16 * 64;
    expect_near(arithmetic_in(bench, "kernels") / step, 1, PRINTED);
    expect_near((arithmetic_in(bench, "products") + attention) / step, 1, PRINTED);
    expect_near(flops / number_at(bench, "ceilings/arithmetic"),
                number_at(bench, "share_of_ceiling"), PRINTED);
    static const char *const kinds[] = {"forward", "input gradient", "weight gradient"};
    for (int64_t i = 0; i < COUNT(kinds); i++) {
        assert_true(kernel_figure(bench, formatted("matmul %s", kinds[i]), "calls") == 2 * 4);
        assert_true(kernel_figure(bench, formatted("head %s", kinds[i]), "work") ==
                    2 * 32 * 256 * 64);
    }
    /* The gradient is read, and the weight and both moments are read and written. */
    assert_true(kernel_figure(bench, "update", "work") == 124672 * 4 * 7);
}

/* Its weights lie the other way. The patches need no gradient, and blocks but the last go forward
 * twice. NVIDIA gives 3.35 TB/s for an H100. */
static void a_gpu_is_profiled_with_images_and_offload(void **state) {
    needs_emulator();
    const char *command = ON_EMULATOR "bench --model vit-tiny --layers 2 --width 32 --heads 1 "
                                      "--image-size 14 --batch-size 2 --threads 1 --steps 1 "
                                      "--untimed-steps 0 --recompute";
    const json_t *bench = json_from("%s --offload optimizer", command);
    assert_true(arithmetic_in(bench, "kernels") > arithmetic_in(bench, "products"));
    double backward = kernel_figure(bench, "matmul input gradient", "calls");
    assert_true(kernel_figure(bench, "matmul weight gradient", "calls") == backward + 1);
    assert_true(kernel_figure(bench, "matmul forward", "calls") > backward + 1);
    assert_true(
        json_is_true(member_at(row_named(member_at(bench, "kernels"), "update"), "offloaded")));
    expect_phrases(succeeds("%s", command).out,
                   "rewriting 3.4 TB/s|of roofline|attention backward|between kernels|M x N x K");
}

static void each_line_of_input_gets_another_report(void **state) {
    put_text("turns", "\nany words\nno whole line");
    assert_non_null(freopen("turns", "r", stdin));
    int64_t reports = 0;
    for (const char *line = succeeds(BENCH_SMALL "--device cpu --turns --json").out; *line;
         line = strchr(line, '\n') + 1, reports++) {
        Bytes text = {(void *)line, (int64_t)strcspn(line, "\n")};
        expect_consistent(json_parse_object(text, "a report", &cli_arena, &test_error), 2);
    }
    assert_int_equal(reports, 3);
}

static void what_cannot_be_timed_is_refused(void **state) {
    expect_error(nibble(BENCH_SMALL "--steps 0"), 2, "--steps");
    expect_error(nibble(BENCH_SMALL "--data text.txt"), 2, "--data");
    expect_error(nibble("bench --device cpu --width 1048576 --layers 99"), 1, "this needs");
    put_model("model");
    Weights *weights = read_weights("model");
    weight_named(weights, "transformer.ln_f.bias")->values[5] = INFINITY;
    put_weights("model", weights);
    Outcome outcome = nibble("bench --model model --device cpu --no-profile");
    expect_status(outcome, 1);
    expect_phrases(outcome.err, "step 1 was not finite");
    assert_string_equal(outcome.out, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(a_cpu_has_figures_but_no_peak),
        cli_test(it_needs_no_model_and_takes_any),
        cli_test(a_gpus_peak_follows_the_precision),
        cli_test(every_offload_level_is_timed),
        cli_test(a_profile_accounts_for_the_step),
        cli_test(a_gpu_is_profiled_with_images_and_offload),
        cli_test(each_line_of_input_gets_another_report),
        cli_test(what_cannot_be_timed_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
