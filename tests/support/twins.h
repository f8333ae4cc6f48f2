/* tests/support/twins.h: runs one call on the reference and on a kernel set, and compares.
 *
 * A Twin holds the same values once for each side. Side 0 is the reference; the others are the set
 * under test with different thread counts, which must agree to the bit. Rows are padded with guard
 * values and outputs start as NaN, so stray and missing writes both fail. */
#pragma once

#include "tests/support/check.h"

#include "kernels/reference/reference.h"

enum { SIDES = 4 };

typedef struct {
    Pool pool;
    Stream *streams[SIDES];
    DType dtype;
    RandomKey key;
    char label[160];
} Bench;

typedef struct {
    Tensor on[SIDES];
} Twin;

/* Runs `test` for every kernel set that this processor has, in fp32 and in bf16. */
void on_every_bench(void (*test)(Bench *b));

/* Starts a case: names it for messages, and gives it exactly the workspace that it asks for. */
PRINTF_LIKE(3) void bench_case(Bench *b, KernelLimits limits, const char *format, ...);

/* Runs the next statement once for each side, numbered `i`, with its stream `s`. */
#define EACH_SIDE(b)                                                                               \
    for (int i = 0; i < SIDES; i++)                                                                \
        for (Stream *s = (b)->streams[i]; s; s = NULL)

Twin twin_blank(Bench *b, DType dtype, int64_t rows, int64_t cols);

/* Uniform on [-spread, spread]. */
Twin twin_random(Bench *b, DType dtype, int64_t rows, int64_t cols, double spread);

/* (rows, 1) int32 below `limit`, without padding. */
Twin twin_ids(Bench *b, int64_t rows, int64_t limit);

/* Gives every side the reference's values, so that one kernel's error does not reach the next. */
void twin_align(Twin twin);

/* Within `error` of the reference, apart from rounding each side to the twin's dtype. */
void expect_close(const Bench *b, const char *name, Twin twin, double error);

/* The error of an fp32 sum of `terms` random terms, each at most `size`. The partial sums grow as
 * sqrt(terms) and their rounding errors add up as a random walk, which makes terms * size
 * roundoffs. Four times that is beyond six standard deviations. */
static inline double sum_error(int64_t terms, double size) {
    return 4 * (double)(terms + 2) * size * DTYPES[DTYPE_F32].roundoff;
}
