/* --float8 on the CPU: what it says, what it saves, and what must not change a bit of it. */
#include "tests/support/cli_images.h"

#define SHORT_RUN "--batch-size 3 --steps 4 --lr 1e-3 --threads 1 --overwrite "
#define ON_TEXT "--data text.txt " SHORT_RUN
#define ON_IMAGES "--data images --val-fraction 0.25 " SHORT_RUN
#define GPT2 "train " SMALL ON_TEXT
#define LLAMA "train --model llama-tiny --layers 2 --width 64 --heads 4 --seq-len 16 " ON_TEXT
#define VIT "train --model vit-tiny --layers 2 --width 64 --heads 2 " ON_IMAGES

enum { STEPS = 4 };
static const char *const RECIPES[] = {"tensorwise", "rowwise", "rowwise-gw-hp"};

/* Each architecture, and a pattern for some of its first block's layers. */
static const struct {
    const char *train, *first_layers;
} MODELS[] = {
    {GPT2 "--dropout 0.1 --grad-accum 2", "*.h.0.*"},
    {LLAMA "--precision bf16-mixed", "*.layers.0.*[kpn]_proj.*"},
    {VIT "--precision bf16-true", "*.layer.0.*"},
};

static void for_every_model_and_recipe(void (*check)(const char *train, const char *first_layers)) {
    put_classes("images", "ant bee cat", 4);
    for (int m = 0; m < COUNT(MODELS); m++)
        for (int r = 0; r < COUNT(RECIPES); r++)
            check(formatted("%s --float8 %s", MODELS[m].train, RECIPES[r]), MODELS[m].first_layers);
}

/* A code is within 2^-3 of its value, and the errors of 48 or more tokens are independent. */
#define NORM_GAP (0x1p-3 / sqrt(48))

static void expect_like_plain(const char *run, const char *plain) {
    double ratio = step_metric(run, 1, "grad_norm") / step_metric(plain, 1, "grad_norm");
    expect_near(ratio, 1, NORM_GAP);
    assert_true(ratio != 1);
    for (int step = 1; step <= STEPS; step++)
        expect_near(step_metric(run, step, "loss") / step_metric(plain, step, "loss"), 1, NORM_GAP);
}

static void each_recipe_trains_each_architecture_in_its_own_way(void **state) {
    put_classes("images", "ant bee cat", 4);
    for (int m = 0; m < COUNT(MODELS); m++) {
        assert_null(strstr(succeeds("%s --no-save --out plain", MODELS[m].train).err, "float8"));
        assert_null(json_object_get(last_event("plain", "step"), "float8_underflow"));
        for (int r = 0; r < COUNT(RECIPES); r++) {
            const char *run = RECIPES[r];
            Outcome o = succeeds("%s --no-save --float8 %s --out %s", MODELS[m].train, run, run);
            expect_phrases(o.err, formatted("%s in the blocks|emulated|none of its speed", run));
            expect_like_plain(run, "plain");
            for (int other = 0; other < r; other++)
                assert_true(step_metric(run, 1, "grad_norm") !=
                            step_metric(RECIPES[other], 1, "grad_norm"));
        }
    }
}

static void check_same_bits(const char *train, const char *first_layers) {
    succeeds("%s --out whole", train);
    succeeds("%s --out other --stop-after 2 --threads 3", train);
    succeeds("train --out other --resume --threads 2 --recompute --eval-every 1");
    expect_same_run("whole", "other", STEPS);
    assert_true(step_metric("whole", STEPS, "float8_saturation") ==
                step_metric("other", STEPS, "float8_saturation"));
}

static void stops_threads_and_recomputation_change_no_bit(void **state) {
    for_every_model_and_recipe(check_same_bits);
}

/* Recomputed blocks share their buffers. So if the first needs its inputs as floats, the second
 * keeps floats too and casts them again, as torchao does, where it would have kept codes. */
static void check_saved_codes(const char *train, const char *first_layers) {
    succeeds("%s --steps 2 --float8-skip %s --out codes", train, first_layers);
    succeeds("%s --steps 2 --float8-skip %s --out floats --recompute", train, first_layers);
    expect_same_run("codes", "floats", 2);
}

static void keeping_codes_changes_no_bit(void **state) {
    for_every_model_and_recipe(check_saved_codes);
}

static void sampling_changes_no_bit(void **state) {
    succeeds(LLAMA "--float8 rowwise --out quiet");
    Outcome o = succeeds(LLAMA "--float8 rowwise --out busy --sample-every 2 --tokens 20");
    expect_phrases(o.err, "step 2: a sample");
    expect_same_run("quiet", "busy", STEPS);
}

/* A frozen layer needs neither codes nor floats, and passes the same gradient down. */
static void freezing_changes_no_other_gradient(void **state) {
    const char *train = LLAMA "--steps 1 --grad-clip 0 --float8 tensorwise";
    succeeds("%s --out all", train);
    succeeds("%s --out some --freeze *.q_proj.* --freeze *.mlp.*", train);
    Weights *all = read_weights("all/model"), *some = read_weights("some/model");
    for (int i = 0; i < all->count; i++) {
        const char *name = all->all[i].name;
        bool frozen = strstr(name, ".q_proj.") || strstr(name, ".mlp.");
        expect(same_values(&all->all[i], weight_named(some, name)) != frozen, "%s", name);
    }
}

static void ragged_shapes_are_padded_and_listed(void **state) {
    const char *train = GPT2 "--seq-len 23 --width 66 --heads 3 --vocab-size 261 --no-save";
    succeeds("%s --out plain", train);
    for (int r = 0; r < COUNT(RECIPES); r++) {
        expect_phrases(succeeds("%s --float8 %s --out run", train, RECIPES[r]).err,
                       "in fp32: the embedding and the head|micro-batch's 69 tokens|"
                       "padded to multiples of 16: transformer.h.*.attn.c_attn.weight, 66 x 198|"
                       "padded to multiples of 16: transformer.h.*.mlp.c_proj.weight, 264 x 66");
        expect_like_plain("run", "plain");
    }
    assert_null(strstr(succeeds(GPT2 "--float8 rowwise --no-save --out run").err, "padded"));
    expect_phrases(succeeds("plan --model vit-base --batch-size 3 --float8 rowwise").err,
                   "591 tokens");
}

static void clear(Weights *weights, const char *name) {
    Weight *weight = weight_named(weights, formatted("transformer.h.0.%s", name));
    memset(weight->values, 0, (size_t)weight->stored.count * sizeof(float));
}

/* Attention's first layer reads zeros. The MLP's last has zeros for weights, and so its first has
 * them for a gradient. Attention's last reads its bias alone, which is cleared too. Every matmul
 * of the forward pass that reaches the residual stream is then exactly zero. */
static void zeros_give_zeros_and_finite_gradients(void **state) {
    succeeds(GPT2 "--layers 1 --out maker");
    Weights *weights = read_weights("maker/model");
    clear(weights, "ln_1.weight"), clear(weights, "ln_1.bias"), clear(weights, "attn.c_attn.bias");
    clear(weights, "mlp.c_proj.weight");
    put_weights("maker/model", weights);
    const char *train = "train --model maker/model --no-save " ON_TEXT;
    succeeds("%s --out plain", train);
    for (int r = 0; r < COUNT(RECIPES); r++) {
        succeeds("%s --float8 %s --out run", train, RECIPES[r]);
        assert_true(step_metric("run", 1, "loss") == step_metric("plain", 1, "loss"));
        expect_like_plain("run", "plain");
    }
}

static void skipped_layers_are_listed_and_checked(void **state) {
    const char *train = GPT2 "--layers 3 --steps 1 --no-save --float8 rowwise";
    succeeds("%s --out all", train);
    Outcome o = succeeds("%s --float8-skip *.c_fc.* --float8-skip *.[02].attn.c_proj.* "
                         "--float8-skip *.1.attn.c_attn.weight --out some",
                         train);
    expect_phrases(o.err, "skipped: transformer.h.*.mlp.c_fc.weight, 64 x 256|"
                          "skipped: transformer.h.{0,2}.attn.c_proj.weight|"
                          "skipped: transformer.h.1.attn.c_attn.weight");
    assert_null(strstr(o.err, "mlp.c_proj"));
    assert_true(step_metric("some", 1, "loss") != step_metric("all", 1, "loss"));
    expect_error(nibble("%s --float8-skip *.nothing --out run", train), 2, "--float8-skip|nothing");
    expect_error(nibble("%s --float8-skip * --out run", train), 2, "every linear|--float8 off");
    expect_error(nibble(GPT2 "--float8-skip *.c_fc.* --out run"), 2, "add --float8");
    expect_error(nibble(GPT2 "--float8 e4m3 --out run"), 2, "--float8|rowwise-gw-hp");
    assert_false(path_exists("run"));
}

/* A checkpoint holds nothing of float8. */
static void a_resumed_run_may_leave_float8(void **state) {
    succeeds(GPT2 "--float8 tensorwise --float8-skip *.c_fc.* --stop-after 2 --out run");
    succeeds("train --out run --resume --float8 off");
    expect_steps("run", STEPS);
    assert_true(step_metric("run", 2, "float8_saturation") > 0);
    assert_null(json_object_get(last_event("run", "step"), "float8_saturation"));
}

/* Only one layer is in float8. A norm without weights gives it the norm's bias as every row of x,
 * and zeros after it make dy all zeros, which count as neither. */
static void the_metrics_count_underflow_and_saturation(void **state) {
    enum { C = 64, LARGE = 3, TINY = 10, VALUES = C + 4 * C };
    succeeds(GPT2 "--layers 1 --out maker");
    Weights *weights = read_weights("maker/model");
    clear(weights, "ln_2.weight"), clear(weights, "mlp.c_proj.weight");
    float *row = weight_named(weights, "transformer.h.0.ln_2.bias")->values;
    for (int c = 0; c < C; c++)
        row[c] = c < LARGE ? -448 : c < LARGE + TINY ? 0x1p-11f : (float)(c % 2);
    put_weights("maker/model", weights);
    for (int r = 0; r < COUNT(RECIPES); r++) {
        succeeds("train --model maker/model --no-save " ON_TEXT "--lr 0 "
                 "--grad-accum 2 --float8 %s --float8-skip *.attn.* --float8-skip *.c_proj.* "
                 "--eval-every 1 --out run",
                 RECIPES[r]);
        for (int step = 1; step <= STEPS; step++) { /* nine digits are written */
            expect_near(step_metric("run", step, "float8_underflow"), 1.0 * TINY / VALUES, 1e-9);
            expect_near(step_metric("run", step, "float8_saturation"), 1.0 * LARGE / VALUES, 1e-9);
        }
    }
}

static int64_t activation_bytes(int layers, const char *recipe) {
    return integer_at(json_from("plan --model gpt2-124m --batch-size 2 --seq-len 1024 --precision "
                                "bf16-mixed --layers %d --float8 %s",
                                layers, recipe),
                      "bytes/device/activations");
}

/* Of a block's four inputs, all but attention's output shrink from 2 bytes an element to 1. */
static void a_block_keeps_a_byte_for_each_input(void **state) {
    enum { BLOCKS = 16 };
    const int64_t N = 2048, C = 768, saved = N * (C + C + 4 * C);
    int64_t in_blocks[4];
    for (int r = 0; r < 4; r++) {
        const char *recipe = r < 3 ? RECIPES[r] : "off";
        in_blocks[r] = activation_bytes(1 + BLOCKS, recipe) - activation_bytes(1, recipe);
    }
    /* Each input has its amaxes, and the three also their inverse scales, in fp32. */
    int64_t one_scale = INT64_C(4) * (4 + 3), of_rows = 4 * (4 + 4 * N),
            of_cols = 4 * (7 * C + 6 * C);
    assert_int_equal((in_blocks[3] - in_blocks[0]) / BLOCKS, saved - one_scale);
    assert_int_equal((in_blocks[3] - in_blocks[1]) / BLOCKS, saved - of_rows - of_cols);
    assert_int_equal((in_blocks[2] - in_blocks[3]) / BLOCKS, of_rows);
}

/* The program itself is the same in both runs, so the difference of the peaks is that of the plans,
 * to the huge page by which either may be rounded. */
static void the_saving_in_the_plan_shows_in_the_peak(void **state) {
    needs_true_peaks();
    put_prose("text.txt", 5000, 0);
    double planned[2], peak[2];
    for (int i = 0; i < 2; i++) {
        succeeds(GPT2 "--layers 12 --batch-size 256 --val-fraction 0 --steps 1 --no-save --out run "
                      "--precision bf16-mixed --float8 %s",
                 i ? "tensorwise" : "off");
        planned[i] = (double)planned_bytes(json_from("plan --config run/config"), "device");
        peak[i] = number_at(last_event("run", "end"), "peak_bytes");
        expect_near(planned[i], peak[i], peak[i] / 10);
    }
    assert_true(planned[0] - planned[1] > 3 * 0x1p22);
    expect_near(peak[0] - peak[1], planned[0] - planned[1], 0x1p22);
}

static void a_plan_for_a_gpu_warns_of_a_narrow_model(void **state) {
    needs_emulator();
    const char *plan = ON_EMULATOR "plan --device cuda --device-memory 80GiB --float8";
    expect_phrases(succeeds("%s tensorwise --model gpt2-124m", plan).err,
                   "warning|width of 1024|is 768|tokens/s");
    expect_phrases(succeeds("%s rowwise --model gpt2-124m --width 1536", plan).err, "of 2048");
    assert_null(strstr(succeeds("%s tensorwise --model gpt2-124m --width 1536", plan).err, "warn"));
    assert_null(strstr(succeeds("plan --float8 tensorwise --model gpt2-124m").err, "warning"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(each_recipe_trains_each_architecture_in_its_own_way),
        cli_test(stops_threads_and_recomputation_change_no_bit),
        cli_test(keeping_codes_changes_no_bit),
        cli_test(sampling_changes_no_bit),
        cli_test(freezing_changes_no_other_gradient),
        cli_test(ragged_shapes_are_padded_and_listed),
        cli_test(zeros_give_zeros_and_finite_gradients),
        cli_test(skipped_layers_are_listed_and_checked),
        cli_test(a_resumed_run_may_leave_float8),
        cli_test(the_metrics_count_underflow_and_saturation),
        cli_test(a_block_keeps_a_byte_for_each_input),
        cli_test(the_saving_in_the_plan_shows_in_the_peak),
        cli_test(a_plan_for_a_gpu_warns_of_a_narrow_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
