#include <inttypes.h>

#include "kernels/selftest/stock.h"

/* A row of guards, or a megabyte if that is less, lies before the first row and after the last. */
static TensorPair pair_make(Bench *b, Tensor shape, Layout layout) {
    int64_t size = DTYPES[shape.dtype].size, row_bytes = shape.stride * size;
    int64_t guard = size_min(row_bytes, 1 << 20);
    int64_t before = layout == LAYOUT_RAGGED ? guard : round_up(guard, ALIGNMENT);
    if (layout == LAYOUT_16) before += 16;
    TensorPair twin = {.block = bench_block(b, before + shape.rows * row_bytes + guard)};
    assert(b->sides > 1);
    for (int side = 0; side < b->sides; side++) {
        twin.on[side] = shape;
        twin.on[side].data = twin.block->data[side] + before;
    }
    return twin;
}

TensorPair pair_blank(Bench *b, DType dtype, int64_t rows, int64_t cols) {
    int64_t stride = round_up(cols + 3, b->layout == LAYOUT_RAGGED ? 1 : 16 / DTYPES[dtype].size);
    return pair_make(b, (Tensor){NULL, dtype, rows, cols, stride}, b->layout);
}

TensorPair pair_random(Bench *b, DType dtype, int64_t rows, int64_t cols, double spread) {
    TensorPair twin = pair_blank(b, dtype, rows, cols);
    b->key = random_fold(b->key, 0);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < cols; c++)
            set_element(twin.on[0], r, c,
                        spread * (2 * random_uniform(b->key, (uint64_t)(r * cols + c)) - 1));
    return twin;
}

TensorPair pair_ids(Bench *b, int64_t rows, int64_t limit) {
    TensorPair twin = pair_make(b, tensor_make(NULL, DTYPE_I32, rows, 1), b->layout);
    int32_t *ids = twin.on[0].data;
    b->key = random_fold(b->key, 0);
    for (int64_t n = 0; n < rows; n++) ids[n] = (int32_t)(random_bits(b->key, (uint64_t)n) % limit);
    return twin;
}

TensorPair pair_bytes(Bench *b, const void *value, int64_t bytes) {
    TensorPair twin = pair_make(b, tensor_make(NULL, DTYPE_U8, 1, bytes), LAYOUT_16);
    memcpy(twin.on[0].data, value, (size_t)bytes);
    return twin;
}

void pair_align(TensorPair twin) {
    twin.block->changed = true;
}

static bool are_guards(const char *from, const char *to) {
    unsigned char common = GUARD_BYTE;
    for (; from < to; from++) common &= (unsigned char)*from;
    return common == GUARD_BYTE;
}

/* A side's values in the host's memory. */
static Tensor mirrored(TensorPair twin, int side) {
    Tensor t = twin.on[0];
    t.data = twin.block->mirror[side] + ((char *)t.data - twin.block->data[0]);
    return t;
}

static void expect_guards(Bench *b, const char *name, TensorPair twin, int side) {
    Tensor t = mirrored(twin, side);
    const char *start = twin.block->mirror[side];
    if (!are_guards(start, t.data)) bench_fail(b, "wrote before the start of %s", name);
    for (int64_t r = 0; r < t.rows; r++) {
        const char *next = r + 1 < t.rows ? tensor_at(t, r + 1, 0) : start + twin.block->bytes;
        if (!are_guards(tensor_at(t, r, t.cols), next))
            bench_fail(b, "wrote past the end of row %" PRId64 " of %s", r, name);
    }
}

Tensor pair_result(Bench *b, const char *name, TensorPair twin) {
    const Block *block = twin.block;
    bench_download(b, block);
    for (int side = 0; side < b->sides; side++) expect_guards(b, name, twin, side);
    for (int side = 2; side < b->sides; side++)
        if (memcmp(block->mirror[1], block->mirror[side], (size_t)block->bytes) != 0)
            bench_fail(b, "%s differs between runs 1 and %d", name, side);
    return mirrored(twin, 1);
}

void expect_element(Bench *b, const char *name, TensorPair twin, Tensor result, int64_t row,
                    int64_t col, double error) {
    double wanted = element(twin.on[0], row, col), got = element(result, row, col);
    double allowed = error + (fabs(wanted) + fabs(got)) * DTYPES[result.dtype].roundoff;
    if (!isfinite(got) || !(fabs(wanted - got) <= allowed))
        bench_fail(b, "%s[%" PRId64 "][%" PRId64 "] is %.9g, not %.9g within %.3g", name, row, col,
                   got, wanted, allowed);
}

void expect_close(Bench *b, const char *name, TensorPair twin, double error) {
    Tensor result = pair_result(b, name, twin);
    for (int64_t r = 0; r < result.rows; r++)
        for (int64_t c = 0; c < result.cols; c++)
            expect_element(b, name, twin, result, r, c, error);
}

static uint32_t bits_at(Tensor t, int64_t row, int64_t col) {
    if (t.dtype == DTYPE_U8) return *(const uint8_t *)tensor_at(t, row, col);
    if (t.dtype == DTYPE_BF16) return *(const uint16_t *)tensor_at(t, row, col);
    return float_to_bits(*(const float *)tensor_at(t, row, col));
}

void expect_same(Bench *b, const char *name, TensorPair twin) {
    Tensor result = pair_result(b, name, twin);
    for (int64_t r = 0; r < result.rows; r++) {
        for (int64_t c = 0; c < result.cols; c++) {
            uint32_t wanted = bits_at(twin.on[0], r, c), got = bits_at(result, r, c);
            if (got != wanted)
                bench_fail(b, "%s[%" PRId64 "][%" PRId64 "] has the bits %#x, not %#x", name, r, c,
                           got, wanted);
        }
    }
}
