/* train/cli/report/divisors.h: a histogram of 1 / (sqrt(v) + eps), the factor in Adam's update,
 * over the second moments in a checkpoint. A format that rounds v to zero shows a peak at 1 / eps.
 */
#pragma once

#include "train/cli/report/record.h"

/* Bin i is centred on 10^(i / BINS_PER_DECADE - DIVISOR_DECADES / 2). */
enum {
    BINS_PER_DECADE = 8,
    DIVISOR_DECADES = 80,
    DIVISOR_BINS = BINS_PER_DECADE * DIVISOR_DECADES
};

typedef struct {
    int64_t counts[DIVISOR_BINS], total;
} Histogram;

/* Adds the elements of the run's newest checkpoint. On failure the histogram is unchanged. */
bool divisors_add(Histogram *histogram, const RunRecord *run, Error *err);

/* The value at bin i, which need not be whole. */
double divisors_value(double i);
