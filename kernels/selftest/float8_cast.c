/* The largest magnitudes of a matrix, and its casts to float8. */
#include "kernels/selftest/checks.h"
#include "kernels/selftest/float8_pairs.h"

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

/* A Largest in one row: of all, of the rows, and of the columns. Those not `wanted` stay zero. */
typedef struct {
    TensorPair floats;
    int64_t rows;
    int wanted;
} AmaxPair;

enum { OF_ALL = 1, OF_ROWS = 2, OF_COLS = 4, OF_EACH = 7 };

static AmaxPair largest_twin(Bench *b, int64_t rows, int64_t cols, int wanted) {
    TensorPair floats = pair_blank(b, DTYPE_F32, 1, 1 + rows + cols);
    memset(floats.on[0].data, 0, (size_t)tensor_bytes(floats.on[0]));
    return (AmaxPair){floats, rows, wanted};
}

static Amax largest_on(AmaxPair twin, int side) {
    float *first = twin.floats.on[side].data;
    return (Amax){twin.wanted & OF_ALL ? first : NULL, twin.wanted & OF_ROWS ? first + 1 : NULL,
                  twin.wanted & OF_COLS ? first + 1 + twin.rows : NULL};
}

/* Values over many powers of two, so that some underflow, and a row and a column of zeros. */
static TensorPair awkward_twin(Bench *b, int64_t N, int64_t C) {
    TensorPair x = pair_random(b, b->dtype, N, C, 3);
    for (int64_t n = 0; n < N; n++)
        for (int64_t c = 0; c < C; c++) {
            double value = ldexp(element(x.on[0], n, c), (int)(-(7 * n + 3 * c) % 40));
            set_element(x.on[0], n, c, n == 1 || c == 2 ? 0 : value);
        }
    return x;
}

/* Of two matrices in turn, since a kernel may only raise what it finds. */
static void try_find_amax(Bench *b, int64_t N, int64_t C, int wanted, double last) {
    TensorPair x = awkward_twin(b, N, C), smaller = pair_random(b, b->dtype, N, C, 0.01);
    set_element(x.on[0], N - 1, C - 1, last);
    AmaxPair largest = largest_twin(b, N, C, wanted);
    EACH_SIDE(b) {
        s->run->find_amax(s, largest_on(largest, i), x.on[i]);
        s->run->find_amax(s, largest_on(largest, i), smaller.on[i]);
    }
    expect_floats(b, "largest", largest.floats.on[0], pair_result(b, "largest", largest.floats));
}

void check_find_amax(Bench *b) {
    EACH_SHAPE(b) {
        try_find_amax(b, N, C, OF_ALL, -5);
        try_find_amax(b, N, C, shape % 2 ? OF_ROWS : OF_COLS, -INFINITY);
        try_find_amax(b, N, C, shape % 2 ? OF_EACH : OF_ROWS | OF_COLS, -NAN);
    }
}

/* `out` was written while `largest` was found, and `plain` without. */
static void expect_found_in_passing(Bench *b, AmaxPair largest, TensorPair out, TensorPair plain) {
    Tensor got = pair_result(b, "out", out), alone = pair_result(b, "out", plain);
    for (int64_t n = 0; n < got.rows; n++)
        expect_floats(b, "a row of out", tensor_rows(alone, n, 1), tensor_rows(got, n, 1));
    Tensor found = pair_result(b, "largest", largest.floats), wanted = largest.floats.on[0];
    memset(wanted.data, 0, (size_t)tensor_bytes(wanted));
    reference_find_amax(NULL, largest_on(largest, 0), got);
    expect_floats(b, "largest", wanted, found);
}

static TensorPair pair_copy(Bench *b, TensorPair x) {
    TensorPair copy = pair_blank(b, x.on[0].dtype, x.on[0].rows, x.on[0].cols);
    REFERENCE_KERNELS.convert(NULL, copy.on[0], x.on[0]);
    return copy;
}

static void try_norm_in_passing(Bench *b, int64_t N, int64_t C, int wanted) {
    TensorPair x = pair_random(b, b->dtype, N, C, 1), stats = pair_blank(b, DTYPE_F32, N, 2);
    TensorPair weight = pair_random(b, b->dtype, 1, C, 1), bias = pair_random(b, b->dtype, 1, C, 1);
    TensorPair out[] = {pair_blank(b, b->dtype, N, C), pair_blank(b, b->dtype, N, C)};
    AmaxPair largest = largest_twin(b, N, C, wanted);
    for (int plain = 0; plain < 2; plain++)
        EACH_SIDE(b)
            s->run->norm_forward(s, LAYER_NORM, out[plain].on[i], stats.on[i], x.on[i],
                                 weight.on[i], bias.on[i], 0.25f,
                                 plain ? NO_AMAX : largest_on(largest, i));
    expect_found_in_passing(b, largest, out[0], out[1]);
}

static void try_activation_in_passing(Bench *b, int64_t N, int64_t C, int wanted, bool gated) {
    Activation f = gated ? SILU : GELU_EXACT;
    TensorPair x[2] = {pair_random(b, b->dtype, N, C, 3)}, factor[2] = {0};
    x[1] = pair_copy(b, x[0]);
    if (gated) factor[0] = pair_random(b, b->dtype, N, C, 1), factor[1] = pair_copy(b, factor[0]);
    TensorPair out[] = {pair_blank(b, b->dtype, N, C), pair_blank(b, b->dtype, N, C)};
    TensorPair dout = pair_random(b, b->dtype, N, C, 1);
    AmaxPair of_out = largest_twin(b, N, C, wanted), of_dx = largest_twin(b, N, C, wanted);
    AmaxPair of_dfactor = largest_twin(b, N, C, gated ? wanted : 0);
    EACH_SIDE(b) {
        s->run->activation_forward(s, f, out[0].on[i], x[0].on[i], factor[0].on[i],
                                   largest_on(of_out, i));
        s->run->activation_forward(s, f, out[1].on[i], x[1].on[i], factor[1].on[i], NO_AMAX);
        s->run->activation_backward(s, f, x[0].on[i], factor[0].on[i], dout.on[i],
                                    largest_on(of_dx, i), largest_on(of_dfactor, i));
        s->run->activation_backward(s, f, x[1].on[i], factor[1].on[i], dout.on[i], NO_AMAX,
                                    NO_AMAX);
    }
    expect_found_in_passing(b, of_out, out[0], out[1]);
    expect_found_in_passing(b, of_dx, x[0], x[1]);
    if (gated) expect_found_in_passing(b, of_dfactor, factor[0], factor[1]);
}

void check_largest_in_passing(Bench *b) {
    static const int wanted[] = {OF_EACH, OF_ALL, OF_ROWS | OF_COLS, OF_ROWS};
    EACH_SHAPE(b) {
        try_norm_in_passing(b, N, C, wanted[(shape + b->layout) % 4]);
        try_activation_in_passing(b, N, C, wanted[(shape + b->layout) % 4], shape % 3 != 1);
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

static void try_cast(Bench *b, CastForm form, TensorPair x, AmaxPair largest) {
    Float8Format format = (Float8Format)b->variant;
    int64_t N = x.on[0].rows, C = x.on[0].cols;
    MatrixPair straight = matrix_twin(b, format, form.straight, N, C);
    MatrixPair transposed = matrix_twin(b, format, form.transposed, C, N);
    TensorPair tally = pair_bytes(b, &(Float8Tally){UINT32_MAX, 5, 7}, sizeof(Float8Tally));
    EACH_SIDE(b)
        s->run->float8_cast(s, &(Float8Cast){matrix_on(&straight, i), matrix_on(&transposed, i),
                                             x.on[i], largest_on(largest, i), form.scale_rule,
                                             form.tallies ? tally.on[i].data : NULL});
    expect_matrix(b, "straight", &straight);
    expect_matrix(b, "transposed", &transposed);
    expect_same(b, "the tally's bytes", tally);
}

static void try_cast_of_floats(Bench *b, CastForm form, TensorPair x) {
    int wanted = (form.straight == ONE_SCALE || form.transposed == ONE_SCALE ? OF_ALL : 0) |
                 (form.straight == LINE_SCALES ? OF_ROWS : 0) |
                 (form.transposed == LINE_SCALES ? OF_COLS : 0);
    AmaxPair largest = largest_twin(b, x.on[0].rows, x.on[0].cols, wanted);
    reference_find_amax(NULL, largest_on(largest, 0), x.on[0]);
    try_cast(b, form, x, largest);
}

static void try_cast_of_codes(Bench *b, CastForm form, int64_t N, int64_t C) {
    TensorPair x = pair_blank(b, DTYPE_U8, N, C);
    for (int64_t at = 0; at < N * C; at++)
        *(uint8_t *)tensor_at(x.on[0], at / C, at % C) = (uint8_t)random_bits(b->key, (uint64_t)at);
    AmaxPair largest = largest_twin(b, N, C, OF_ALL);
    *largest_on(largest, 0).of_all = 3;
    try_cast(b, form, x, largest);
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
        for (int k = 0; k < 2; k++) try_cast_of_floats(b, both[k], awkward_twin(b, N, C));
        try_cast_of_floats(b, others[(shape + b->layout) % COUNT(others)], awkward_twin(b, N, C));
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
    AmaxPair largest = largest_twin(b, 4, 256, OF_ALL);
    *largest_on(largest, 0).of_all = float8_max(format);
    try_cast(b, (CastForm){ONE_SCALE, ONE_SCALE, .tallies = true}, x, largest);
    *largest_on(largest, 0).of_all = 1.125f * float8_max(format);
    try_cast(b, (CastForm){ONE_SCALE, ONE_SCALE, UNIT_SCALE, true}, x, largest);
}

/* Scales on either side of each power of two, down to the floor under the largest magnitude. */
static void try_every_power(Bench *b) {
    enum { NEAR = 28, POWERS = 72, LINES = NEAR * POWERS };
    start_shape(b, LINES, 1);
    TensorPair x = pair_random(b, b->dtype, LINES, 1, 1);
    AmaxPair largest = largest_twin(b, LINES, 1, OF_ROWS);
    for (int line = 0; line < LINES; line++) {
        float exact = ldexpf(float8_max((Float8Format)b->variant), 12 - line / NEAR);
        largest_on(largest, 0).of_rows[line] = (float)stepped(exact, line % NEAR - 2, DTYPE_F32);
    }
    try_cast(
        b, (CastForm){LINE_SCALES, LEFT_OUT, b->layout == LAYOUT_RAGGED ? POWER_OF_TWO : ANY_SCALE},
        x, largest);
}

void check_float8_rounding(Bench *b) {
    try_every_code(b);
    try_every_power(b);
}
