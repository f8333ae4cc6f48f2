/* --matmul: who takes int16, and who keeps what. */
#include "tests/support/cli_files.h"

#include "kernels/cpu/cpu.h"

static const char *saved_matmul(const char *run) {
    const char *settings = contents(formatted("%s/config", run)).data;
    bool is_int16 = strstr(settings, "matmul = int16\n");
    expect(is_int16 || strstr(settings, "matmul = float\n"), "no matmul in %s", settings);
    return is_int16 ? "int16" : "float";
}

static const char *chosen(const char *environment, const char *options) {
    Outcome o =
        succeeds("%s " TRAIN_SMALL "--steps 1 --out run --overwrite %s", environment, options);
    bool is_announced = strstr(o.err, "int16 matmuls");
    assert_string_equal(saved_matmul("run"), is_announced ? "int16" : "float");
    return saved_matmul("run");
}

static void auto_is_int16_where_that_is_faster_and_fp32_is_not_asked_for(void **state) {
    const char *slow = "NIBBLE_KERNELS=reference", *fast = "NIBBLE_KERNELS=avx2";
    assert_string_equal(chosen(slow, ""), "float");
    assert_string_equal(chosen(slow, "--matmul int16 --batch-size 1"), "int16");
    Error absent;
    if (!cpu_open("avx2", 1, &cli_arena, &absent)) {
        print_message("skipped: the rest needs AVX2\n");
        skip();
    }
    assert_string_equal(chosen(fast, ""), "int16");
    assert_string_equal(chosen(fast, "--lean"), "int16");
    assert_string_equal(chosen(fast, "--precision fp32"), "float");
    assert_string_equal(chosen(fast, "--precision fp32 --matmul int16"), "int16");
    assert_string_equal(chosen(fast, "--matmul float"), "float");
    succeeds("%s " TRAIN_SMALL "--steps 1 --out earlier", fast);
    assert_string_equal(chosen(fast, "--config earlier/config"), "int16");
    assert_string_equal(chosen(fast, "--config earlier/config --precision fp32"), "float");
    put_text("settings", "precision = fp32\n");
    assert_string_equal(chosen(fast, "--config settings"), "float");
}

static void only_the_steps_are_in_int16(void **state) {
    put_prose("val.txt", 500, 1);
    const char *train = TRAIN_SMALL "--steps 2 --lr 0 --val val.txt";
    succeeds("%s --matmul int16 --out int16", train);
    succeeds("%s --matmul float --out float", train);
    assert_true(json_equal(events("int16", "eval"), events("float", "eval")));
    for (int step = 1; step <= 2; step++)
        assert_true(step_metric("int16", step, "grad_norm") !=
                    step_metric("float", step, "grad_norm"));
    const char *eval = "eval --model int16 --data val.txt --batch-size 4";
    double loss = number_at(last_event("int16", "eval"), "loss");
    assert_true(number_at(json_from("%s", eval), "loss") == loss);
    assert_true(number_at(json_from("%s --matmul int16", eval), "loss") != loss);
}

static void a_resume_keeps_the_arithmetic_that_the_run_began_with(void **state) {
    static const char *const choices[] = {"int16", "float"};
    for (int64_t i = 0; i < COUNT(choices); i++) {
        const char *train = formatted(TRAIN_SMALL "--steps 4 --matmul %s --overwrite", choices[i]);
        succeeds("%s --out whole", train);
        succeeds("%s --out parts --stop-after 2", train);
        succeeds("train --out parts --resume --matmul auto");
        assert_string_equal(saved_matmul("parts"), choices[i]);
        expect_same_run("whole", "parts", 4);
    }
}

/* The fixture's settings name neither option. */
static void a_run_of_the_first_release_goes_on_in_floats(void **state) {
    copy_folder(NIBBLE_SOURCE "/tests/fixtures/format-1/step-3", "run/checkpoints/step-3");
    succeeds("train --out run --resume --data '%s'",
             NIBBLE_SOURCE "/tests/fixtures/format-1/text.txt");
    expect_phrases(contents("run/config").data, "matmul = float|muon-gram = false");
}

static void a_gpu_refuses_int16_but_resumes_such_a_run(void **state) {
    needs_gpu();
    expect_error(nibble(ON_GPU TRAIN_SMALL "--device cuda --matmul int16 --out run"), 2,
                 "--matmul int16 is for a CPU|--device cpu");
    succeeds(TRAIN_SMALL "--steps 2 --stop-after 1 --matmul int16 --out run");
    Outcome o = succeeds(ON_GPU "train --out run --resume --device cuda");
    expect_phrases(o.err, "--matmul from int16 to float");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(auto_is_int16_where_that_is_faster_and_fp32_is_not_asked_for),
        cli_test(only_the_steps_are_in_int16),
        cli_test(a_resume_keeps_the_arithmetic_that_the_run_began_with),
        cli_test(a_run_of_the_first_release_goes_on_in_floats),
        cli_test(a_gpu_refuses_int16_but_resumes_such_a_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
