/* The optimizer on gradients that the tests make up. */
#include "tests/support/check.h"
#include "tests/support/rig.h"

#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"

static const Precision BF16 = {DTYPE_BF16, DTYPE_BF16, DTYPE_BF16};

static double weight(const Rig *rig, int tensor, int64_t i) {
    return element(rig->params.all[tensor]->master, 0, i);
}

static void every_kernel_set_gives_the_references_bits(void **state) {
    for (RandomKey key = 0; key < 96; key++) {
        Setup setup = drawn_setup(key);
        Rig wanted, got;
        setup.kernels = "reference";
        rig_start(&wanted, &setup);
        for (int step = 1; step <= 3; step++) rig_step(&wanted, wild, step, 1e-3);
        for (int set = 0; cpu_kernel_set(set) != &REFERENCE_KERNELS; set++) {
            setup.kernels = cpu_kernel_set(set)->name;
            setup.threads = 1 + (int)key % 3;
            rig_start(&got, &setup);
            for (int step = 1; step <= 3; step++) rig_step(&got, wild, step, 1e-3);
            expect(got.opt.updates == 3 && same_state(&wanted, &got), "%s differs in draw %d",
                   setup.kernels, (int)key);
            arena_free(&got.arena);
            if (is_sampled()) break;
        }
        arena_free(&wanted.arena);
    }
}

static double one_huge(int64_t step, int64_t i) {
    return i == 77 ? 1e30 : 1; /* finite, but its square is not */
}

static void a_bad_gradient_changes_nothing(void **state) {
    for (RandomKey key = 0; key < 16; key++) {
        Setup setup = drawn_setup(key);
        setup.kernels = key < 12 ? NULL : "reference";
        setup.settings.rule = key % 3 == 0 ? RULE_MUON : RULE_ADAM;
        setup.settings.muon_momentum = 0.95;
        Rig clean, troubled;
        rig_start(&clean, &setup);
        rig_start(&troubled, &setup);
        for (int step = 1; step <= 2; step++) {
            assert_true(rig_step(&clean, wild, step, 1e-3) &&
                        rig_step(&troubled, wild, step, 1e-3));
            assert_false(rig_step(&troubled, step == 1 ? one_nan : one_huge, step, 1e-3));
            assert_true(same_state(&clean, &troubled));
        }
        arena_free(&clean.arena);
        arena_free(&troubled.arena);
    }
}

static double small_then_zero(int64_t step, int64_t i) {
    return i != 1 ? 1 : step <= 20 ? 3e-4 : 0;
}

/* In fp32 the last step moves the weight by 0.91 * lr. torchao's v has rounded to zero by then. */
static void a_small_second_moment_never_vanishes(void **state) {
    for (int variant = 0; variant < 8; variant++) {
        Setup setup = setup_with(variant / 4 ? WIDTH_FP8 : WIDTH_8BIT);
        setup.settings.like_torchao = variant % 4 == 1;
        setup.settings.coding = variant % 4 >= 2 ? CODING_CODEBOOKS : CODING_DITHERED;
        setup.settings.v_may_vanish = variant % 4 == 3;
        Rig rig;
        rig_start(&rig, &setup);
        for (int step = 1; step <= 20; step++) rig_step(&rig, small_then_zero, step, 1e-3);
        double before = weight(&rig, 0, 1);
        rig_step(&rig, small_then_zero, 21, 1e-3);
        double moved = fabs(weight(&rig, 0, 1) - before) / 1e-3;
        expect(variant % 2 ? moved > 10000 : moved <= 1, "moved %g * lr", moved);
        arena_free(&rig.arena);
    }
}

/* How far the odd elements move over steps `from` to `to`, on average, in learning rates. */
static double odd_ones_move(Setup setup, GradientAt *gradient_at, int from, int to) {
    Rig rig;
    rig_start(&rig, &setup);
    for (int step = 1; step <= to; step++)
        rig_step(&rig, gradient_at, step, step < from ? 0 : 1e-3);
    double moved = 0;
    for (int i = 1; i < 4096; i += 2) moved -= weight(&rig, 0, i) / 1e-3 / 2048;
    arena_free(&rig.arena);
    return moved;
}

static double odd_ones_small(int64_t step, int64_t i) {
    return i % 2 ? 1e-3 : 1;
}

static double odd_ones_once(int64_t step, int64_t i) {
    return i % 2 ? step == 1 : 1;
}

static double odd_ones_shrink(int64_t step, int64_t i) {
    return i % 2 && step > 100 ? 0.1 : 1;
}

/* Each case is compared with fp32 state. A 4-bit v may be either end of a step of 4, which is a
 * factor of 2 in the update, so that factor is allowed. The codebooks must fail. */
static void dithered_state_follows_fp32_where_codebooks_get_stuck(void **state) {
    static const struct {
        GradientAt *gradient_at;
        int from, to;
        double beta2;
        StateWidth worst_codebook;
    } cases[] = {
        {odd_ones_small, 50, 59, 0.999, WIDTH_4BIT},    /* v is not held up by its neighbours' */
        {odd_ones_once, 1, 300, 0.999, WIDTH_4BIT},     /* m dies away */
        {odd_ones_shrink, 800, 809, 0.99, WIDTH_8BIT}}; /* and v follows a slow decay */
    for (int i = 0; i < COUNT(cases); i++) {
        double exact = 0;
        for (int variant = 0; variant < 4; variant++) {
            Setup setup = setup_with((StateWidth[]){WIDTH_FP32, WIDTH_8BIT, WIDTH_4BIT,
                                                    cases[i].worst_codebook}[variant]);
            setup.settings.beta2 = cases[i].beta2;
            setup.settings.coding = variant == 3 ? CODING_CODEBOOKS : CODING_DITHERED;
            double moved = odd_ones_move(setup, cases[i].gradient_at, cases[i].from, cases[i].to);
            if (variant == 0) exact = moved;
            double off = fmax(moved / exact, exact / moved);

            expect((off <= 2) == (variant < 3), "case %d moved %g in variant %d, and %g in fp32", i,
                   moved, variant, exact);
        }
    }
}

/* Where beta1^2 > beta2, v dies away first, and Adam itself moves an idle weight far. A v that
 * stays at its least code must never make the weight move further. */
static void an_idle_weight_goes_no_further_than_in_fp32(void **state) {
    static const double betas[][2] = {{0.99, 0.95}, {0.95, 0.9}, {0.9, 0.5}, {0.9, 0}};
    for (int i = 0; i < COUNT(betas); i++) {
        double exact = 0;
        for (StateWidth width = WIDTH_FP32; width < WIDTH_COUNT; width++) {
            Setup setup = setup_with(width);
            setup.settings.beta1 = betas[i][0], setup.settings.beta2 = betas[i][1];
            double moved = odd_ones_move(setup, odd_ones_once, 1, 1000);
            if (width == WIDTH_FP32) exact = moved;
            expect(fabs(moved) <= 2 * exact, "with betas %g and %g it moved %g, and %g in fp32",
                   betas[i][0], betas[i][1], moved, exact);
        }
    }
}

static void plain_state_does_not_stall_beside_bf16_weights(void **state) {
    for (int like_torchao = 0; like_torchao < 2; like_torchao++) {
        Setup setup = setup_with(WIDTH_8BIT);
        setup.sizes[0] = 16;
        setup.precision = BF16;
        setup.settings.like_torchao = like_torchao;
        Rig rig;
        rig_start(&rig, &setup);
        for (int step = 1; step <= 1500; step++) rig_step(&rig, minus_one, step, 0);
        /* Each step rounds once, and the error then fades over 1 / (1 - beta2) steps. */
        double wanted = like_torchao ? 0.25 : 1 - pow(0.999, 1500);
        assert_true(fabs(element(rig.opt.tensors[0].v.values, 0, 0) - wanted) <= 1000 * 0x1p-24);
        arena_free(&rig.arena);
    }
}

static double loud_then_quiet(int64_t step, int64_t i) {
    return step == 1 ? -1 : -0.01;
}

/* With beta1 = 0 a step is lr * g * sqrt(1 - beta2^t) / sqrt(z), and z stays at its first value. */
static void amsgrad_remembers_in_every_format(void **state) {
    for (StateWidth width = 0; width < WIDTH_COUNT; width++) {
        Setup setup = setup_with(width);
        setup.settings.amsgrad = true;
        setup.settings.beta1 = 0;
        setup.settings.beta2 = 0.5;
        Rig rig;
        rig_start(&rig, &setup);
        for (int step = 1; step < 30; step++) rig_step(&rig, loud_then_quiet, step, 0);
        rig_step(&rig, loud_then_quiet, 30, 1);
        /* A block of equal values loses only its scale's roundings, two in each step. */
        assert_true(fabs(weight(&rig, 0, 5) / (0.01 / sqrt(0.5)) - 1) <= 64 * 0x1p-24);
        arena_free(&rig.arena);
    }
}

static void the_format_follows_the_whole_tensor_and_not_the_dtype(void **state) {
    for (int variant = 0; variant < 4; variant++) {
        bool like_torchao = variant % 2, in_bf16 = variant / 2;
        Setup setup = setup_with(WIDTH_4BIT);
        memcpy(setup.sizes, (int64_t[]){4096, 4095, 4097, 8192}, 4 * sizeof(int64_t));
        setup.precision = in_bf16 ? BF16 : (Precision){0};
        setup.settings.like_torchao = like_torchao;
        setup.settings.groups.fp32_state = (Strings){(const char *[]){"d"}, 1};
        Rig rig;
        rig_start(&rig, &setup);
        const AdamTensor *t = rig.opt.tensors;
        StateFormat plain = like_torchao && in_bf16 ? STATE_BF16 : STATE_F32;
        StateFormat coded = like_torchao ? STATE_S4 : STATE_R4;
        assert_true(t[0].m.format == coded &&
                    t[0].v.format == (like_torchao ? STATE_U4 : STATE_L4));
        assert_int_equal(tensor_bytes(t[0].m.values) + tensor_bytes(t[0].m.scales),
                         4096 / 2 + 32 * 4);
        assert_int_equal(t[1].m.format, plain);
        assert_int_equal(t[2].m.format, like_torchao ? plain : coded);
        assert_int_equal(t[2].m.scales.cols, like_torchao ? 0 : 33);
        assert_int_equal(t[3].v.format, STATE_F32);
        arena_free(&rig.arena);
    }
}

/* A constant gradient moves each weight by lr, here 1e-4: a 78th of bf16's spacing at 1. */
static void small_updates_reach_bf16_weights(void **state) {
    for (Rounding rounding = ROUND_STOCHASTIC; rounding <= ROUND_KAHAN; rounding++) {
        Setup setup = setup_with(WIDTH_FP32);
        setup.precision = BF16;
        setup.init.mean = 1;
        setup.settings.rounding = rounding;
        Rig rig;
        rig_start(&rig, &setup);
        for (int step = 1; step <= 1000; step++) rig_step(&rig, minus_one, step, 1e-4);
        double mean = 0, variance = 0;
        for (int i = 0; i < 4096; i++) mean += weight(&rig, 0, i) / 4096;
        for (int i = 0; i < 4096; i++) variance += pow(weight(&rig, 0, i) - mean, 2) / 4096;
        expect(fabs(mean - (rounding == ROUND_NEAREST ? 1 : 1.1)) <= 0.005, "the mean is %g", mean);
        /* Independent draws make a binomial spread, which 4096 weights estimate to 2.2%. */
        double p = 1e-4 / 0x1p-7,
               binomial = rounding == ROUND_STOCHASTIC ? 1000 * p * (1 - p) * 0x1p-14 : 0;
        expect(fabs(variance - binomial) <= 0.1 * binomial, "the variance is %g", variance);
        arena_free(&rig.arena);
    }
}

/* What sharding relies on: a shard is initialised and rounded as it is in the whole tensor. */
static void slices_draw_the_whole_tensors_random_numbers(void **state) {
    for (int set = 0; cpu_kernel_set(set); set++) {
        Setup setup = setup_with(WIDTH_8BIT);
        setup.precision = BF16;
        setup.init.std = 1;
        setup.kernels = cpu_kernel_set(set)->name;
        Rig whole, half;
        rig_start(&half, &setup);
        setup.sizes[0] = 8192;
        rig_start(&whole, &setup);
        Stream *s = half.params.stream;
        Tensor slice = half.params.all[0]->master;
        s->run->fill_normal(s, slice, 0, 1, random_fold_name(random_key(0, RANDOM_WEIGHTS), "a"),
                            4096);
        half.opt.tensors[0].first = 4096;
        rig_step(&whole, minus_one, 1, 1e-3);
        rig_step(&half, minus_one, 1, 1e-3);
        assert_true(same_bytes(slice, tensor_cols(whole.params.all[0]->master, 4096, 4096)));
        arena_free(&whole.arena);
        arena_free(&half.arena);
    }
}

static double once(int64_t step, int64_t i) {
    return step == 1;
}

static void idle_moments_reach_zero(void **state) {
    Setup setup = setup_with(WIDTH_FP32);
    setup.sizes[0] = 1;
    setup.settings.beta2 = 0.9;
    Rig rig;
    rig_start(&rig, &setup);
    for (int step = 1; step <= 1000; step++) rig_step(&rig, once, step, 0); /* 0.9^1000 is 2e-46 */
    const AdamTensor *t = rig.opt.tensors;
    assert_true(element(t->m.values, 0, 0) == 0 && element(t->v.values, 0, 0) == 0);
    arena_free(&rig.arena);
}

/* Adam's first step is lr, whatever the gradient's size, so each rule can be read off a weight. */
static void groups_have_their_own_learning_rate_and_decay(void **state) {
    for (StateWidth width = 0; width < WIDTH_COUNT; width++) {
        Setup setup = setup_with(width);
        memcpy(setup.sizes, (int64_t[]){4096, 4096, 4096, 4096}, 4 * sizeof(int64_t));
        setup.init.mean = 1;
        setup.settings.weight_decay = 0.25;
        setup.settings.groups = (GroupRules){.freeze = {(const char *[]){"d"}, 1},
                                             .no_decay = {(const char *[]){"c"}, 1},
                                             .lr_scale = {(const char *[]){"[ab]=0.1", "a=2"}, 2}};
        Rig rig;
        rig_start(&rig, &setup);
        rig_step(&rig, minus_one, 1, 0.125);
        const double wanted[] = {1 + 0.25 * 0.75, 1 + 0.0125 * 0.75, 1 + 0.125, 1};
        /* 1 - beta2 is known to a part in 10^5, once in v and once in its correction. */
        for (int t = 0; t < 4; t++)
            assert_true(fabs(weight(&rig, t, 9) - wanted[t]) <= 0.25 * 1e-5);
        assert_int_equal(rig.memory.bytes[PLACE_DEVICE][USE_GRADIENTS], 3 * 4096 * 4);
        arena_free(&rig.arena);
    }
}

/* The gradient's norm is 64. */
static void clipping_scales_the_gradient_before_the_moments(void **state) {
    for (int limit = 0; limit <= 128; limit += 32) {
        Setup setup = setup_with(WIDTH_FP32);
        setup.settings.max_norm = limit;
        Rig rig;
        rig_start(&rig, &setup);
        rig_step(&rig, minus_one, 1, 0);
        double wanted = limit == 32 ? -0.05 : -0.1;
        assert_true(fabs(element(rig.opt.tensors[0].m.values, 0, 0) / wanted - 1) <= 4 * 0x1p-24);
        arena_free(&rig.arena);
    }
}

/* Rows and columns that differ by up to a hundredfold, and signs at random. */
static double of_rank_one(int64_t step, int64_t i) {
    int64_t row = i / 64, column = i % 64;
    double size = pow(0.93, (double)row) * pow(0.93, (double)column);
    return random_bits((RandomKey)step, (uint64_t)i) & 1 ? size : -size;
}

/* With such a gradient, the row and column statistics give v exactly. And |m| never exceeds
 * sqrt(v), which approx_sqrt is never below, so m is never clamped. */
static void a_factored_moment_is_adams_if_that_has_rank_one(void **state) {
    Setup setup = setup_with(WIDTH_FP32);
    Rig plain, factored;
    setup.rows[0] = 64;
    rig_start(&plain, &setup);
    setup.settings.factors_v = true;
    rig_start(&factored, &setup);
    assert_int_equal(tensor_count(factored.opt.tensors[0].v.values), 64 + 64 + 1);
    for (int step = 1; step <= 10; step++)
        assert_true(rig_step(&plain, of_rank_one, step, 1e-3) &&
                    rig_step(&factored, of_rank_one, step, 1e-3));
    /* The least g^2 is 1e-8, and a term gains up to 1.5 * 2^-46. Roundings add less than that. */
    for (int64_t i = 0; i < 4096; i++)
        assert_true(fabs(weight(&factored, 0, i) - weight(&plain, 0, i)) <= 10 * 1e-3 * 2.2e-6);
    arena_free(&plain.arena);
    arena_free(&factored.arena);
}

static double two_far_apart(int64_t step, int64_t i) {
    return i == 0 ? 1 : i == 65 ? 1e-3 : 0;
}

/* Here the row and column statistics put the second element's v a million times too low. */
static void a_factored_moment_never_throws_a_weight(void **state) {
    for (StateWidth width = 0; width < WIDTH_COUNT; width++) {
        Setup setup = setup_with(width);
        Rig rig;
        setup.rows[0] = 64;
        setup.settings.factors_v = true;
        rig_start(&rig, &setup);
        for (int step = 1; step <= 5; step++) rig_step(&rig, two_far_apart, step, 1e-3);
        assert_in_range((int)(-weight(&rig, 0, 65) / 5e-3 * 100), 90, 107); /* see approx_sqrt */
        arena_free(&rig.arena);
    }
}

/* Only the first tensor is long enough to have one_nan's NaN. */
static void an_update_in_backward_skips_only_the_bad_unit(void **state) {
    Setup setup = setup_with(WIDTH_4BIT);
    Rig rig;
    setup.sizes[1] = 64;
    setup.in_backward = true;
    rig_start(&rig, &setup);
    assert_true(rig_step(&rig, one_nan, 1, 1e-3));
    assert_true(rig.outcome.skipped_units == 1 && isnan(rig.outcome.grad_norm));
    assert_true(weight(&rig, 0, 0) == 0 && weight(&rig, 1, 0) < -0.99e-3);
    assert_true(rig_step(&rig, minus_one, 2, 1e-3) && rig.outcome.skipped_units == 0);
    assert_true(weight(&rig, 0, 77) > 0 && rig.outcome.grad_norm == sqrt(4096 + 64));
    arena_free(&rig.arena);
}

/* The units' norms are 64 and 8. */
static void an_update_in_backward_clips_each_unit_by_itself(void **state) {
    Setup setup = setup_with(WIDTH_FP32);
    Rig rig;
    setup.sizes[1] = 64;
    setup.in_backward = true;
    setup.settings.max_norm = 16;
    rig_start(&rig, &setup);
    rig_step(&rig, minus_one, 1, 0);
    assert_true(fabs(element(rig.opt.tensors[0].m.values, 0, 0) / -0.025 - 1) <= 4 * 0x1p-24);
    assert_true(element(rig.opt.tensors[1].m.values, 0, 0) == -0.1f);
    arena_free(&rig.arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_set_gives_the_references_bits),
        cmocka_unit_test(a_bad_gradient_changes_nothing),
        cmocka_unit_test(a_small_second_moment_never_vanishes),
        cmocka_unit_test(dithered_state_follows_fp32_where_codebooks_get_stuck),
        cmocka_unit_test(an_idle_weight_goes_no_further_than_in_fp32),
        cmocka_unit_test(plain_state_does_not_stall_beside_bf16_weights),
        cmocka_unit_test(amsgrad_remembers_in_every_format),
        cmocka_unit_test(the_format_follows_the_whole_tensor_and_not_the_dtype),
        cmocka_unit_test(small_updates_reach_bf16_weights),
        cmocka_unit_test(slices_draw_the_whole_tensors_random_numbers),
        cmocka_unit_test(idle_moments_reach_zero),
        cmocka_unit_test(groups_have_their_own_learning_rate_and_decay),
        cmocka_unit_test(clipping_scales_the_gradient_before_the_moments),
        cmocka_unit_test(a_factored_moment_is_adams_if_that_has_rank_one),
        cmocka_unit_test(a_factored_moment_never_throws_a_weight),
        cmocka_unit_test(an_update_in_backward_skips_only_the_bad_unit),
        cmocka_unit_test(an_update_in_backward_clips_each_unit_by_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
