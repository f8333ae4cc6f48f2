/* train/cli/report/axis.h: a range of values, with round ticks. */
#pragma once

#include "base/text.h"

enum { MOST_TICKS = 16 };

typedef struct {
    double low, high;
    bool is_log;
    double ticks[MOST_TICKS];
    Shown names[MOST_TICKS];
    int count;
} Axis;

/* Both widen a range that is too narrow. Linear ticks are at least `finest` apart. */
Axis axis_linear(double low, double high, double finest);
Axis axis_log(double low, double high);

/* From 0 at `low` to 1 at `high`. Not clamped, but never NaN. */
double axis_share(const Axis *axis, double value);
