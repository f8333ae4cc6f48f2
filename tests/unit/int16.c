/* The matmul in int16 against exact arithmetic, on every kernel set, for data of every kind. The
 * selftest holds the sets to the reference's bits on ordinary data. */
#include "tests/support/check.h"

#include "base/machine.h"
#include "base/random.h"
#include "kernels/cpu/cpu.h"
#include "kernels/math/int16.h"

enum { M = 18, N = 65, K = 2 * INT16_BLOCK + 40 };

static float a[M][K], b[N][K], out[M][N];

static void fill(float *x, int count, RandomKey key, float size) {
    for (int i = 0; i < count; i++) x[i] = size * (float)(2 * random_uniform(key, (uint64_t)i) - 1);
}

/* Each code is off by at most half a scale, and a scale is its block's norm / 32,767, but at least
 * FLT_MIN. The rest is fp32's: the two scales' product may be subnormal, and each sum is rounded.
 */
static double allowed_error(const float *x, const float *y) {
    double allowed = 0;
    for (int first = 0; first < K; first += INT16_BLOCK) {
        double squares[2] = {0}, sizes[2] = {0}, half[2];
        for (int k = first; k < size_min(first + INT16_BLOCK, K); k++) {
            squares[0] += (double)x[k] * x[k], sizes[0] += fabs((double)x[k]);
            squares[1] += (double)y[k] * y[k], sizes[1] += fabs((double)y[k]);
        }
        if (squares[0] == 0 || squares[1] == 0) continue;
        for (int i = 0; i < 2; i++) half[i] = fmax(sqrt(squares[i]) / INT16_MAX, FLT_MIN) / 2;
        allowed += half[0] * sizes[1] + half[1] * sizes[0] + INT16_BLOCK * half[0] * half[1];
        allowed += 0x1p-150 * 0x1p31 + 8 * 0x1p-24 * sqrt(squares[0] * squares[1]);
    }
    return allowed;
}

static void expect_products(const char *set) {
    for (int m = 0; m < M; m++) {
        for (int n = 0; n < N; n++) {
            double exact = 0;
            for (int k = 0; k < K; k++) exact += (double)a[m][k] * b[n][k];
            bool is_right = isfinite(exact) ? fabs(out[m][n] - exact) <= allowed_error(a[m], b[n])
                                            : !isfinite(out[m][n]);
            expect(is_right, "%s: out[%d][%d] is %g, not %g", set, m, n, out[m][n], exact);
        }
    }
}

/* Each operand is packed by other code if it is stored transposed. */
static void check_every_set(void) {
    static float a_t[K][M], b_t[K][N];
    for (int k = 0; k < K; k++) {
        for (int m = 0; m < M; m++) a_t[k][m] = a[m][k];
        for (int n = 0; n < N; n++) b_t[k][n] = b[n][k];
    }
    Tensor result = tensor_make(out, DTYPE_F32, M, N);
    const Matmul ops[] = {
        {result, tensor_make(a, DTYPE_F32, M, K), tensor_make(b, DTYPE_F32, N, K), false, true},
        {result, tensor_make(a_t, DTYPE_F32, K, M), tensor_make(b_t, DTYPE_F32, K, N), true,
         false}};
    for (int set = 0; cpu_kernel_set(set); set++) {
        Arena arena = {0};
        Device *device = cpu_open(cpu_kernel_set(set)->name, 1, &arena, &test_error);
        expect_ok(device);
        expect_ok(device->workspace = machine_pages(INT16_SCRATCH_BYTES, &arena, &test_error));
        cpu_use_int16(device, true);
        for (int64_t i = 0; i < COUNT(ops); i++) {
            memset(out, 0x7f, sizeof out);
            device->compute.run->matmul(&device->compute, &ops[i]);
            expect_products(cpu_kernel_set(set)->name);
        }
        arena_free(&arena);
    }
}

/* Squares of these overflow or vanish in fp32, though the products do not. */
static void tiny_and_huge_values_keep_their_precision(void **state) {
    static const float sizes[][2] = {{1, 1},          {1e-30f, 1e30f}, {3e38f, 1e-30f},
                                     {1e-30f, 3e38f}, {1e-25f, 1e-3f}, {1e17f, 1e19f},
                                     {1e-42f, 1e30f}, {1e-30f, 1e-30f}};
    for (int64_t i = 0; i < COUNT(sizes); i++) {
        fill(&a[0][0], M * K, 1, sizes[i][0]);
        fill(&b[0][0], N * K, 2, sizes[i][1]);
        check_every_set();
    }
}

/* Parallel lines reach the Cauchy-Schwarz bound, and a lone element takes the largest code. */
static void no_dot_product_overflows(void **state) {
    fill(&a[0][0], M * K, 3, 1);
    for (int k = 0; k < K; k++) {
        a[0][k] = 0.3f, a[1][k] = -0.3f, a[2][k] = k % INT16_BLOCK == 7 ? -0.7f : 0;
        a[3][k] = k % 16 == 0 && k % INT16_BLOCK < 32 ? -5 : 0; /* two terms of one word */
        a[4][k] *= k % 50 == 0 ? 1e4f : 1;
    }
    for (int n = 0; n < N; n++) memcpy(b[n], a[n % M], sizeof b[n]);
    check_every_set();
}

/* The allowed error of a line of zeros is zero. */
static void zeros_stay_zero_and_a_nan_spoils_only_its_line(void **state) {
    fill(&a[0][0], M * K, 4, 1);
    fill(&b[0][0], N * K, 5, 1);
    memset(a[2], 0, sizeof a[2]), memset(b[N - 1], 0, sizeof b[0]);
    a[5][200] = NAN, a[M - 1][K - 1] = INFINITY, b[9][0] = -INFINITY, b[40][130] = NAN;
    check_every_set();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiny_and_huge_values_keep_their_precision),
        cmocka_unit_test(no_dot_product_overflows),
        cmocka_unit_test(zeros_stay_zero_and_a_nan_spoils_only_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
