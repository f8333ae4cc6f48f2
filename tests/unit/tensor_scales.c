/* Rank-1 scales and a tensor's one, against their definitions. */
#include "tests/support/check.h"
#include "tests/support/rig.h"

enum { MOST = 3 * 4101 };

/* In a matrix that is 67 wide, one row is zero and one column is small. */
static double uneven(int64_t step, int64_t i) {
    return i < 67 ? 0 : wild(step, i) * (i % 67 == 5 ? 1e-2 : 1);
}

/* What x comes back as: the codebook's nearest entry, times the scale. */
static float through_codebook(StateFormat format, float x, float largest) {
    const float *codebook = state_codebook(format), scale = fmaxf(largest, 1e-12f);
    int best = 0;
    for (int c = 1; c < 16; c++)
        if (fabs((double)codebook[c] - x / scale) <= fabs((double)codebook[best] - x / scale))
            best = c;
    return codebook[best] * scale;
}

static void quantise(float *x, StateFormat format, StateScales scales, int64_t rows, int64_t cols) {
    float of_rows[MOST] = {0}, of_cols[MOST] = {0}, of_all = 0;
    for (int64_t i = 0; i < rows * cols; i++) {
        of_rows[i / cols] = fmaxf(of_rows[i / cols], fabsf(x[i]));
        of_cols[i % cols] = fmaxf(of_cols[i % cols], fabsf(x[i]));
        of_all = fmaxf(of_all, fabsf(x[i]));
    }
    for (int64_t i = 0; i < rows * cols; i++)
        x[i] = through_codebook(
            format, x[i],
            scales == SCALES_TENSOR ? of_all : fminf(of_rows[i / cols], of_cols[i % cols]));
}

/* A second optimizer keeps fp32 state, which the test quantises after each step. */
static void check_against_fp32(StateScales scales, int64_t rows, int64_t cols) {
    Setup setup = setup_with(WIDTH_FP32);
    setup.sizes[0] = rows * cols;
    setup.rows[0] = rows;
    Rig fp32, rig;
    rig_start(&fp32, &setup);
    setup.settings.v_width = WIDTH_4BIT;
    setup.settings.m_width = scales == SCALES_TENSOR ? WIDTH_4BIT : WIDTH_FP32;
    setup.settings.coding = CODING_CODEBOOKS;
    setup.settings.scales = scales;
    rig_start(&rig, &setup);
    const AdamTensor *plain = fp32.opt.tensors;
    for (int step = 1; step <= 4; step++) {
        assert_true(rig_step(&fp32, uneven, step, 1e-3) && rig_step(&rig, uneven, step, 1e-3));
        assert_false(rig_step(&rig, one_nan, step, 1e-3));
        assert_true(same_bytes(plain->weight, rig.opt.tensors->weight));
        quantise(plain->v.values.data, STATE_U4, scales, rows, cols);
        if (scales == SCALES_TENSOR) quantise(plain->m.values.data, STATE_S4, scales, rows, cols);
    }
    arena_free(&fp32.arena);
    arena_free(&rig.arena);
}

static void the_weights_move_as_the_formulas_say(void **state) {
    for (StateScales scales = SCALES_RANK_1; scales <= SCALES_TENSOR; scales++) {
        check_against_fp32(scales, 65, 67);
        check_against_fp32(scales, 3, MOST / 3);
    }
}

static void rank_1_leaves_m_and_vectors_in_blocks(void **state) {
    Setup setup = setup_with(WIDTH_4BIT);
    memcpy(setup.sizes, (int64_t[]){3L * 2048, 4096}, 2 * sizeof(int64_t));
    setup.rows[0] = 3;
    setup.settings.coding = CODING_CODEBOOKS;
    setup.settings.scales = SCALES_RANK_1;
    Rig rig;
    rig_start(&rig, &setup);
    const AdamTensor *t = rig.opt.tensors;
    assert_int_equal(t[0].v.scales.cols, 3 + 2048);
    assert_int_equal(t[0].m.scales.cols, 3 * 2048 / 128);
    assert_int_equal(t[1].v.scales.cols, 4096 / 128);
    arena_free(&rig.arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_weights_move_as_the_formulas_say),
        cmocka_unit_test(rank_1_leaves_m_and_vectors_in_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
