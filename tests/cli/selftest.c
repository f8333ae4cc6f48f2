/* `selftest`. tests/unit/kernels.c shows that its checks find faults. */
#include "tests/support/cli.h"

static int lines_starting(const char *text, const char *word) {
    int count = 0;
    for (const char *line = text; (line = strchr(line, '\n')); line++)
        count += starts_with(line + 1, word);
    return count;
}

static void expect_summary(const char *text) {
    int passed = lines_starting(text, "ok "), failed = lines_starting(text, "FAIL ");
    expect(ends_with(text, formatted("\n%d of %d checks passed\n", passed, passed + failed)), "%s",
           text);
    expect_phrases(text, "  convert, fp32|  attention, bf16|  matmul TT + bias + out, bf16");
}

static void the_cpu_passes(void **state) {
    const char *text = succeeds("selftest --device cpu --threads 2").out;
    assert_true(starts_with(text, "cpu, 2 threads"));
    expect_summary(text);
    assert_null(strstr(text, "FAIL"));
}

/* In a dry run the emulated GPU accepts every launch and runs none. */
static void each_failure_is_named_and_the_checks_go_on(void **state) {
    needs_emulator();
    Outcome outcome = nibble(ON_EMULATOR "NIBBLE_EMULATOR_DRY=1 selftest --device cuda");
    expect_status(outcome, 1);
    assert_true(starts_with(outcome.out, "cuda:0, Emulated"));
    expect_phrases(outcome.out, "FAIL  multiply_tiles: |FAIL  convert, fp32: unaligned, 1 x 1: ");
    expect_summary(outcome.out);
    expect_phrases(outcome.err, "failed on cuda:0");
}

/* One call fails, well after the GPU has opened. Some calls' failures last as long as the process,
 * so this looks for one among neighbours whose failure does not. */
static void the_gpu_is_reopened_after_a_failed_call(void **state) {
    needs_emulator();
    for (int call = 100; call < 120; call++) {
        Outcome outcome =
            nibble(ON_EMULATOR "NIBBLE_CHECKS=gelu* NIBBLE_EMULATOR_FAIL=%d selftest", call);
        expect_status(outcome, 1);
        expect_phrases(outcome.out, "FAIL  gelu, fp32: ");
        if (strstr(outcome.out, "ok    gelu, bf16")) return;
    }
    expect(false, "every failure took the next check with it");
}

static void checks_can_be_chosen(void **state) {
    const char *text = succeeds("NIBBLE_CHECKS=gelu* selftest --device cpu").out;
    assert_true(
        ends_with(text, "kernels\nok    gelu, fp32\nok    gelu, bf16\n2 of 2 checks passed\n"));
    Outcome outcome = nibble("NIBBLE_CHECKS=glue selftest --device cpu");
    expect_status(outcome, 2);
    expect_phrases(outcome.err, "NIBBLE_CHECKS=glue");
}

static void a_missing_gpu_is_no_pass(void **state) {
    expect_error(nibble("selftest --device cuda:99"), 1, "--device cuda:99");
    expect_error(nibble("selftest --model gpt2-tiny"), 2, "--model");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(the_cpu_passes),
        cli_test(each_failure_is_named_and_the_checks_go_on),
        cli_test(the_gpu_is_reopened_after_a_failed_call),
        cli_test(checks_can_be_chosen),
        cli_test(a_missing_gpu_is_no_pass),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
