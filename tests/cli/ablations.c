/* The options that take the papers' methods apart. */
#include "tests/support/cli_files.h"

#define SHORT_RUN TRAIN_SMALL "--steps 3 --lr 1e-3 --val-fraction 0 --overwrite "

static void each_codebook_is_saved_by_name_and_resumes(void **state) {
    static const struct {
        const char *options, *m, *v;
    } cases[] = {{"--optim adamw4bit --codes dynamic", "s4", "ud4"},
                 {"--optim adamw4bit --codes linear --amsgrad", "sl4", "ul4"},
                 {"--optim adamw8bit --codes linear", "sl8", "ul8"},
                 {"--optim adamw4bit --codes linear --scales rank-1", "scales", "rank1_scales"},
                 {"--optim muon8bit --scales tensor", "s8", "tensor_scale"}};
    for (int i = 0; i < COUNT(cases); i++) {
        succeeds(SHORT_RUN "%s --v-zero --out whole", cases[i].options);
        succeeds(SHORT_RUN "%s --v-zero --out parts --stop-after 1", cases[i].options);
        succeeds("train --out parts --resume --threads 2");
        expect_same_run("whole", "parts", 3);
        const json_t *bytes =
            member_at(json_from("inspect whole/checkpoints/step-3"), "optimizer_bytes");
        assert_true(integer_at(bytes, cases[i].m) > 0 && integer_at(bytes, cases[i].v) > 0);
        succeeds(SHORT_RUN "%s --no-save --out positive", cases[i].options);
        assert_true(step_metric("positive", 3, "loss") != step_metric("whole", 3, "loss"));
    }
}

static void codes_that_cannot_be_had_are_refused(void **state) {
    static const char *const without_zero[] = {"adamw --codes dynamic", "adamw8bit", "adamwfp8",
                                               "adamw4bit --codes books",
                                               "adamw-factored --codes linear"};
    for (int i = 0; i < COUNT(without_zero); i++)
        expect_error(nibble("plan " SMALL "--v-zero --optim %s", without_zero[i]), 2,
                     "--v-zero|--codes dynamic");
    expect_error(nibble("plan " SMALL "--compat torchao --codes linear"), 2, "--compat|--codes");
    expect_error(nibble("plan " SMALL "--scales rank-1 --codes dithered"), 2,
                 "--codes dithered|--scales blocks");
    expect_error(nibble("plan " SMALL "--scales tensor --compat torchao"), 2,
                 "--compat|--scales blocks");
}

static void a_stable_embedding_starts_as_xaviers_and_keeps_fp32_state(void **state) {
    succeeds(SHORT_RUN "--stable-embedding --optim adamw8bit --lr 0 --out run");
    /* The export's head is the table before its norm. */
    const Weight *table = weight_named(read_weights("run/model"), "lm_head.weight");
    double squares = 0, count = (double)table->stored.count;
    for (int64_t i = 0; i < table->stored.count; i++) squares += pow(table->values[i], 2);
    expect_near(squares / count / (2. / (256 + 64)), 1,
                5 * sqrt(2 / count)); /* five standard deviations */
    const char *plan = "plan " SMALL "--optim adamw8bit", *bytes = "bytes/device/optimizer";
    assert_int_equal(integer_at(json_from("%s --stable-embedding", plan), bytes) -
                         integer_at(json_from("%s --fp32-state *.wte.*", plan), bytes),
                     2 * 64 * 8);
}

static double scored(const char *options) {
    return number_at(json_from("eval --data %s --batch-size 4 --threads 1 %s",
                               path_exists("held.txt") ? "held.txt" : "text.txt", options),
                     "loss");
}

/* With an untied head, only the norm reads the table, and that ignores a shift of its rows. */
static void a_stable_embedding_stays_with_its_model(void **state) {
    const char *train = SHORT_RUN "--model llama-tiny --stable-embedding --val held.txt";
    put_prose("held.txt", TEXT_BYTES, 1);
    succeeds("%s --out whole", train);
    succeeds("%s --out parts --stop-after 1", train);
    succeeds("train --out parts --resume");
    expect_same_run("whole", "parts", 3);
    succeeds("sample --model whole --tokens 4");
    succeeds("train --model whole --data text.txt --steps 1 --lr 0 --stable-embedding --out tuned");
    double loss = number_at(last_event("whole", "eval"), "loss");
    expect_near(scored("--model whole"), loss, LOSS_TOLERANCE);
    const char *checkpoint = formatted("tuned/checkpoints/%s", listing("tuned/checkpoints"));
    assert_true(scored(formatted("--model %s", checkpoint)) == loss);

    /* A checkpoint has the norm's tensors, as the exports of the first release do. */
    copy_folder(checkpoint, "unfolded");
    remove_path("unfolded/manifest.json"), remove_path("unfolded/optimizer.safetensors");
    Weights *weights = read_weights("unfolded");
    assert_int_equal(weight_named(weights, "model.embed_tokens.norm.bias")->stored.count, 64);
    Weight *table = weight_named(weights, "model.embed_tokens.weight");
    for (int64_t i = 0; i < table->stored.count; i++) table->values[i] += 0.125f;
    put_weights("unfolded", weights);
    expect_near(scored("--model unfolded"), loss, LOSS_TOLERANCE);

    put_model("plain");
    expect_error(nibble("plan --model plain --stable-embedding"), 2,
                 "--stable-embedding|--from-scratch");
    succeeds("plan --model plain --stable-embedding --from-scratch");
    expect_error(nibble("plan --model vit-tiny --stable-embedding"), 2,
                 "--stable-embedding|images");
}

static void eval_in_float8_is_the_validation_of_such_a_run(void **state) {
    static const char *const recipes[] = {"tensorwise", "rowwise --float8-skip *.c_fc.*",
                                          "rowwise-gw-hp", "unscaled"};
    put_prose("held.txt", TEXT_BYTES, 1);
    for (int i = 0; i < COUNT(recipes); i++) {
        succeeds(SHORT_RUN "--val held.txt --float8 %s --out run", recipes[i]);
        double loss = number_at(last_event("run", "eval"), "loss");
        assert_true(scored(formatted("--model run --float8 %s", recipes[i])) == loss);
        assert_true(scored("--model run") != loss);
    }
}

/* E4M3 rounds whatever is under 2^-10 to zero, so these weights might as well be zeros. */
static void without_scales_small_weights_vanish(void **state) {
    put_model("model");
    double losses[2][2];
    for (int is_zero = 0; is_zero < 2; is_zero++) {
        Weights *weights = read_weights("model");
        Weight *down = weight_named(weights, "transformer.h.0.mlp.c_proj.weight");
        for (int64_t i = 0; i < down->stored.count; i++) down->values[i] *= is_zero ? 0 : 0x1p-7f;
        put_weights("model", weights);
        losses[is_zero][0] = scored("--model model --float8 unscaled");
        losses[is_zero][1] = scored("--model model --float8 tensorwise");
    }
    assert_true(losses[0][0] == losses[1][0] && losses[0][1] != losses[1][1]);
}

static const char *const ALL_AT_ONCE[] = {
    "--stable-embedding --optim adamw4bit --codes linear --v-zero --amsgrad",
    "--optim adamw4bit --scales rank-1 --amsgrad",
    "--optim adamw8bit --scales tensor",
};

/* The GPU updates in one run and the host in the other. */
static void offload_changes_no_bit(void **state) {
    needs_gpu();
    for (int i = 0; i < COUNT(ALL_AT_ONCE); i++) {
        const char *train =
            formatted(SHORT_RUN "--layers 1 --batch-size 1 --device cuda %s", ALL_AT_ONCE[i]);
        succeeds(ON_GPU "%s --out GPU", train);
        succeeds(ON_GPU "NIBBLE_EMULATOR_STREAMS=random:4 %s --offload weights --out host", train);
        expect_same_run("GPU", "host", 3);
    }
}

/* Two gradients have one sum in any order, so these runs differ only in who holds what. */
static void shards_under_offload_have_the_whole_tensors_scales(void **state) {
    needs_ranks();
    needs_nccl();
    const char *train = "RANKS=2 " ON_EMULATOR SHORT_RUN "--layers 1 --batch-size 1 --device cuda "
                        "--grad-clip 0 --stable-embedding --optim adamw4bit --scales rank-1";
    succeeds("%s --shard none --out whole", train);
    succeeds("%s --offload optimizer --stop-after 2 --out parts", train);
    assert_int_equal(
        integer_at(json_from(ON_EMULATOR "plan --config parts/config --ranks 2"), "bytes_sent"),
        step_metric("parts", 2, "bytes_sent"));
    succeeds("RANKS=2 " ON_EMULATOR "train --out parts --resume --offload none");
    assert_true(same_contents("whole/checkpoints/step-3/optimizer.safetensors",
                              "parts/checkpoints/step-3/optimizer.safetensors"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(each_codebook_is_saved_by_name_and_resumes),
        cli_test(codes_that_cannot_be_had_are_refused),
        cli_test(a_stable_embedding_starts_as_xaviers_and_keeps_fp32_state),
        cli_test(a_stable_embedding_stays_with_its_model),
        cli_test(eval_in_float8_is_the_validation_of_such_a_run),
        cli_test(without_scales_small_weights_vanish),
        cli_test(offload_changes_no_bit),
        cli_test(shards_under_offload_have_the_whole_tensors_scales),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
