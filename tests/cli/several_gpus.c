/* Choosing a GPU, and what is said when there is none or it fails. */
#include "tests/support/cli_files.h"

#define ONE_STEP                                                                                   \
    TRAIN_SMALL                                                                                    \
    "--layers 1 --batch-size 1 --val-fraction 0 --steps 1 --no-save --overwrite --out run "

/* This is the real binary, whose GPUs are hidden or absent. */
static void without_a_gpu_the_cpu_is_never_chosen_in_silence(void **state) {
    expect_phrases(succeeds(ONE_STEP).err, "device     cpu|(no GPU: ");
    expect_phrases(succeeds("eval " SMALL "--data text.txt").err, "device     cpu|(no GPU: ");
    expect_phrases(succeeds("sample " SMALL "--tokens 1").err, "device     cpu|(no GPU: ");
    expect_error(nibble(ONE_STEP "--device cuda"), 1, "--device cuda: |--device cpu");
    expect_phrases(succeeds("plan " SMALL "--device cuda").err,
                   "a GPU of 80.0 GiB|--device-memory");
}

static void what_is_missing_is_named(void **state) {
    needs_emulator();
    static const struct {
        const char *gpu, *phrases;
    } cases[] = {
        {"no-driver", "no NVIDIA driver"},
        {"old-driver", "the NVIDIA driver is for CUDA|this build needs"},
        {"no-card", "sees no GPU"},
        {"no-cublas", "cuBLASLt is not installed|LD_LIBRARY_PATH"},
        {"sm_75", "Emulated|sm_75|no bf16|sm_80"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        const char *train =
            formatted(ON_EMULATOR "NIBBLE_EMULATOR_CARD=%s " ONE_STEP, cases[i].gpu);
        expect_error(nibble("%s --device cuda --precision bf16-mixed", train), 1,
                     formatted("%s|--device cpu", cases[i].phrases));
        expect_phrases(succeeds("%s", train).err, formatted("device     cpu|%s", cases[i].phrases));
        expect_phrases(contents("run/config").data, "precision = fp32");
    }
}

static void auto_takes_the_first_gpu_and_says_so(void **state) {
    needs_emulator();
    expect_phrases(succeeds(ON_EMULATOR ONE_STEP).err, "device     cuda:0, Emulated|(MFU ");
    expect_phrases(contents("run/config").data, "precision = bf16-mixed|device = auto");
    const char *two = ON_EMULATOR "NIBBLE_EMULATOR_CARDS=2 " ONE_STEP;
    expect_phrases(succeeds("%s --device cuda:1", two).err, "device     cuda:1");
    expect_error(nibble("%s --device cuda:2", two), 1, "--device cuda:2|the last here is cuda:1");
    expect_phrases(succeeds("%s --device cpu", two).err, "device     cpu");
}

static void every_architecture_gives_the_same_step(void **state) {
    needs_emulator();
    static const char *const gpus[] = {"sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"};
    double norms[COUNT(gpus)];
    for (int i = 0; i < COUNT(gpus); i++) {
        /* The largest head takes the most shared memory. */
        Outcome o = succeeds(
            ON_EMULATOR "NIBBLE_EMULATOR_CARD=%s " ONE_STEP "--width 128 --heads 1", gpus[i]);
        expect_phrases(o.err, formatted("(%s)|(MFU ", gpus[i]));
        norms[i] = step_metric("run", 1, "grad_norm");
        assert_true(norms[i] == norms[0]);
    }
}

static void a_matmul_without_an_algorithm_is_still_done(void **state) {
    needs_emulator();
    succeeds(ON_EMULATOR ONE_STEP "--precision fp32");
    double loss = step_metric("run", 1, "loss");
    for (int late = 0; late < 2; late++) {
        Outcome o = succeeds(ON_EMULATOR "NIBBLE_EMULATOR_%s=1 " ONE_STEP "--precision fp32",
                             late ? "REFUSE_PRODUCTS" : "NO_ALGORITHM");
        expect_phrases(o.err, "warning: cuBLASLt has no algorithm");
        expect_near(step_metric("run", 1, "loss"), loss, LOSS_TOLERANCE);
    }
}

/* Fails each of the calls that open the GPU, and then every 13th. Those that only give things back
 * at the end cost nothing when they fail. */
static void a_call_that_fails_ends_the_run_with_its_cause(void **state) {
    needs_emulator();
    const char *train = "NIBBLE_EMULATOR_DRY=1 NIBBLE_EMULATOR_REPORT=report.json " ONE_STEP
                        "--device cuda --offload weights";
    succeeds(ON_EMULATOR "%s", train);
    int64_t calls = integer_at(json_in_file("report.json"), "calls");
    assert_true(calls > 200);
    for (int64_t n = 1; n <= calls; n += n < 30 ? 1 : 13) {
        remove_path("run");
        Outcome o = nibble(ON_EMULATOR "NIBBLE_EMULATOR_FAIL=%ld %s", (long)n, train);
        expect_status(o, 1);
        const char *message = strstr(o.err, "nibble: ");
        expect(message && (strstr(message, "GPU") || strstr(message, "--device cuda") ||
                           strstr(message, "pinned")),
               "call %ld: %s", (long)n, o.err);
        assert_false(path_exists("run/metrics.jsonl") &&
                     json_array_size(events("run", "step")) > 0);
        assert_int_equal(integer_at(json_in_file("report.json"), "leaked_bytes"), 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(without_a_gpu_the_cpu_is_never_chosen_in_silence),
        cli_test(what_is_missing_is_named),
        cli_test(auto_takes_the_first_gpu_and_says_so),
        cli_test(every_architecture_gives_the_same_step),
        cli_test(a_matmul_without_an_algorithm_is_still_done),
        cli_test(a_call_that_fails_ends_the_run_with_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
