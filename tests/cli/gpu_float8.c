/* Float8 runs on a GPU, against the same runs on the CPU. */
#include "tests/support/cli_images.h"

enum { STEPS = 4 };
#define SHORT_RUN "--steps 4 --lr 1e-3 --threads 1 --overwrite "
#define ON_TEXT "--data text.txt --val-fraction 0 --batch-size 4 " SHORT_RUN
#define GPT2 "train " SMALL "--layers 1 " ON_TEXT
#define LLAMA "train --model llama-tiny --layers 1 --width 64 --heads 4 --seq-len 16 " ON_TEXT
/* 63 images of 5 tokens, so that its loss is a mean of about as many terms as theirs. */
#define VIT                                                                                        \
    "train --model vit-tiny --layers 1 --width 48 --heads 2 --image-size 14 --data images "        \
    "--val-fraction 0 --batch-size 63 " SHORT_RUN
#define ON_CARD ON_GPU "NIBBLE_EMULATOR_REPORT=report.json NIBBLE_EMULATOR_CARD=%s "

static const char *const RECIPES[] = {"tensorwise", "rowwise", "rowwise-gw-hp"};

static const char *const CARDS[] = {"sm_89", "sm_90", "sm_120"};

/* A last bit can flip a code. In torchao, such a model drifts from itself by up to 4e-4 in 20 steps
 * when its gradients change in the last bit. Five times that allows for two forward passes that
 * differ too. */
#define FLOAT8_GAP 2e-3

/* As in cli/gpu.c, for one layer. */
#define BF16_GAP (sqrt(25 * 2 / 64.0) * 0x1p-8)

/* At worst all of a token's codes round anew, each within 2^-3, and the 64 tokens independently. */
#define NORM_GAP (0x1p-3 / sqrt(64))

static void expect_like_cpu(double gap, const char *what) {
    assert_string_equal(text_at(last_event("gpu", "start"), "device"), "cuda");
    for (int step = 1; step <= STEPS; step++) {
        double x = step_metric("cpu", step, "loss"), y = step_metric("gpu", step, "loss");
        expect(fabs(x - y) <= gap, "%s: at step %d, %.9g is not within %.3g of %.9g", what, step, y,
               gap, x);
    }
    double ratio = step_metric("gpu", 1, "grad_norm") / step_metric("cpu", 1, "grad_norm");
    expect(fabs(ratio - 1) <= NORM_GAP, "%s: the norms differ by a factor of %g", what, ratio);
}

/* Or a comparison would say nothing about the backward pass and the update. */
static void expect_cpu_to_learn(double gap) {
    assert_true(step_metric("cpu", 1, "loss") - step_metric("cpu", STEPS, "loss") > 20 * gap);
}

static int64_t reported(const char *name) {
    const json_t *report = json_in_file("report.json");
    const json_t *count = json_object_get(report, name);
    return json_integer_value(count ? count : json_object_get(member_at(report, "kernels"), name));
}

static bool is_rowwise(const char *gpu) {
    return strcmp(gpu, "sm_90") == 0 && TOOLKIT_SCALES_LINES;
}

/* Losses this close to bf16's do not show that the matmuls were in float8, or who scaled them. */
static void expect_float8_matmuls(int64_t layers, int recipe, const char *gpu) {
    int64_t products = layers * (recipe == 2 ? 2 : 3);
    bool rescales = recipe > 0 && !is_rowwise(gpu);
    assert_int_equal(reported("float8_gemms"), products);
    assert_int_equal(reported("fast_gemms"), layers);
    assert_int_equal(reported("rescale"), rescales ? products : 0);
    assert_int_equal(reported("plain_matmul"), 0);
}

static void every_recipe_matches_the_cpu_on_every_gpu(void **state) {
    needs_gpu();
    static const struct {
        const char *train;
        int64_t layers;
        bool in_bf16;
    } models[] = {{LLAMA "--precision fp32", 7, false}, {GPT2 "--precision bf16-mixed", 4, true}};
    for (int m = 0; m < COUNT(models); m++)
        for (int r = 0; r < COUNT(RECIPES); r++) {
            const char *train = formatted("%s --no-save --float8 %s", models[m].train, RECIPES[r]);
            double gap = FLOAT8_GAP + (models[m].in_bf16 ? BF16_GAP : 0);
            succeeds("%s --device cpu --out cpu", train);
            expect_cpu_to_learn(gap);
            for (int c = 0; c < (tests_use_gpu() ? 1 : COUNT(CARDS)); c++) {
                succeeds(ON_CARD "%s --device cuda --out gpu", CARDS[c], train);
                expect_like_cpu(gap, formatted("%s on %s", train, CARDS[c]));
                if (!tests_use_gpu()) expect_float8_matmuls(STEPS * models[m].layers, r, CARDS[c]);
            }
        }
}

/* Each model, recipe and GPU meets each other once. With three blocks, the first and the last
 * share a slot. */
static void offload_recomputation_and_schedules_change_no_bit(void **state) {
    needs_gpu();
    put_classes("images", "ant bee cat", 1);
    static const char *const models[] = {LLAMA, GPT2, VIT};
    static const char *const streams[] = {"upload-first", "compute-first", "download-first"};
    for (int m = 0; m < COUNT(models); m++)
        for (int r = 0; r < COUNT(RECIPES); r++) {
            const char *train =
                formatted("NIBBLE_EMULATOR_CARD=%s %s --layers 3 --width 32 --batch-size 1 "
                          "--grad-accum 2 --steps 2 --device cuda --float8 %s",
                          CARDS[(m + r) % 3], models[m], RECIPES[r]);
            succeeds(ON_GPU "%s --out plain", train);
            succeeds(ON_GPU "NIBBLE_EMULATOR_STREAMS=%s NIBBLE_EMULATOR_THREADS=reverse %s "
                            "--offload weights --recompute --out lean",
                     streams[(m + 2 * r) % 3], train);
            expect_same_run("plain", "lean", 2);
        }
}

/* 3 x 23 tokens. A width of 72 suits cuBLASLt but for its last 8 columns; one of 66 does not. */
static void ragged_shapes_are_padded_and_listed(void **state) {
    needs_gpu();
    for (int r = 0; r < COUNT(RECIPES); r++) {
        const char *train = formatted(GPT2 "--batch-size 3 --seq-len 23 --heads 3 --width %d "
                                           "--precision bf16-mixed --no-save --float8 %s",
                                      r == 2 ? 66 : 72, RECIPES[r]);
        succeeds("%s --device cpu --out cpu", train);
        expect_phrases(succeeds(ON_GPU "%s --device cuda --out gpu", train).err,
                       "padded to multiples of 16: transformer.h.*.attn.c_attn.weight|69 tokens");
        expect_like_cpu(FLOAT8_GAP + BF16_GAP, train);
    }
}

/* Scales that are powers of two round nothing, so it cannot matter who applies them. This sees a
 * few wrongly scaled rows, which would hide within the gaps to the CPU. */
static void a_second_pass_gives_the_bits_of_native_scales(void **state) {
    needs_emulator();
    for (int r = 1; r < COUNT(RECIPES); r++) {
        for (int c = 0; c < 2; c++)
            succeeds(
                ON_CARD LLAMA
                "--steps 1 --batch-size 3 --seq-len 23 --width 72 --heads 3 --float8 %s --out %s",
                CARDS[c], RECIPES[r], CARDS[c]);
        expect_same_run(CARDS[0], CARDS[1], 1);
    }
}

static void a_vit_matches_the_cpu(void **state) {
    needs_gpu();
    put_classes("images", "ant bee cat", 21);
    for (int r = 0; r < COUNT(RECIPES); r++) {
        const char *train =
            formatted(VIT "--precision bf16-mixed --no-save --float8 %s", RECIPES[r]);
        succeeds("%s --device cpu --out cpu", train);
        expect_phrases(succeeds(ON_CARD "%s --device cuda --out gpu", CARDS[r], train).err,
                       "315 tokens");
        expect_cpu_to_learn(FLOAT8_GAP + BF16_GAP);
        expect_like_cpu(FLOAT8_GAP + BF16_GAP, train);
    }
}

static void clear(Weights *weights, const char *name, int64_t first, int64_t count) {
    memset(weight_named(weights, formatted("transformer.%s", name))->values + first, 0,
           (size_t)count * sizeof(float));
}

/* In the first block: an input that is all zeros, a weight that is, and so a gradient that is. In
 * the second: a column of an input, and a row of a weight. */
static void zeros_give_finite_gradients(void **state) {
    needs_gpu();
    enum { C = 64 };
    put_model("model");
    Weights *weights = read_weights("model");
    clear(weights, "h.0.ln_1.weight", 0, C), clear(weights, "h.0.ln_1.bias", 0, C);
    clear(weights, "h.0.mlp.c_proj.weight", 0, 4L * C * C);
    clear(weights, "h.1.ln_2.weight", 5, 1), clear(weights, "h.1.ln_2.bias", 5, 1);
    clear(weights, "h.1.mlp.c_proj.weight", 3L * C, C);
    put_weights("model", weights);
    for (int r = 0; r < 2; r++) {
        const char *train =
            formatted("train --model model " ON_TEXT "--precision bf16-mixed --no-save --float8 %s",
                      RECIPES[r]);
        succeeds("%s --device cpu --out cpu", train);
        succeeds(ON_GPU "%s --device cuda --out gpu", train);
        expect_like_cpu(FLOAT8_GAP + sqrt(2) * BF16_GAP, train);
    }
}

#define DRY                                                                                        \
    ON_EMULATOR "NIBBLE_EMULATOR_DRY=1 NIBBLE_EMULATOR_REPORT=report.json "                        \
                "NIBBLE_EMULATOR_CARD=%s "

/* A dry run's CPU would still make an offloaded update, so this model is small. */
static void an_offloaded_run_allocates_what_was_planned(void **state) {
    needs_emulator();
    for (int r = 0; r < COUNT(RECIPES); r++) {
        const char *options = formatted("--model llama-tiny --seq-len 23 --batch-size 3 --device "
                                        "cuda --offload weights --recompute --float8 %s",
                                        RECIPES[r]);
        const json_t *plan = json_from("plan %s --device-memory 80GiB", options);
        succeeds(
            DRY
            "train %s --data text.txt --val-fraction 0 --steps 1 --no-save --overwrite --out run",
            CARDS[r], options);
        assert_int_equal(reported("peak_bytes"), planned_bytes(plan, "device"));
    }
}

static void older_gpus_refuse_and_narrow_models_are_warned(void **state) {
    needs_emulator();
    for (int i = 0; i < 2; i++) {
        const char *gpu = i ? "sm_86" : "sm_80";
        expect_error(nibble(DRY GPT2 "--float8 rowwise --out run", gpu), 1,
                     formatted("%s|8.9 or later|--float8 off|--device cpu", gpu));
        assert_false(path_exists("run"));
    }
    Outcome o = succeeds(DRY GPT2 "--float8 tensorwise --no-save --out run", "sm_100");
    expect_phrases(o.err, "gains little|tokens/s");
    assert_true(step_metric("run", 1, "seconds") > 0);
}

/* A cuBLASLt without rowwise scales, and one without any algorithm. Either way the sums here are
 * the same, and only the order of the scales' two multiplications may differ. */
static void a_lesser_library_fails_no_step(void **state) {
    needs_emulator();
    static const char *const lacks[] = {"CUBLAS_VERSION=120800", "NO_ALGORITHM=1",
                                        "REFUSE_PRODUCTS=1"};
    const char *train = LLAMA "--steps 1 --width 32 --precision fp32 --no-save --float8 rowwise";
    succeeds(ON_EMULATOR "%s --out native", train);
    for (int i = 0; i < COUNT(lacks); i++) {
        succeeds(ON_EMULATOR "NIBBLE_EMULATOR_REPORT=report.json NIBBLE_EMULATOR_%s %s --out run",
                 lacks[i], train);
        assert_int_equal(reported("rescale"), 3 * 7);
        assert_int_equal(reported("float8_gemms"), i == 0 ? 3 * 7 : 0);
        expect_near(step_metric("run", 1, "loss"), step_metric("native", 1, "loss"), FLOAT8_GAP);
        expect_near(step_metric("run", 1, "grad_norm") / step_metric("native", 1, "grad_norm"), 1,
                    NORM_GAP);
    }
}

#define LLAMA_8B                                                                                   \
    "--model llama3-8b --batch-size 1 --precision bf16-true --optim adamw8bit --device cuda "

static void run_full_size(const char *gpu, const char *options) {
    const json_t *plan = json_from("plan " LLAMA_8B "--device-memory 80GiB %s", options);
    Outcome o = succeeds(DRY "train " LLAMA_8B "--tokenizer bytes --data long.txt --val-fraction 0 "
                             "--steps 1 --no-save --overwrite --out run %s",
                         gpu, options);
    assert_null(strstr(o.err, "gains little"));
    assert_int_equal(reported("peak_bytes"), planned_bytes(plan, "device"));
    assert_int_equal(reported("plain_matmul"), 0);
}

static void full_size_steps_keep_to_the_limits_and_the_plan(void **state) {
    needs_emulator();
    put_prose("long.txt", 9000, 0);
    enum { BLOCKS = 32, LAYERS = 7 * BLOCKS };
    for (int r = 0; r < COUNT(RECIPES); r++) {
        run_full_size("sm_90", formatted("--seq-len 4096 --float8 %s", RECIPES[r]));
        if (r == 0 || is_rowwise("sm_90")) expect_float8_matmuls(LAYERS, r, "sm_90");
        /* A block casts 4 inputs and 7 gradients once, and 7 weights twice; attention's output,
         * which stays in bf16, is cast again for its dW. Of their largest magnitudes, those of the
         * norms' outputs and of all three wide matrices come free, but a norm leaves those of
         * columns to a search. */
        assert_int_equal(reported("float8_cast"), BLOCKS * (4 + 7 + 2 * 7 + (r < 2)));
        assert_int_equal(reported("find_amax"), BLOCKS * (1 + 5 + 7 + (r == 1 ? 2 : 0)));
    }
    /* Of ragged tokens, only the last 15 go through the workspace: for y and for dx. */
    run_full_size("sm_90", "--seq-len 591 --layers 2 --float8 tensorwise");
    assert_int_equal(reported("rescale"), 2 * 7 * 2);
    run_full_size("sm_120", "--seq-len 8191 --layers 2 --float8 rowwise");
    run_full_size("sm_89", "--seq-len 1024 --layers 2 --float8 rowwise-gw-hp --recompute");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(every_recipe_matches_the_cpu_on_every_gpu),
        cli_test(offload_recomputation_and_schedules_change_no_bit),
        cli_test(ragged_shapes_are_padded_and_listed),
        cli_test(a_second_pass_gives_the_bits_of_native_scales),
        cli_test(a_vit_matches_the_cpu),
        cli_test(zeros_give_finite_gradients),
        cli_test(an_offloaded_run_allocates_what_was_planned),
        cli_test(older_gpus_refuse_and_narrow_models_are_warned),
        cli_test(a_lesser_library_fails_no_step),
        cli_test(full_size_steps_keep_to_the_limits_and_the_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
