/* Given equal gradients, a rank's shards have the bits that one process has there.
 * The program starts itself under mpirun, and each rank then compares itself with a lone twin. */
#include "tests/support/check.h"
#include "tests/support/cli.h"
#include "tests/support/rig.h"

#include <stdlib.h>

#include "kernels/comm/ranks.h"

/* Draws the size of the groups too, so every strategy is met. */
static Setup among_ranks(Setup setup, RandomKey key) {
    int count = ranks()->count, rank = ranks()->rank,
        size = 1 + (int)(key / WIDTH_COUNT % (uint64_t)count);
    while (count % size != 0) size++;
    setup.mesh = mesh_plan(count, rank, size, rank / size, rank % size);
    setup.sharding.reduces_once = random_bits(key, 10) & 1;
    return setup;
}

static void expect_each_element_to_have_one_speaker(const Rig *rig) {
    for (int64_t i = 0; i < rig->params.count; i++) {
        const Param *p = rig->params.all[i];
        double elements = p->is_replica ? 0 : (double)p->master.cols;
        expect_ok(ranks_sum(&elements, 1, &test_error));
        assert_int_equal(elements, p->count);
    }
}

static double first_is_nan(int64_t step, int64_t i) {
    return i == 0 ? NAN : 1;
}

/* The tensors are ones that PyTorch cuts badly: 1601 rows, a 6 x 1024 matrix whose halves are too
 * small to quantise, and a layer from 512 to 33 with its bias. The norm is near 13, so it clips. */
static void every_format_has_the_bits_of_one_process(void **state) {
    for (RandomKey key = 0; key < 32; key++) {
        Setup setup = drawn_setup(key);
        memcpy(setup.sizes, (int64_t[]){1601L * 7, 6L * 1024, 33L * 512, 4096, 33},
               5 * sizeof(int64_t));
        memcpy(setup.rows, (int64_t[]){1601, 6, 33, 64, 1}, 5 * sizeof(int64_t));
        setup.settings.max_norm = 1;
        setup.settings.rule = key % 5 == 0 && !setup.settings.like_torchao ? RULE_MUON : RULE_ADAM;
        setup.settings.muon_momentum = 0.95;
        setup.in_backward = key % 3 == 0;
        Setup cut = among_ranks(setup, key);
        cut.sharding.reduces_once &= !setup.in_backward;
        cut.sharding.replicate = (Strings){(const char *[]){"d"}, random_bits(key, 11) & 1};
        Rig whole, part;
        rig_start(&whole, &setup);
        rig_start(&part, &cut);
        expect_each_element_to_have_one_speaker(&part);
        for (int step = 1; step <= 3; step++) {
            assert_true(rig_step(&whole, wild, step, 1e-3) && rig_step(&part, wild, step, 1e-3));
            /* Both add the same few dozen partial sums, in double, and only the order differs. */
            expect_near(part.outcome.grad_norm / whole.outcome.grad_norm, 1, 64 * 0x1p-53);
            assert_true(whole.outcome.grad_norm > 1);
            /* One rank has the NaN, and none may move. */
            assert_false(rig_step(&part, first_is_nan, step, 1e-3));
            expect(same_state(&whole, &part), "draw %d differs at step %d", (int)key, step);
        }
        arena_free(&whole.arena);
        arena_free(&part.arena);
    }
}

/* Shards that end inside rows, and some that are empty. */
static void wide_scales_are_those_of_the_whole_tensor(void **state) {
    for (RandomKey key = 0; key < 4; key++) {
        Setup setup = setup_with(key / 2 ? WIDTH_8BIT : WIDTH_4BIT);
        memcpy(setup.sizes, (int64_t[]){1601L * 7, 587L * 7}, 2 * sizeof(int64_t));
        setup.rows[0] = setup.rows[1] = 7;
        setup.settings.coding = CODING_CODEBOOKS;
        setup.settings.scales = key % 2 ? SCALES_RANK_1 : SCALES_TENSOR;
        setup.settings.amsgrad = key / 2;
        setup.settings.block_size = MAX_BLOCK_SIZE;
        Setup cut = setup;
        cut.mesh = mesh_plan(ranks()->count, ranks()->rank, ranks()->count, 0, ranks()->rank);
        Rig whole, part;
        rig_start(&whole, &setup);
        rig_start(&part, &cut);
        for (int step = 1; step <= 3; step++) {
            assert_true(rig_step(&whole, wild, step, 1e-3) && rig_step(&part, wild, step, 1e-3));
            assert_false(rig_step(&part, one_nan, step, 1e-3));
            assert_true(same_state(&whole, &part));
        }
        arena_free(&whole.arena);
        arena_free(&part.arena);
    }
}

/* unit/optimizer.c shows that the lone run's mean ends within 0.005 of 1.1. */
static void stochastic_rounding_ignores_the_ranks(void **state) {
    Setup setup = setup_with(WIDTH_FP32);
    setup.precision = (Precision){DTYPE_BF16, DTYPE_BF16, DTYPE_BF16};
    setup.init.mean = 1;
    for (RandomKey key = 0; key <= WIDTH_COUNT; key += WIDTH_COUNT) { /* replicas, then shards */
        Setup cut = among_ranks(setup, key);
        Rig whole, part;
        rig_start(&whole, &setup);
        rig_start(&part, &cut);
        for (int step = 1; step <= 1000; step++)
            assert_true(rig_step(&whole, minus_one, step, 1e-4) &&
                        rig_step(&part, minus_one, step, 1e-4));
        assert_true(same_state(&whole, &part));
        arena_free(&whole.arena);
        arena_free(&part.arena);
    }
}

static int be_a_rank(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_format_has_the_bits_of_one_process),
                                       cmocka_unit_test(wide_scales_are_those_of_the_whole_tensor),
                                       cmocka_unit_test(stochastic_rounding_ignores_the_ranks)};
    if (!ranks_start(&test_error)) return EXIT_FAILURE;
    if (ranks()->count > 2) cmocka_set_skip_filter("stochastic*");
    return ranks_finish(cmocka_run_group_tests(tests, NULL, NULL));
}

static void two_to_four_ranks_pass(void **state) {
    needs_ranks();
    Path self;
    assert_non_null(realpath("/proc/self/exe", self.text));
    for (int count = 2; count <= 4; count++)
        expect_phrases(
            succeeds("RANKS=%d CMOCKA_TEST_ABORT=1 'PROGRAM=%s' rank", count, self.text).out,
            "OK ] every_format");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cli_test(two_to_four_ranks_pass)};
    return argc > 1 ? be_a_rank() : cmocka_run_group_tests(tests, NULL, NULL);
}
