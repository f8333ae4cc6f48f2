#include "optim/schedule.h"

#include <math.h>

/* The share of the way from floor to peak, when a share x of the curve has gone by. */
static double height(ScheduleKind curve, double x) {
    switch (curve) {
    case CURVE_COSINE: return (1 + cos(M_PI * x)) / 2;
    case CURVE_LINEAR: return 1 - x;
    case CURVE_WSD: return fmin(1, (1 - x) / 0.2); /* stable, then a line over the last fifth */
    case CURVE_CONSTANT: break;
    }
    return 1;
}

double schedule_lr(const Schedule *s, int64_t step) {
    if (step <= s->warmup) return s->peak * (double)step / (double)s->warmup;
    double x = (double)(step - s->warmup - 1) / (double)(s->steps - s->warmup);
    return s->floor + (s->peak - s->floor) * height(s->curve, x);
}
