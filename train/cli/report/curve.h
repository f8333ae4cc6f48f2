/* train/cli/report/curve.h: one metric over any number of steps, in a fixed amount of memory.
 *
 * Steps fall into bins of equal width, and that width doubles whenever a step lies beyond the last
 * bin. A bin keeps its extremes as well as its mean, so that no spike is lost. */
#pragma once

#include <stdint.h>

enum { CURVE_BINS = 512 };

typedef struct {
    int64_t count, nulls; /* of finite values, and of the others */
    double step_sum;      /* of both */
    double sum, low, high;
} Bin;

/* Starts as zeros. */
typedef struct {
    Bin bins[CURVE_BINS];
    int shift; /* a bin holds 2^shift steps */
    int64_t count, first_step, last_step;
    double first, last; /* NaN for a null */
} Curve;

/* Steps count from 0, which is before the first update. */
void curve_add(Curve *curve, int64_t step, double value);

/* Puts at most `most` bins in `out`, in order and none empty. Returns how many. */
int64_t curve_bins(Bin out[CURVE_BINS], const Curve *curve, int64_t most);

static inline double bin_mean(Bin bin) {
    return bin.sum / (double)bin.count;
}

static inline double bin_step(Bin bin) {
    return bin.step_sum / (double)(bin.count + bin.nulls);
}

/* Sorts the values. Of two middle ones it takes the lower, and of none, 0. */
double lower_median(double *values, int64_t count);
