/* Whole runs on a GPU, against the same runs on the CPU. */
#include "tests/support/cli_files.h"

#define ON_CPU TRAIN_SMALL "--device cpu "
#define ON_CUDA ON_GPU TRAIN_SMALL "--device cuda "

/* The rate is low enough that a run is not chaotic. */
enum { STEPS = 6 };
#define SHORT_RUN "--steps 6 --lr 1e-3 --overwrite "

/* What low-bit state allows: a last bit that flips one code moves a weight by much of the rate. */
#define FP32_GAP 1e-4

/* A logit is some 25 roundings a layer from the input, which add up as a random walk, and is about
 * 1 in size. Two devices round independently, and the loss is a mean over 64 independent tokens. */
#define BF16_GAP (sqrt(2 * 25 * 2 / 64.0) * 0x1p-8)

static void expect_same_losses(const char *a, const char *b, double gap, const char *options) {
    for (int step = 1; step <= STEPS; step++) {
        double x = step_metric(a, step, "loss"), y = step_metric(b, step, "loss");
        expect(fabs(x - y) <= gap, "%s: at step %d, %.9g is not within %.3g of %.9g", options, step,
               y, gap, x);
    }
    expect_near(number_at(last_event(b, "eval"), "loss"), number_at(last_event(a, "eval"), "loss"),
                gap);
    /* Or the comparison would say nothing about the backward pass and the update. */
    expect(step_metric(a, 1, "loss") - step_metric(a, STEPS, "loss") > 20 * gap,
           "%s learns too little", options);
}

static void expect_like_cpu(const char *options, double gap) {
    succeeds(ON_CPU SHORT_RUN "%s --out cpu", options);
    succeeds(ON_CUDA SHORT_RUN "%s --out gpu", options);
    assert_string_equal(text_at(last_event("gpu", "start"), "device"), "cuda");
    expect_same_losses("cpu", "gpu", gap, options);
    /* Adam hides the gradient's scale. A norm is no mean, so it gets one token's error. */
    expect_near(step_metric("gpu", 1, "grad_norm") / step_metric("cpu", 1, "grad_norm"), 1,
                8 * gap);
}

static const char *const OPTIMIZERS[] = {"adamw", "adamw8bit", "adamw4bit", "adamwfp8",
                                         "adam",  "adam8bit",  "adam4bit",  "adamfp8"};

static void every_optimizer_matches_the_cpu_in_fp32(void **state) {
    needs_gpu();
    for (int64_t i = 0; i < COUNT(OPTIMIZERS); i++)
        expect_like_cpu(formatted("--precision fp32 --optim %s", OPTIMIZERS[i]), FP32_GAP);
}

static void every_optimizer_matches_the_cpu_in_bf16(void **state) {
    needs_gpu();
    static const char *const precisions[] = {"bf16-mixed", "bf16-true",
                                             "bf16-true --rounding kahan"};
    for (int64_t i = 0; i < COUNT(OPTIMIZERS); i++)
        expect_like_cpu(formatted("--optim %s --precision %s", OPTIMIZERS[i], precisions[i % 3]),
                        BF16_GAP);
}

/* Muon's iteration can multiply an error by 3.4^5, but only along the gradient's faintest singular
 * vectors, where a step does as little to the loss. So the gaps hold for it too. At a width of 66
 * its matmuls are the plain kernel's. NIBBLE_TEST_ALL=1 tries more. */
static void the_lean_optimizers_match_the_cpu(void **state) {
    needs_gpu();
    expect_like_cpu("--layers 1 --precision fp32 --optim muon --v-format factored --width 66 "
                    "--heads 3",
                    FP32_GAP);
    expect_like_cpu("--layers 1 --lean", BF16_GAP);
    expect_like_cpu("--layers 1 --lean --optim muon4bit", BF16_GAP);
    if (!getenv("NIBBLE_TEST_ALL")) return;
    expect_like_cpu("--precision fp32 --optim adamw-factored --amsgrad", FP32_GAP);
    expect_like_cpu("--precision fp32 --optim muon8bit", FP32_GAP);
    expect_like_cpu("--precision bf16-mixed --optim muon --width 66 --heads 3", BF16_GAP);
}

static void the_other_options_match_the_cpu(void **state) {
    needs_gpu();
    static const char *const variants[] = {
        "--dropout 0.1 --recompute --batch-size 2 --grad-accum 2 --amsgrad",
        "--freeze *.h.0.* *.wpe.* --lr-scale *.mlp.*=0.5 --optim adamw8bit --block-size 2048",
        "--width 66 --heads 3", /* too ragged for cuBLASLt and the tensor cores */
        "--seq-len 70 --batch-size 1 --heads 1 --val-fraction 0.1",
    };
    for (int64_t i = 0; i < COUNT(variants); i++) {
        expect_like_cpu(formatted("%s --precision fp32", variants[i]), FP32_GAP);
        expect_like_cpu(formatted("%s --precision bf16-mixed", variants[i]), BF16_GAP);
    }
}

/* On a GPU the classifier is padded from 300 rows to 320, which must show nowhere. */
static void a_ragged_vocabulary_is_padded_unseen(void **state) {
    needs_gpu();
    for (int tied = 0; tied < 2; tied++) {
        put_model("shape");
        if (!tied) untie_model("shape");
        replace_in_file("shape/config.json", "\"vocab_size\": 256", "\"vocab_size\": 300");
        const char *model = "train --model shape --from-scratch --tokenizer bytes --data text.txt "
                            "--batch-size 4 --precision fp32 " SHORT_RUN;
        succeeds("%s --device cpu --out cpu", model);
        succeeds(ON_GPU "%s --device cuda --out gpu", model);
        expect_same_losses("cpu", "gpu", FP32_GAP, "300 tokens");
        assert_int_equal(contents("gpu/model/model.safetensors").size,
                         contents("cpu/model/model.safetensors").size);
        succeeds(ON_GPU "%s --device cuda --offload weights --out offloaded", model);
        expect_same_run("gpu", "offloaded", STEPS);
        const char *sample =
            "sample --model gpu --prompt The --tokens 5 --temperature 0 --precision fp32";
        assert_string_equal(succeeds(ON_GPU "%s --device cuda", sample).out,
                            succeeds("%s", sample).out);
        remove_path("shape");
    }
}

static void a_stop_changes_nothing(void **state) {
    needs_gpu();
    succeeds(ON_CUDA SHORT_RUN "--optim adamw4bit --dropout 0.1 --out whole");
    succeeds(ON_CUDA SHORT_RUN "--optim adamw4bit --dropout 0.1 --out parts --stop-after 3 "
                               "--eval-every 1 --sample-every 2 --tokens 3");
    succeeds(ON_GPU "train --out parts --resume");
    expect_same_run("whole", "parts", STEPS);
}

static void checkpoints_move_between_the_devices(void **state) {
    needs_gpu();
    for (int64_t i = 0; i < COUNT(OPTIMIZERS) / 2; i++) {
        const char *options = formatted(SHORT_RUN "--optim %s", OPTIMIZERS[i]);
        succeeds(ON_CPU "%s --out cpu", options);
        succeeds(ON_CPU "%s --out moved --stop-after 2", options);
        /* The run keeps the fp32 that `auto` came to on the CPU. */
        Outcome o = succeeds(
            ON_GPU "train --out moved --resume --device cuda --precision auto --stop-after 4");
        expect_phrases(o.err, "--device from cpu to cuda|cuda:0");
        succeeds("train --out moved --resume --device cpu");
        expect_same_losses("cpu", "moved", FP32_GAP, options);
    }
}

static void a_model_scores_and_speaks_as_on_the_cpu(void **state) {
    needs_gpu();
    succeeds(ON_CPU "--steps 60 --out run");
    const char *eval = "eval --model run --data text.txt --batch-size 7";
    double loss = number_at(json_from("%s", eval), "loss");
    expect_near(number_at(json_from(ON_GPU "%s --precision fp32", eval), "loss"), loss,
                LOSS_TOLERANCE);
    expect_near(number_at(json_from(ON_GPU "%s", eval), "loss"), loss, BF16_GAP);
    /* Past the window of 16, so that the cache is filled, extended and refilled. */
    const char *sample =
        "sample --model run --prompt The --tokens 24 --temperature 0 --precision fp32";
    assert_string_equal(succeeds(ON_GPU "%s", sample).out, succeeds("%s", sample).out);
}

/* The embedding of '#' is NaN. That byte is in every sample but the first, which a save scores. */
static void a_bad_gradient_changes_nothing(void **state) {
    needs_gpu();
    put_model("model");
    untie_model("model");
    for (int64_t at = 16 + 5; at < TEXT_BYTES; at += 16) patch_file("text.txt", at, "#", 1);
    Weights *weights = read_weights("model");
    weight_named(weights, "transformer.wte.weight")->values[(int64_t)'#' * 64] = NAN;
    put_weights("model", weights);
    for (int offloads = 0; offloads < 2; offloads++) {
        Outcome o = nibble(
            ON_GPU "train --model model --data text.txt --batch-size 1 --steps 9 --stop-after 2 "
                   "--device cuda --offload %s --overwrite --out run",
            offloads ? "weights" : "none");
        expect_phrases(o.err, "step 1 skipped|step 2 skipped");
        const char *name = "transformer.h.1.attn.c_attn.weight";
        assert_true(same_values(weight_named(read_weights("run/checkpoints/step-2"), name),
                                weight_named(weights, name)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(every_optimizer_matches_the_cpu_in_fp32),
        cli_test(every_optimizer_matches_the_cpu_in_bf16),
        cli_test(the_lean_optimizers_match_the_cpu),
        cli_test(the_other_options_match_the_cpu),
        cli_test(a_ragged_vocabulary_is_padded_unseen),
        cli_test(a_stop_changes_nothing),
        cli_test(checkpoints_move_between_the_devices),
        cli_test(a_model_scores_and_speaks_as_on_the_cpu),
        cli_test(a_bad_gradient_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
