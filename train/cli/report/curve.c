#include "train/cli/report/curve.h"

#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"

static Bin joined(Bin a, Bin b) {
    if (a.count == 0) a.low = b.low, a.high = b.high;
    if (b.count == 0) b.low = a.low, b.high = a.high;
    return (Bin){a.count + b.count, a.nulls + b.nulls,  a.step_sum + b.step_sum,
                 a.sum + b.sum,     fmin(a.low, b.low), fmax(a.high, b.high)};
}

void curve_add(Curve *c, int64_t step, double value) {
    for (; step >> c->shift >= CURVE_BINS; c->shift++)
        for (int64_t i = 0; i < CURVE_BINS; i++)
            c->bins[i] = 2 * i < CURVE_BINS ? joined(c->bins[2 * i], c->bins[2 * i + 1]) : (Bin){0};
    Bin *bin = &c->bins[step >> c->shift];
    *bin = joined(*bin, isfinite(value) ? (Bin){1, 0, (double)step, value, value, value}
                                        : (Bin){0, 1, (double)step});
    if (c->count++ == 0) c->first_step = step, c->first = value;
    if (step >= c->last_step) c->last_step = step, c->last = value;
}

int64_t curve_bins(Bin out[CURVE_BINS], const Curve *curve, int64_t most) {
    int64_t count = 0;
    for (const Bin *bin = curve->bins; bin < curve->bins + CURVE_BINS; bin++)
        if (bin->count + bin->nulls > 0) out[count++] = *bin;
    int64_t group = size_max(ceil_div(count, most), 1);
    for (int64_t i = 0; i < count; i++)
        out[i / group] = i % group == 0 ? out[i] : joined(out[i / group], out[i]);
    return ceil_div(count, group);
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double lower_median(double *values, int64_t count) {
    if (count == 0) return 0;
    qsort(values, (size_t)count, sizeof *values, ascending);
    return values[(count - 1) / 2];
}
