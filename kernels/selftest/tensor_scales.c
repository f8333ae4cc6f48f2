/* Moments without blocks, which must have the reference's very bits. */
#include "kernels/selftest/checks.h"

typedef struct {
    int64_t rows, cols; /* 0 by 0 for one scale */
    int64_t first, count;
} Slice;

/* The second encoding has an unusable gradient, and must leave what the first did. */
static void try_slice(Bench *b, StateFormat format, Slice at, bool keep_positive) {
    bench_case(b, (KernelLimits){0}, "%s, %ld elements from %ld of %ld x %ld",
               STATE_FORMATS[format].name, (long)at.count, (long)at.first, (long)at.rows,
               (long)at.cols);
    Moment moment = {format, .keep_positive = keep_positive};
    int64_t count = size_max(at.count, 1), lines = size_max(at.rows + at.cols, 1);
    TensorPair codes = pair_blank(b, DTYPE_U8, 1, moment_values(&moment, count));
    TensorPair scales = pair_blank(b, DTYPE_F32, 1, lines),
               decoded = pair_blank(b, DTYPE_F32, 1, count);
    for (int round = 0; round < 2; round++) {
        TensorPair x = pair_random(b, DTYPE_F32, 1, count, 1),
                   largest = pair_random(b, DTYPE_F32, 1, lines, 1);
        TensorPair squares = pair_bytes(b, &(double){round ? NAN : 1}, sizeof(double));
        for (int64_t i = 0; i < count; i++)
            set_element(x.on[0], 0, i,
                        i % 50 == 7 ? 0 : ldexp(element(x.on[0], 0, i), (int)(-i % 29)));
        for (int64_t i = 0; i < lines; i++)
            set_element(largest.on[0], 0, i, 2 + element(largest.on[0], 0, i));
        EACH_SIDE(b) {
            moment.values = tensor_cols(codes.on[i], 0, moment_values(&moment, at.count));
            moment.scales = scales.on[i];
            TensorScaledMoment w = {moment, tensor_cols(x.on[i], 0, at.count), at.first, at.cols};
            s->run->tensor_scaled_encode(s, &w, largest.on[i].data, squares.on[i].data);
            w.x.data = decoded.on[i].data;
            s->run->tensor_scaled_decode(s, &w);
        }
    }
    expect_same(b, "scales", scales);
    expect_same(b, "codes", codes);
    expect_same(b, "decoded", decoded);
}

/* State has no dtype, so the two passes share out the cases. */
void check_tensor_scales(Bench *b) {
    static const Slice slices[] = {{0, 0, 1024, 1031},    {0, 0, 0, 1},     {70, 33, 100, 2101},
                                   {3, 1500, 1024, 2048}, {600, 1, 0, 600}, {5, 7, 34, 0}};
    for (StateFormat format = 0; format < STATE_FORMAT_COUNT; format++) {
        StateKind kind = STATE_FORMATS[format].kind;
        if (kind != STORES_CODEBOOK && kind != STORES_NEAREST) continue;
        for (int k = (int)(format + b->dtype) % 2; k < COUNT(slices); k += 2)
            try_slice(b, format, slices[k], STATE_FORMATS[format].starts_at_zero && k % 3 == 0);
    }
}
