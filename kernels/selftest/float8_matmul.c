/* Products of float8 matrices. */
#include "kernels/selftest/checks.h"
#include "kernels/selftest/float8_pairs.h"

static uint8_t *code_at(const MatrixPair *m, int64_t line, int64_t k) {
    return tensor_at(m->codes.on[0], line, k);
}

/* Whole numbers up to 4, whose sums even a tensor core's 13 bits hold exactly, and scales that
 * bring them within 1. */
static MatrixPair random_operand(Bench *b, Float8Format format, Scaling scaling, int64_t lines,
                                 int64_t depth) {
    MatrixPair m = matrix_twin(b, format, scaling, lines, depth);
    b->key = random_fold(b->key, 0);
    for (int64_t line = 0, at = 0; line < float8_padded(lines); line++) {
        for (int64_t k = 0; k < float8_padded(depth); k++) {
            float value = (float)(random_bits(b->key, (uint64_t)at++) % 9) - 4;
            *code_at(&m, line, k) = line < lines && k < depth ? float8_nearest(format, value) : 0;
        }
        double inverse = line < lines ? (1 + random_uniform(b->key, (uint64_t)at++)) / 8 : 0;
        if (line < m.inverse_scales.on[0].cols)
            set_element(m.inverse_scales.on[0], 0, line, inverse);
    }
    return m;
}

static void start_product(Bench *b, int64_t M, int64_t N, int64_t K, int form) {
    KernelLimits limits = {.float8_width = float8_padded(N),
                           .float8_outputs = float8_padded(M) * float8_padded(N)};
    bench_case(b, limits, "%ld x %ld x %ld, form %d", (long)M, (long)N, (long)K, form);
}

enum { PRODUCT_FORMS = 24 };

/* A form says which operands have the scales of lines, whether there is a bias, and whether
 * nothing, another matrix or `out` is added. A GPU may add each in a pass of its own, and round
 * before it. */
static void try_product(Bench *b, int64_t M, int64_t N, int64_t K, int form) {
    start_product(b, M, N, K, form);
    Float8Format formats[2] = {E4M3, E4M3};
    formats[form % 3 == 2] = (Float8Format)b->variant;
    MatrixPair x = random_operand(b, formats[0], form & 1 ? LINE_SCALES : ONE_SCALE, M, K);
    MatrixPair w = random_operand(b, formats[1], form & 2 ? LINE_SCALES : ONE_SCALE, N, K);
    TensorPair bias = form & 4 ? pair_random(b, b->dtype, 1, N, 1) : (TensorPair){0};
    TensorPair addend = form / 8 > 0 ? pair_random(b, b->dtype, M, N, 1) : (TensorPair){0};
    TensorPair out = form / 8 == 2 ? addend : pair_blank(b, b->dtype, M, N);
    EACH_SIDE(b)
        s->run->float8_matmul(s, &(Float8Matmul){out.on[i], matrix_on(&x, i), matrix_on(&w, i),
                                                 bias.on[i], addend.on[i], form % 3 == 0});
    Tensor result = pair_result(b, "out", out);
    int passes = b->on_gpu ? (bias.block != NULL) + (addend.block != NULL) : 0;
    for (int64_t at = 0; at < M * N; at++) {
        double before = (fabs(element(out.on[0], at / N, at % N)) + 2) * DTYPES[b->dtype].roundoff;
        expect_element(b, "out", out, result, at / N, at % N, sum_error(K, 1) + passes * before);
    }
}

/* Every code in a line of its own, times 1. Each scale rounds once, and so does their product. */
static void try_product_of_every_code(Bench *b, bool in_second) {
    int64_t M = in_second ? 1 : 256, N = in_second ? 256 : 1;
    start_product(b, M, N, 1, 0);
    MatrixPair all = random_operand(b, (Float8Format)b->variant, ONE_SCALE, 256, 1);
    MatrixPair one = random_operand(b, E4M3, ONE_SCALE, 1, 1);
    for (int code = 0; code < 256; code++) *code_at(&all, code, 0) = (uint8_t)code;
    *code_at(&one, 0, 0) = (uint8_t)float8_nearest(E4M3, 1);
    TensorPair out = pair_blank(b, b->dtype, M, N);
    EACH_SIDE(b)
        s->run->float8_matmul(s, &(Float8Matmul){out.on[i], matrix_on(in_second ? &one : &all, i),
                                                 matrix_on(in_second ? &all : &one, i)});
    Tensor result = pair_result(b, "out", out);
    for (int64_t code = 0; code < 256; code++) {
        int64_t m = code / N, n = code % N;
        double wanted = element(out.on[0], m, n);
        if (isfinite(wanted))
            expect_element(b, "out", out, result, m, n, 3 * ROUNDOFF * fabs(wanted));
        else if (isfinite(element(result, m, n)))
            bench_fail(b, "code %#lx gave a finite product", (long)code);
    }
}

void check_float8_matmul(Bench *b) {
    static const int64_t small[][3] = {
        {1, 1, 1}, {7, 17, 5}, {16, 32, 48}, {50, 16, 33}, {3, 80, 16}};
    static const int64_t large[][3] = {{9, 35, 801}, {4, 300, 40}, {1130, 19, 3}};
    for (int form = 0; form < PRODUCT_FORMS; form++) {
        const int64_t *size = small[(form + b->layout) % COUNT(small)];
        try_product(b, size[0], size[1], size[2], form);
        try_product(b, 32, 16, 16, form); /* needs no padding */
    }
    for (int k = 0; k < COUNT(large); k++) /* these cross the CPU's cache blocks */
        try_product(b, large[k][0], large[k][1], large[k][2], 7 + 8 * k);
    try_product_of_every_code(b, false);
    try_product_of_every_code(b, true);
}

static Float8Matrix one_line(const MatrixPair *twin, int64_t line) {
    Float8Matrix m = matrix_on(twin, 0);
    m.codes = tensor_rows(m.codes, line, 1);
    m.inverse_scales += m.scales_lines ? line : 0;
    return m;
}

typedef struct {
    const char *name;
    Float8Format formats[2];
    Scaling scalings[2];
    bool is_forward; /* it has a bias beside the addend, and fast sums */
} SampledForm;

/* The reference makes only a sample, as for the other products of this size. The sums stay exact:
 * a term's deviation is under 7, so 4,096 terms keep within 2^12 to nine deviations. */
static void try_sampled_product(Bench *b, int64_t M, int64_t N, int64_t K, SampledForm form) {
    enum { SAMPLES = 512, STEP = 1000003 };
    bench_case(b, (KernelLimits){M, N}, "%ld x %ld x %ld, %s", (long)M, (long)N, (long)K,
               form.name);
    MatrixPair x = random_operand(b, form.formats[0], form.scalings[0], M, K);
    MatrixPair w = random_operand(b, form.formats[1], form.scalings[1], N, K);
    TensorPair out = pair_random(b, b->dtype, M, N, 1);
    TensorPair bias = form.is_forward ? pair_random(b, b->dtype, 1, N, 1) : (TensorPair){0};
    EACH_SIDE(b) {
        Float8Matmul op = {out.on[i],  matrix_on(&x, i), matrix_on(&w, i),
                           bias.on[i], out.on[i],        form.is_forward};
        if (i > 0) s->run->float8_matmul(s, &op);
    }
    Tensor result = pair_result(b, "out", out);
    for (int64_t k = 0; k < SAMPLES; k++) {
        int64_t at = M * N - 1 - k * STEP % (M * N), m = at / N, n = at % N;
        Tensor one = tensor_block(out.on[0], m, 1, n, 1);
        Float8Matmul op = {one, one_line(&x, m), one_line(&w, n), .addend = one};
        if (form.is_forward) op.bias = tensor_cols(bias.on[0], n, 1);
        reference_float8_matmul(NULL, &op);
        int passes = 1 + form.is_forward; /* as in try_product */
        double before = (fabs(element(one, 0, 0)) + passes) * DTYPES[b->dtype].roundoff;
        expect_element(b, "out", out, result, m, n, sum_error(K, 1) + passes * before);
    }
}

/* cuBLASLt chooses other algorithms at a width of 4,096. Each form that a recipe has, and the last
 * with ragged rows. */
void check_float8_matmul_at_full_size(Bench *b) {
    enum { C = 4096, TOKENS = 2048 };
    static const SampledForm forms[] = {
        {"tensorwise y", {E4M3, E4M3}, {ONE_SCALE, ONE_SCALE}, true},
        {"tensorwise dx", {E5M2, E4M3}, {ONE_SCALE, ONE_SCALE}},
        {"tensorwise dW of GPT-2", {E4M3, E5M2}, {ONE_SCALE, ONE_SCALE}},
        {"rowwise y", {E4M3, E4M3}, {LINE_SCALES, LINE_SCALES}, true},
        {"rowwise dx", {E4M3, E4M3}, {LINE_SCALES, LINE_SCALES}},
        {"rowwise-gw-hp dx", {E4M3, E4M3}, {LINE_SCALES, ONE_SCALE}}};
    if (b->layout == LAYOUT_RAGGED) return;
    b->layout = LAYOUT_256;
    for (int k = 0; k < COUNT(forms); k++)
        try_sampled_product(b, TOKENS + (k == COUNT(forms) - 1 ? 7 : 0), C, C, forms[k]);
}
