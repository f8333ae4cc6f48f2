/* Float8: the amax of a matrix, casts and matmuls. */
#include "kernels/selftest/checks.h"

/* A Float8Matrix with its padding, which starts as guard bytes: a cast must clear what a larger
 * batch has left there. Without lines, it is left out. */
typedef struct {
    TensorPair codes, inverse_scales;
    int64_t lines, depth;
    Float8Format format;
    bool is_rowwise;
} MatrixPair;

typedef enum { LEFT_OUT, ONE_SCALE, LINE_SCALES } Scaling;

static MatrixPair matrix_pair(Bench *b, Float8Format format, Scaling scaling, int64_t lines,
                              int64_t depth) {
    if (scaling == LEFT_OUT) return (MatrixPair){0};
    Layout layout = b->layout;
    b->layout = layout == LAYOUT_RAGGED ? LAYOUT_16 : LAYOUT_256;
    TensorPair codes = pair_blank(b, DTYPE_U8, float8_padded(lines), float8_padded(depth));
    TensorPair scales =
        pair_blank(b, DTYPE_F32, 1, scaling == LINE_SCALES ? float8_padded(lines) : 1);
    b->layout = layout;
    return (MatrixPair){codes, scales, lines, depth, format, scaling == LINE_SCALES};
}

static Float8Matrix matrix_on(const MatrixPair *m, int side) {
    if (m->lines == 0) return (Float8Matrix){0};
    return (Float8Matrix){tensor_block(m->codes.on[side], 0, m->lines, 0, m->depth), m->format,
                          m->is_rowwise, m->inverse_scales.on[side].data};
}

/* Both sides of the padding, and of every vector, tile and block of threads. */
static const struct {
    int64_t rows, cols;
} SHAPES[] = {{1, 1}, {3, 15}, {16, 32}, {33, 17}, {64, 128}, {133, 72}, {261, 7}, {3, 2100}};

/* Runs the next statement for each shape, of `N` rows and `C` columns. */
#define EACH_SHAPE(b)                                                                              \
    for (int64_t shape = 0, N, C;                                                                  \
         shape < COUNT(SHAPES) && start_shape(b, N = SHAPES[shape].rows, C = SHAPES[shape].cols);  \
         shape++)

static bool start_shape(Bench *b, int64_t N, int64_t C) {
    bench_case(b, (KernelLimits){N, C, .float8_width = float8_padded(C)}, "%ld x %ld", (long)N,
               (long)C);
    return true;
}

/* Bit for bit, except that any NaN is as good as another. */
static void expect_floats(Bench *b, const char *name, Tensor wanted, Tensor got) {
    for (int64_t i = 0; i < got.cols; i++) {
        double x = element(got, 0, i), y = element(wanted, 0, i);
        if (isnan(y) ? !isnan(x) : float_to_bits((float)x) != float_to_bits((float)y))
            bench_fail(b, "%s[%ld] is %a, not %a", name, (long)i, x, y);
    }
}

/* An Amax in one row: of the matrix, its rows, and its columns. Those not `wanted` stay zero. */
typedef struct {
    TensorPair floats;
    int64_t rows;
    int wanted;
} AmaxPair;

enum { OF_ALL = 1, OF_ROWS = 2, OF_COLS = 4, OF_EACH = 7 };

static AmaxPair amax_pair(Bench *b, int64_t rows, int64_t cols, int wanted) {
    TensorPair floats = pair_blank(b, DTYPE_F32, 1, 1 + rows + cols);
    memset(floats.on[0].data, 0, (size_t)tensor_bytes(floats.on[0]));
    return (AmaxPair){floats, rows, wanted};
}

static Amax amax_on(AmaxPair pair, int side) {
    float *first = pair.floats.on[side].data;
    return (Amax){pair.wanted & OF_ALL ? first : NULL, pair.wanted & OF_ROWS ? first + 1 : NULL,
                  pair.wanted & OF_COLS ? first + 1 + pair.rows : NULL};
}

/* Values over many powers of two, so that some underflow, and a row and a column of zeros. */
static TensorPair awkward_pair(Bench *b, int64_t N, int64_t C) {
    TensorPair x = pair_random(b, b->dtype, N, C, 3);
    for (int64_t n = 0; n < N; n++)
        for (int64_t c = 0; c < C; c++) {
            double value = ldexp(element(x.on[0], n, c), (int)(-(7 * n + 3 * c) % 40));
            set_element(x.on[0], n, c, n == 1 || c == 2 ? 0 : value);
        }
    return x;
}

/* Two matrices in turn, since a kernel must only ever raise an amax. */
static void try_find_amax(Bench *b, int64_t N, int64_t C, int wanted, double last) {
    TensorPair x = awkward_pair(b, N, C), smaller = pair_random(b, b->dtype, N, C, 0.01);
    set_element(x.on[0], N - 1, C - 1, last);
    AmaxPair amax = amax_pair(b, N, C, wanted);
    EACH_SIDE(b) {
        s->run->find_amax(s, amax_on(amax, i), x.on[i]);
        s->run->find_amax(s, amax_on(amax, i), smaller.on[i]);
    }
    expect_floats(b, "amax", amax.floats.on[0], pair_result(b, "amax", amax.floats));
}

void check_find_amax(Bench *b) {
    EACH_SHAPE(b) {
        try_find_amax(b, N, C, OF_ALL, -5);
        try_find_amax(b, N, C, shape % 2 ? OF_ROWS : OF_COLS, -INFINITY);
        try_find_amax(b, N, C, shape % 2 ? OF_EACH : OF_ROWS | OF_COLS, -NAN);
    }
}

/* `out` was written with the fused amax, and `plain` without. */
static void expect_fused_amax(Bench *b, AmaxPair amax, TensorPair out, TensorPair plain) {
    Tensor got = pair_result(b, "out", out), alone = pair_result(b, "out", plain);
    for (int64_t n = 0; n < got.rows; n++)
        expect_floats(b, "a row of out", tensor_rows(alone, n, 1), tensor_rows(got, n, 1));
    Tensor found = pair_result(b, "amax", amax.floats), wanted = amax.floats.on[0];
    memset(wanted.data, 0, (size_t)tensor_bytes(wanted));
    reference_find_amax(NULL, amax_on(amax, 0), got);
    expect_floats(b, "amax", wanted, found);
}

static TensorPair pair_copy(Bench *b, TensorPair x) {
    TensorPair copy = pair_blank(b, x.on[0].dtype, x.on[0].rows, x.on[0].cols);
    REFERENCE_KERNELS.convert(NULL, copy.on[0], x.on[0]);
    return copy;
}

static void try_norm_with_amax(Bench *b, int64_t N, int64_t C, int wanted) {
    TensorPair x = pair_random(b, b->dtype, N, C, 1), stats = pair_blank(b, DTYPE_F32, N, 2);
    TensorPair weight = pair_random(b, b->dtype, 1, C, 1), bias = pair_random(b, b->dtype, 1, C, 1);
    TensorPair out[] = {pair_blank(b, b->dtype, N, C), pair_blank(b, b->dtype, N, C)};
    AmaxPair amax = amax_pair(b, N, C, wanted);
    for (int plain = 0; plain < 2; plain++)
        EACH_SIDE(b)
            s->run->norm_forward(s, LAYER_NORM, out[plain].on[i], stats.on[i], x.on[i],
                                 weight.on[i], bias.on[i], 0.25f,
                                 plain ? NO_AMAX : amax_on(amax, i));
    expect_fused_amax(b, amax, out[0], out[1]);
}

static void try_activation_with_amax(Bench *b, int64_t N, int64_t C, int wanted, bool gated) {
    Activation f = gated ? SILU : GELU_EXACT;
    TensorPair x[2] = {pair_random(b, b->dtype, N, C, 3)}, factor[2] = {0};
    x[1] = pair_copy(b, x[0]);
    if (gated) factor[0] = pair_random(b, b->dtype, N, C, 1), factor[1] = pair_copy(b, factor[0]);
    TensorPair out[] = {pair_blank(b, b->dtype, N, C), pair_blank(b, b->dtype, N, C)};
    TensorPair dout = pair_random(b, b->dtype, N, C, 1);
    AmaxPair out_amax = amax_pair(b, N, C, wanted), dx_amax = amax_pair(b, N, C, wanted);
    AmaxPair dup_amax = amax_pair(b, N, C, gated ? wanted : 0);
    EACH_SIDE(b) {
        s->run->activation_forward(s, f, out[0].on[i], x[0].on[i], factor[0].on[i],
                                   amax_on(out_amax, i));
        s->run->activation_forward(s, f, out[1].on[i], x[1].on[i], factor[1].on[i], NO_AMAX);
        s->run->activation_backward(s, f, x[0].on[i], factor[0].on[i], dout.on[i],
                                    amax_on(dx_amax, i), amax_on(dup_amax, i));
        s->run->activation_backward(s, f, x[1].on[i], factor[1].on[i], dout.on[i], NO_AMAX,
                                    NO_AMAX);
    }
    expect_fused_amax(b, out_amax, out[0], out[1]);
    expect_fused_amax(b, dx_amax, x[0], x[1]);
    if (gated) expect_fused_amax(b, dup_amax, factor[0], factor[1]);
}

void check_fused_amax(Bench *b) {
    static const int wanted[] = {OF_EACH, OF_ALL, OF_ROWS | OF_COLS, OF_ROWS};
    EACH_SHAPE(b) {
        try_norm_with_amax(b, N, C, wanted[(shape + b->layout) % 4]);
        try_activation_with_amax(b, N, C, wanted[(shape + b->layout) % 4], shape % 3 != 1);
    }
}

static void expect_matrix(Bench *b, const char *name, const MatrixPair *m) {
    if (m->lines == 0) return;
    expect_floats(b, "inverse_scales", m->inverse_scales.on[0],
                  pair_result(b, "inverse_scales", m->inverse_scales));
    expect_same(b, name, m->codes);
}

typedef struct {
    Scaling straight, transposed;
    ScaleRule scale_rule;
    bool tallies;
} CastForm;

static void try_cast(Bench *b, CastForm form, TensorPair x, AmaxPair amax) {
    Float8Format format = (Float8Format)b->variant;
    int64_t N = x.on[0].rows, C = x.on[0].cols;
    MatrixPair straight = matrix_pair(b, format, form.straight, N, C);
    MatrixPair transposed = matrix_pair(b, format, form.transposed, C, N);
    TensorPair tally = pair_bytes(b, &(Float8Tally){UINT32_MAX, 5, 7}, sizeof(Float8Tally));
    EACH_SIDE(b)
        s->run->float8_cast(s, &(Float8Cast){matrix_on(&straight, i), matrix_on(&transposed, i),
                                             x.on[i], amax_on(amax, i), form.scale_rule,
                                             form.tallies ? tally.on[i].data : NULL});
    expect_matrix(b, "straight", &straight);
    expect_matrix(b, "transposed", &transposed);
    expect_same(b, "the tally's bytes", tally);
}

static void try_cast_of_floats(Bench *b, CastForm form, TensorPair x) {
    int wanted = (form.straight == ONE_SCALE || form.transposed == ONE_SCALE ? OF_ALL : 0) |
                 (form.straight == LINE_SCALES ? OF_ROWS : 0) |
                 (form.transposed == LINE_SCALES ? OF_COLS : 0);
    AmaxPair amax = amax_pair(b, x.on[0].rows, x.on[0].cols, wanted);
    reference_find_amax(NULL, amax_on(amax, 0), x.on[0]);
    try_cast(b, form, x, amax);
}

static void try_cast_of_codes(Bench *b, CastForm form, int64_t N, int64_t C) {
    TensorPair x = pair_blank(b, DTYPE_U8, N, C);
    for (int64_t at = 0; at < N * C; at++)
        *(uint8_t *)tensor_at(x.on[0], at / C, at % C) = (uint8_t)random_bits(b->key, (uint64_t)at);
    AmaxPair amax = amax_pair(b, N, C, OF_ALL);
    *amax_on(amax, 0).of_all = 3;
    try_cast(b, form, x, amax);
}

void check_float8_cast(Bench *b) {
    static const CastForm both[] = {{ONE_SCALE, ONE_SCALE, .tallies = true},
                                    {LINE_SCALES, LINE_SCALES, POWER_OF_TWO, true}};
    static const CastForm others[] = {{ONE_SCALE, LEFT_OUT},
                                      {LEFT_OUT, ONE_SCALE, POWER_OF_TWO},
                                      {LINE_SCALES, LEFT_OUT, ANY_SCALE, true},
                                      {LEFT_OUT, LINE_SCALES},
                                      {ONE_SCALE, LINE_SCALES, POWER_OF_TWO}};
    EACH_SHAPE(b) {
        for (int k = 0; k < 2; k++) try_cast_of_floats(b, both[k], awkward_pair(b, N, C));
        try_cast_of_floats(b, others[(shape + b->layout) % COUNT(others)], awkward_pair(b, N, C));
        try_cast_of_codes(b, others[(shape + b->layout) % 2], N, C);
    }
    static const double specials[] = {0, -INFINITY, -NAN};
    start_shape(b, 5, 21);
    for (int k = 0; k < 2 * COUNT(specials); k++) {
        TensorPair x = pair_random(b, b->dtype, 5, 21, specials[k / 2] == 0 ? 0 : 1);
        set_element(x.on[0], 3, 18, specials[k / 2]);
        try_cast_of_floats(b, both[k % 2], x);
    }
}

/* The value of `dtype` that is `steps` places further from zero than x. */
static double stepped(float x, int steps, DType dtype) {
    uint32_t place = dtype == DTYPE_BF16 ? 1u << 16 : 1;
    return float_from_bits(float_to_bits(x) + (uint32_t)steps * place);
}

/* At a scale of 1: every code's value, and the tie with the next code and both its neighbours. The
 * last finite code is followed by values that are too large. */
static void try_every_code(Bench *b) {
    Float8Format format = (Float8Format)b->variant;
    start_shape(b, 4, 256);
    TensorPair x = pair_blank(b, b->dtype, 4, 256);
    for (uint32_t code = 0; code < 256; code++) {
        float value = float8_value(format, code),
              tie = (value + float8_value(format, code + 1)) / 2;
        if (!isfinite(tie)) tie = (code & FLOAT8_SIGN ? -1.125f : 1.125f) * float8_max(format);
        set_element(x.on[0], 0, code, value);
        for (int steps = -1; steps <= 1; steps++)
            set_element(x.on[0], 2 + steps, code, stepped(tie, steps, b->dtype));
    }
    AmaxPair amax = amax_pair(b, 4, 256, OF_ALL);
    *amax_on(amax, 0).of_all = float8_max(format);
    try_cast(b, (CastForm){ONE_SCALE, ONE_SCALE, .tallies = true}, x, amax);
    *amax_on(amax, 0).of_all = 1.125f * float8_max(format);
    try_cast(b, (CastForm){ONE_SCALE, ONE_SCALE, UNIT_SCALE, true}, x, amax);
}

/* Scales on either side of each power of two, down to the floor under amax. */
static void try_every_power(Bench *b) {
    enum { NEAR = 28, POWERS = 72, LINES = NEAR * POWERS };
    start_shape(b, LINES, 1);
    TensorPair x = pair_random(b, b->dtype, LINES, 1, 1);
    AmaxPair amax = amax_pair(b, LINES, 1, OF_ROWS);
    for (int line = 0; line < LINES; line++) {
        float exact = ldexpf(float8_max((Float8Format)b->variant), 12 - line / NEAR);
        amax_on(amax, 0).of_rows[line] = (float)stepped(exact, line % NEAR - 2, DTYPE_F32);
    }
    try_cast(
        b, (CastForm){LINE_SCALES, LEFT_OUT, b->layout == LAYOUT_RAGGED ? POWER_OF_TWO : ANY_SCALE},
        x, amax);
}

void check_float8_rounding(Bench *b) {
    try_every_code(b);
    try_every_power(b);
}

static uint8_t *code_at(const MatrixPair *m, int64_t line, int64_t k) {
    return tensor_at(m->codes.on[0], line, k);
}

/* Whole numbers up to 4, whose sums even a tensor core's 13 bits hold exactly, and scales that
 * bring them within 1. */
static MatrixPair random_operand(Bench *b, Float8Format format, Scaling scaling, int64_t lines,
                                 int64_t depth) {
    MatrixPair m = matrix_pair(b, format, scaling, lines, depth);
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

static void start_matmul(Bench *b, int64_t M, int64_t N, int64_t K, int form) {
    KernelLimits limits = {.float8_width = float8_padded(N),
                           .float8_outputs = float8_padded(M) * float8_padded(N)};
    bench_case(b, limits, "%ld x %ld x %ld, form %d", (long)M, (long)N, (long)K, form);
}

enum { FLOAT8_FORMS = 24 };

/* A form says which operands have row-wise scales, whether there is a bias, and whether
 * nothing, another matrix or `out` is added. A GPU may add each in a pass of its own, and round
 * before it. */
static void try_matmul(Bench *b, int64_t M, int64_t N, int64_t K, int form) {
    start_matmul(b, M, N, K, form);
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

/* Every code in a row of its own, times 1. Each scale rounds once, and so does their product. */
static void try_matmul_of_every_code(Bench *b, bool in_second) {
    int64_t M = in_second ? 1 : 256, N = in_second ? 256 : 1;
    start_matmul(b, M, N, 1, 0);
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
            bench_fail(b, "code %#lx gave a finite result", (long)code);
    }
}

void check_float8_matmul(Bench *b) {
    static const int64_t small[][3] = {
        {1, 1, 1}, {7, 17, 5}, {16, 32, 48}, {50, 16, 33}, {3, 80, 16}};
    static const int64_t large[][3] = {{9, 35, 801}, {4, 300, 40}, {1130, 19, 3}};
    for (int form = 0; form < FLOAT8_FORMS; form++) {
        const int64_t *size = small[(form + b->layout) % COUNT(small)];
        try_matmul(b, size[0], size[1], size[2], form);
        try_matmul(b, 32, 16, 16, form); /* needs no padding */
    }
    for (int k = 0; k < COUNT(large); k++) /* these cross the CPU's cache blocks */
        try_matmul(b, large[k][0], large[k][1], large[k][2], 7 + 8 * k);
    try_matmul_of_every_code(b, false);
    try_matmul_of_every_code(b, true);
}

static Float8Matrix one_line(const MatrixPair *pair, int64_t line) {
    Float8Matrix m = matrix_on(pair, 0);
    m.codes = tensor_rows(m.codes, line, 1);
    m.inverse_scales += m.is_rowwise ? line : 0;
    return m;
}

typedef struct {
    const char *name;
    Float8Format formats[2];
    Scaling scalings[2];
    bool is_forward; /* it has a bias beside the addend, and fast sums */
} SampledForm;

/* The reference makes only a sample, as for the other matmuls of this size. The sums stay exact:
 * a term's std is under 7, so 4,096 terms keep within 2^12 to nine stds. */
static void try_sampled_matmul(Bench *b, int64_t M, int64_t N, int64_t K, SampledForm form) {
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
        int passes = 1 + form.is_forward; /* as in try_matmul */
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
        try_sampled_matmul(b, TOKENS + (k == COUNT(forms) - 1 ? 7 : 0), C, C, forms[k]);
}
