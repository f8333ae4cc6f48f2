/* kernels/math/adafactor.h: a matrix's second moment, kept as its margins (arXiv 1804.04235).
 *
 * The margins of a matrix are the sum of each row, then that of each column, and last the total.
 * Those of v follow from those of g^2 by Adam's own average, and v is taken to be
 *
 *     v[i][j] = row[i] * column[j] / total
 *
 * So a matrix of 4,096 by 4,096 keeps 8,193 numbers. Every rank has all of them. */
#pragma once

#include "kernels/math/state_formats.h"

typedef struct {
    int64_t rows, cols; /* of the whole matrix */
    double *sums;       /* the margins of this step's g^2 */
    float *previous;    /* room for those of v as they were before the step */
} FactoredStats;

ELEMENTWISE int64_t factored_count(FactoredStats factored) {
    return factored.rows + factored.cols + 1;
}

/* A power of two above the gradient's squared norm, which no margin can exceed. */
ELEMENTWISE double factored_ceiling(double squares) {
    float bound = squares > 0x1p-20 ? (float)squares : 0x1p-20f;
    return 2 * (double)float_from_bits(float_to_bits(bound) & 0x7f800000);
}

/* g^2, rounded to the last place that a double has at the ceiling. Sums of such terms are exact, so
 * they are the same in any order, on any device, and however the ranks share the matrix. One more
 * unit in that place keeps v above zero, as an eps of 2e-8 times the norm would. */
ELEMENTWISE double factored_term(float g, double ceiling) {
    return ((double)(g * g) + ceiling) - ceiling * (1 - 0x1p-52);
}

/* v[i][j] is this times column[j]. Before the first step, everything is zero. */
ELEMENTWISE float factored_row_share(float row, float total) {
    return total > 0 ? row / total : 0;
}
