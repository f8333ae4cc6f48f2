#include "tests/support/twins.h"

#include <stdio.h>

#include "kernels/cpu/cpu.h"

enum { GUARD_COLS = 3, GUARD_BYTE = 0xff /* NaN in both dtypes */ };

void on_every_bench(void (*test)(Bench *b)) {
    static const int threads[SIDES] = {1, 1, 3, 4};
    for (int set = 0; cpu_kernel_set(set) != &REFERENCE_KERNELS; set++) {
        for (DType dtype = DTYPE_F32; dtype <= DTYPE_BF16; dtype++) {
            Bench b = {.dtype = dtype};
            for (int side = 0; side < SIDES; side++) {
                const char *name = side == 0 ? "reference" : cpu_kernel_set(set)->name;
                Device *device = cpu_open(name, threads[side], &b.pool, &test_error);
                expect_ok(device);
                b.streams[side] = &device->compute;
            }
            test(&b);
            pool_free(&b.pool);
        }
    }
}

void bench_case(Bench *b, KernelLimits limits, const char *format, ...) {
    int used = snprintf(b->label, sizeof b->label, "%s, %s, ", b->streams[1]->run->name,
                        DTYPES[b->dtype].name);
    va_list args;
    va_start(args, format);
    vsnprintf(b->label + used, sizeof b->label - (size_t)used, format, args);
    va_end(args);
    EACH_SIDE(b) {
        int64_t bytes = s->run->workspace_bytes(s, limits);
        expect_ok(s->device->workspace = pool_array(&b->pool, bytes, 1, &test_error));
    }
}

/* One guard row lies before the first row, and guard columns follow each. */
Twin twin_blank(Bench *b, DType dtype, int64_t rows, int64_t cols) {
    Twin twin;
    for (int side = 0; side < SIDES; side++) {
        Tensor all = tensor_make(NULL, dtype, rows + 2, cols + GUARD_COLS);
        expect_ok(all.data = pool_array(&b->pool, tensor_bytes(all), 1, &test_error));
        memset(all.data, GUARD_BYTE, (size_t)tensor_bytes(all));
        twin.on[side] = tensor_block(all, 1, rows, 0, cols);
    }
    return twin;
}

void twin_align(Twin twin) {
    Tensor from = twin.on[0];
    for (int side = 1; side < SIDES; side++)
        for (int64_t r = 0; r < from.rows; r++)
            memcpy(tensor_at(twin.on[side], r, 0), tensor_at(from, r, 0),
                   (size_t)(from.cols * DTYPES[from.dtype].size));
}

Twin twin_random(Bench *b, DType dtype, int64_t rows, int64_t cols, double spread) {
    Twin twin = twin_blank(b, dtype, rows, cols);
    b->key = random_fold(b->key, 0);
    for (int64_t i = 0; i < rows * cols; i++)
        set_element(twin.on[0], i / cols, i % cols,
                    spread * (2 * random_uniform(b->key, (uint64_t)i) - 1));
    twin_align(twin);
    return twin;
}

Twin twin_ids(Bench *b, int64_t rows, int64_t limit) {
    int32_t *ids = pool_array(&b->pool, rows, sizeof *ids, &test_error);
    expect_ok(ids);
    b->key = random_fold(b->key, 0);
    for (int64_t n = 0; n < rows; n++) ids[n] = (int32_t)(random_bits(b->key, (uint64_t)n) % limit);
    Twin twin;
    for (int side = 0; side < SIDES; side++) twin.on[side] = tensor_make(ids, DTYPE_I32, rows, 1);
    return twin;
}

static void expect_guards(const Bench *b, const char *name, Tensor t) {
    int64_t size = DTYPES[t.dtype].size;
    for (int64_t r = -1; r <= t.rows; r++) {
        const uint8_t *row = tensor_at(t, r, 0);
        for (int64_t at = r < 0 || r == t.rows ? 0 : t.cols * size; at < t.stride * size; at++)
            expect(row[at] == GUARD_BYTE, "%s: wrote outside %s in row %ld", b->label, name,
                   (long)r);
    }
}

void expect_close(const Bench *b, const char *name, Twin twin, double error) {
    Tensor wanted = twin.on[0], got = twin.on[1];
    for (int64_t r = 0; r < got.rows; r++) {
        for (int64_t c = 0; c < got.cols; c++) {
            double x = element(wanted, r, c), y = element(got, r, c);
            double allowed = error + (fabs(x) + fabs(y)) * DTYPES[got.dtype].roundoff;
            expect(fabs(x - y) <= allowed, "%s: %s[%ld][%ld] is %.9g, not %.9g within %.3g",
                   b->label, name, (long)r, (long)c, y, x, allowed);
        }
        for (int side = 2; side < SIDES; side++)
            expect(memcmp(tensor_at(got, r, 0), tensor_at(twin.on[side], r, 0),
                          (size_t)(got.cols * DTYPES[got.dtype].size)) == 0,
                   "%s: row %ld of %s depends on the thread count", b->label, (long)r, name);
    }
    for (int side = 0; side < SIDES; side++) expect_guards(b, name, twin.on[side]);
}
