/* kernels/math/adafactor.h: a matrix's v as Adafactor's row and column statistics (arXiv
 * 1804.04235).
 *
 *   1. Sum g^2 along each row, along each column, and over the whole matrix.
 *   2. Keep a running mean of each sum, as Adam does of each g^2.
 *   3. Estimate v[i][j] = row[i] * column[j] / total.
 *
 * The statistics are stored in that order: rows, columns, total. A matrix of 4,096 by 4,096 keeps
 * 8,193 numbers, and every rank has all of them. */
#pragma once

#include "kernels/math/state_formats.h"

typedef struct {
    int64_t rows, cols; /* of the whole matrix */
    double *sums;       /* the statistics of this step's g^2 */
    float *previous;    /* scratch: the statistics of v before this step */
} FactoredStats;

ELEMENTWISE int64_t factored_count(FactoredStats factored) {
    return factored.rows + factored.cols + 1;
}

/* A power of two above the gradient's squared norm, which no statistic can exceed. */
ELEMENTWISE double factored_ceiling(double squares) {
    float bound = squares > 0x1p-20 ? (float)squares : 0x1p-20f;
    return 2 * (double)float_from_bits(float_to_bits(bound) & 0x7f800000);
}

/* g^2, rounded to the spacing that doubles have at `ceiling`. Sums of such terms are exact, so they
 * are the same in any order, on any device, and however the matrix is sharded. One more unit of
 * that spacing keeps v above zero, as an eps of 2e-8 times the norm would. */
ELEMENTWISE double factored_term(float g, double ceiling) {
    return ((double)(g * g) + ceiling) - ceiling * (1 - 0x1p-52);
}

/* v[i][j] = factored_row_share(row[i], total) * column[j]. Before the first step, total is zero. */
ELEMENTWISE float factored_row_share(float row, float total) {
    return total > 0 ? row / total : 0;
}
