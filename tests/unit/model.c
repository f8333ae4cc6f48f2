/* The whole model: its gradients, its precisions, how a step may be split, and its KV cache. */
#include "tests/support/check.h"

#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"
#include "model/embedding.h"
#include "train/trainer.h"

/* No size is a multiple of any vector or tile. */
enum { LAYERS = 2, VOCAB = 53, CONTEXT = 67 };

static ModelShape awkward(const char *type) {
    const Family *family = family_find(type);
    ModelShape shape = shape_of_family(family);
    shape.layers = LAYERS;
    shape.d_model = 21;
    shape.heads = shape.kv_heads = 3;
    shape.head_size = 7;
    shape.d_ff = 37;
    shape.vocab = VOCAB;
    shape.max_seq_len = CONTEXT;
    shape.norm_eps = 1e-5;
    if (family_of(&shape)->rotary) shape.heads = 4, shape.kv_heads = 2, shape.head_size = 6;
    shape.padding = NO_ID;
    shape.window = 3;
    shape.slides[0] = family->sliding != SLIDE_NEVER;
    shape.skips_rope[1] = family->no_rope_interval > 0;
    if (shape.query_scalar) shape.query_scalar = 5;
    if (!sees_images(&shape)) return shape;
    shape.patch_size = shape.channels = 3;
    shape_set_image_size(&shape, 6);
    return shape;
}

#define AWKWARD awkward("gpt2")

typedef struct {
    Arena arena;
    Config config;
    ModelMetadata meta;
    Trainer trainer;
} Rig;

/* Weights are large enough that every layer is nonlinear, and are exact in bf16. */
static void shake_weights(Params *params) {
    for (int64_t t = 0; t < params->count; t++) {
        const Param *p = params->all[t];
        Tensor w = tensor_flat(p->master);
        for (int64_t i = 0; i < w.cols; i++) {
            float x = p->init.mean + 0.25f * random_normal((RandomKey)t, (uint64_t)i);
            set_element(w, 0, i, bf16_to_float(bf16_nearest(x)));
        }
    }
    params_changed(params);
}

/* `flags` are train's. The samples are the same for every rig. */
static void rig_start(Rig *rig, ModelShape shape, const char *flags) {
    *rig = (Rig){0};
    char *words[32], *text = arena_format(&rig->arena, &test_error, "--matmul float %s", flags);
    int count = 0;
    for (char *word = strtok(text, " "); word; word = strtok(NULL, " ")) words[count++] = word;
    rig->meta = metadata_for_shape(shape);
    Trainer *t = &rig->trainer;
    Device *device = NULL;
    Spec spec;
    expect_ok(
        config_start(&rig->config, TRAIN, &rig->arena, &test_error) &&
        config_read_arguments(&rig->config, &(Arguments){count, words}, &rig->arena, &test_error) &&
        (device = open_host(&rig->config, &rig->arena, &test_error)) &&
        config_settle(&rig->config, &rig->meta, device, &test_error) &&
        spec_resolve(&spec, &rig->config, &rig->meta, device, &rig->arena, &test_error) &&
        trainer_plan(t, &spec, &rig->arena, &test_error) && trainer_start(t, &test_error));
    shake_weights(&t->params);
    float pixels[3 * 6 * 6];
    for (int64_t row = 0; sees_images(&shape) && row < config_global_batch(&rig->config); row++) {
        for (int i = 0; i < COUNT(pixels); i++)
            pixels[i] = bf16_to_float(bf16_nearest(random_normal((RandomKey)row, (uint64_t)i)));
        batch_put_image(&t->loader.next, &shape, row, pixels);
    }
    for (int64_t n = 0; n < t->loader.next.tokens.device.rows; n++) {
        t->loader.next.tokens.host[n] = (int32_t)(random_bits(1, (uint64_t)n) % shape.vocab);
        t->loader.next.targets.host[n] = (int32_t)(random_bits(2, (uint64_t)n) % shape.vocab);
    }
}

/* At a learning rate of 0 a step only computes the loss and the gradients. */
static StepResult step(Rig *rig, int64_t number, double lr) {
    StepResult result;
    Trainer *t = &rig->trainer;
    dataloader_upload(&t->loader, &t->loader.next, t->spec.data.global_batch, t->spec.data.seq_len,
                      0);
    expect_ok(train_step(t, number, lr, &result, &test_error));
    dataloader_advance(&t->loader); /* the next step takes the same samples */
    return result;
}

static double loss_along(Rig *rig, Tensor w, const double *origin, const double *direction,
                         double h) {
    for (int64_t i = 0; i < w.cols; i++) set_element(w, 0, i, origin[i] + h * direction[i]);
    return step(rig, 1, 0).loss;
}

/* Moves one tensor along a direction of length 1: the gradient's own signs, so that the slope is
 * large, times random sizes, so that misplaced elements show. */
static void check_slope(Rig *rig, const Param *p) {
    Tensor w = tensor_flat(p->master), grad = tensor_flat(p->grad);
    double *origin = arena_array(&rig->arena, 2 * w.cols, sizeof(double), &test_error);
    expect_ok(origin);
    double *direction = origin + w.cols, length = 0, slope = 0, loss = step(rig, 1, 0).loss;
    for (int64_t i = 0; i < w.cols; i++) {
        origin[i] = element(w, 0, i);
        direction[i] = copysign(random_uniform(3, (uint64_t)i), element(grad, 0, i));
        length = hypot(length, direction[i]);
    }
    for (int64_t i = 0; i < w.cols; i++) slope += element(grad, 0, i) * (direction[i] /= length);

    /* Richardson's combination of two central differences is wrong by a term in h^4. At twice the h
     * that term is 16 times as large, so the two together give its size. The combination also
     * divides the loss's error, a roundoff or two, by h / 1.5. */
    const double h = 0.01;
    double central[3];
    for (int k = 0; k < COUNT(central); k++) {
        double reach = ldexp(h, k), ahead = loss_along(rig, w, origin, direction, reach);
        central[k] = (ahead - loss_along(rig, w, origin, direction, -reach)) / (2 * reach);
    }
    double fine = (4 * central[0] - central[1]) / 3, coarse = (4 * central[1] - central[2]) / 3;
    double bend = (fine - coarse) / 15, measured = fine + bend;
    double allowed = 2 * loss * 0x1p-24 * 1.5 / h + fabs(bend);
    loss_along(rig, w, origin, direction, 0);
    expect(allowed < 0.01 * slope, "%s: the slope %g is too small to check", p->name, slope);
    expect(fabs(measured - slope) <= allowed, "%s: the slope is %.9g, but the gradient says %.9g",
           p->name, measured, slope);
}

static void check_gradients(ModelShape shape, const char *flags) {
    Rig rig;
    rig_start(&rig, shape, flags);
    for (int64_t t = 0; t < rig.trainer.params.count; t++)
        /* Softmax ignores what a key's bias adds to all scores alike, so that has no slope. */
        if (!rig.trainer.params.all[t]->frozen &&
            !ends_with(rig.trainer.params.all[t]->name, ".key.bias"))
            check_slope(&rig, rig.trainer.params.all[t]);
    arena_free(&rig.arena);
}

static void gradients_match_finite_differences(void **state) {
    ModelShape untied = AWKWARD;
    untied.tied = false;
    for (int set = 0; cpu_kernel_set(set); set++) {
        assert_int_equal(setenv("NIBBLE_KERNELS", cpu_kernel_set(set)->name, 1), 0);
        check_gradients(AWKWARD, "--batch-size 3 --seq-len 5 --threads 1");
        check_gradients(
            untied,
            "--batch-size 1 --grad-accum 2 --seq-len 7 --dropout 0.2 --recompute --threads 1");
    }
    assert_int_equal(unsetenv("NIBBLE_KERNELS"), 0);
    /* Two tiles of attention and two chunks of logits; then a backward pass that stops early. */
    check_gradients(AWKWARD, "--batch-size 4 --seq-len 67 --threads 1");
    check_gradients(AWKWARD,
                    "--batch-size 2 --seq-len 9 --freeze *.w?e.* *.h.0.* *.1.ln_1.* *c_fc.bias");
}

static void so_do_the_other_families(void **state) {
    for (const Family *family = FAMILIES + 1; family->type; family++) {
        ModelShape shape = awkward(family->type);
        if (text_is(family->type, "llama"))
            shape.attention_out_bias = shape.mlp_bias = shape.tied = true;
        check_gradients(shape, "--batch-size 3 --seq-len 5 --threads 1");
        check_gradients(
            shape,
            "--batch-size 1 --grad-accum 2 --seq-len 5 --dropout 0.2 --recompute --threads 1");
    }
}

/* sqrt(21) is 4.5826, and the nearest bf16 number is 4.59375. */
static void the_embeddings_scale_is_rounded_to_the_weights_dtype(void **state) {
    for (int is_bf16 = 0; is_bf16 < 2; is_bf16++) {
        Rig rig;
        rig_start(&rig, awkward("gemma3_text"),
                  is_bf16 ? "--precision bf16-true" : "--precision bf16-mixed");
        assert_true(rig.trainer.model.embedding->scale == (is_bf16 ? 4.59375f : sqrtf(21)));
        arena_free(&rig.arena);
    }
}

static void so_does_a_stable_embedding(void **state) {
    ModelShape tied = AWKWARD, rotary = awkward("llama");
    tied.stable_embedding = rotary.stable_embedding = true;
    check_gradients(
        tied, "--batch-size 1 --grad-accum 2 --seq-len 5 --dropout 0.2 --recompute --threads 1");
    check_gradients(rotary, "--batch-size 3 --seq-len 5 --threads 1");
    ModelShape scaled = awkward("gemma3_text");
    scaled.stable_embedding = true;
    check_gradients(scaled, "--batch-size 3 --seq-len 5 --threads 1");
}

/* The distance between two rigs' gradients of one tensor, relative to the first's length. */
static double gradient_gap(const Rig *a, const Rig *b, int64_t tensor) {
    Tensor x = tensor_flat(a->trainer.params.all[tensor]->grad),
           y = tensor_flat(b->trainer.params.all[tensor]->grad);
    double gap = 0, length = 0;
    for (int64_t i = 0; i < x.cols; i++) {
        gap = hypot(gap, element(x, 0, i) - element(y, 0, i));
        length = hypot(length, element(x, 0, i));
    }
    return gap / length;
}

/* A gradient is some 25 roundings of activations away from the input in each direction and layer.
 * They add up as a random walk. */
static double allowed_gap(DType dtype) {
    return sqrt(2 * 25 * (double)LAYERS) * DTYPES[dtype].roundoff;
}

static void expect_same_step(Rig *a, Rig *b, double allowed) {
    StepResult x = step(a, 1, 0), y = step(b, 1, 0);
    assert_true(fabs(y.loss / x.loss - 1) <= allowed &&
                fabs(y.grad_norm / x.grad_norm - 1) <= allowed);
    for (int64_t t = 0; t < a->trainer.params.count; t++)
        expect(gradient_gap(a, b, t) <= allowed, "%s is off by %g, where %g is allowed",
               a->trainer.params.all[t]->name, gradient_gap(a, b, t), allowed);
    arena_free(&a->arena);
    arena_free(&b->arena);
}

/* Finite differences drown in bf16's rounding, so the checked fp32 gradients are the judge. */
static void bf16_gradients_follow_fp32s(void **state) {
    static const char *const variants[] = {
        "--batch-size 6 --precision bf16-mixed",
        "--batch-size 6 --precision bf16-mixed --grad-dtype bf16",
        "--batch-size 6 --precision bf16-true",
        "--batch-size 2 --grad-accum 3 --precision bf16-true --recompute"};
    for (int64_t i = 0; i < COUNT(variants); i++) {
        Rig exact, rounded;
        rig_start(&exact, AWKWARD, "--batch-size 6");
        rig_start(&rounded, AWKWARD, variants[i]);
        assert_int_equal(rounded.trainer.params.all[0]->grad.dtype,
                         i == 1 || i == 2 ? DTYPE_BF16 : DTYPE_F32);
        expect_same_step(&exact, &rounded, allowed_gap(DTYPE_BF16));
    }
}

static void and_so_in_every_family(void **state) {
    for (const Family *family = FAMILIES; family->type; family++) {
        if (!family->rotary) continue;
        Rig exact, rounded;
        rig_start(&exact, awkward(family->type), "--batch-size 6");
        rig_start(&rounded, awkward(family->type), "--batch-size 6 --precision bf16-mixed");
        expect_same_step(&exact, &rounded, allowed_gap(DTYPE_BF16));
    }
}

/* Were each micro-batch averaged by itself, the 3 tokens would weigh as much as the 61. */
static void uneven_micro_batches_match_one_batch(void **state) {
    Rig rigs[2];
    rig_start(&rigs[0], AWKWARD, "--seq-len 64 --dropout 0.1 --batch-size 2");
    rig_start(&rigs[1], AWKWARD, "--seq-len 64 --dropout 0.1 --batch-size 1 --grad-accum 2");
    for (int r = 0; r < 2; r++) {
        for (int n = 3; n < 64 + 3; n++) rigs[r].trainer.loader.next.targets.host[n] = IGNORE_INDEX;
        assert_int_equal(step(&rigs[r], 1, 0).scored, 3 + 61);
    }
    expect_same_step(&rigs[0], &rigs[1], allowed_gap(DTYPE_F32));
}

static void dropout_changes_with_the_step(void **state) {
    Rig rig;
    rig_start(&rig, AWKWARD, "--batch-size 2 --dropout 0.5");
    double first = step(&rig, 1, 0).loss;
    assert_true(step(&rig, 2, 0).loss != first && step(&rig, 1, 0).loss == first);
    arena_free(&rig.arena);
}

/* At this learning rate no update is half a unit in the last place of a weight above 0.03, so
 * rounding to nearest learns almost nothing. Stochastic and Kahan rounding must keep up with fp32
 * weights. */
static void bf16_weights_learn_from_small_updates(void **state) {
    static const char *const variants[] = {"--precision bf16-mixed", "--precision bf16-true",
                                           "--precision bf16-true --rounding kahan",
                                           "--precision bf16-true --rounding nearest"};
    double gains[COUNT(variants)];
    for (int64_t i = 0; i < COUNT(variants); i++) {
        Rig rig;
        rig_start(&rig, AWKWARD, variants[i]);
        gains[i] = step(&rig, 1, 5e-5).loss;
        for (int64_t number = 2; number < 100; number++) step(&rig, number, 5e-5);
        gains[i] -= step(&rig, 100, 5e-5).loss;
        arena_free(&rig.arena);
    }
    expect(gains[0] > 0.1 && fabs(gains[1] / gains[0] - 1) < 0.1 &&
               fabs(gains[2] / gains[0] - 1) < 0.1 && gains[3] < gains[0] / 3,
           "the loss fell by %g, %g, %g and %g", gains[0], gains[1], gains[2], gains[3]);
}

static void predict(Trainer *t, int64_t cached, int64_t fresh, bool uses_cache) {
    for (int64_t n = 0; n < fresh; n++)
        t->loader.current.tokens.host[n] = (int32_t)((cached + n) * 7 % VOCAB);
    dataloader_upload(&t->loader, &t->loader.current, 1, fresh, cached);
    Batch batch = dataloader_micro_batch(&t->loader, 0, 1);
    batch.uses_cache = uses_cache;
    batch.cached = cached;
    model_predict(&t->model, &batch, t->logits);
}

static void check_cache(ModelShape shape) {
    Rig rig;
    rig_start(&rig, shape, "--sample-every 1");
    Trainer *t = &rig.trainer;
    predict(t, 0, 60, true);
    for (int64_t seen = 60; seen < CONTEXT; seen++) {
        predict(t, 0, seen + 1, false);
        memcpy(t->host_logits, t->logits.data, (size_t)tensor_bytes(t->logits));
        predict(t, seen, 1, true);
        /* Each token's sums have the same order either way. */
        assert_memory_equal(t->host_logits, t->logits.data, (size_t)tensor_bytes(t->logits));
    }
    arena_free(&rig.arena);
}

static void the_cache_gives_the_logits_of_a_whole_pass(void **state) {
    for (const Family *family = FAMILIES; family->type; family++)
        if (!family->sees_images) check_cache(awkward(family->type));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_match_finite_differences),
        cmocka_unit_test(so_do_the_other_families),
        cmocka_unit_test(the_embeddings_scale_is_rounded_to_the_weights_dtype),
        cmocka_unit_test(so_does_a_stable_embedding),
        cmocka_unit_test(bf16_gradients_follow_fp32s),
        cmocka_unit_test(and_so_in_every_family),
        cmocka_unit_test(uneven_micro_batches_match_one_batch),
        cmocka_unit_test(dropout_changes_with_the_step),
        cmocka_unit_test(bf16_weights_learn_from_small_updates),
        cmocka_unit_test(the_cache_gives_the_logits_of_a_whole_pass),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
