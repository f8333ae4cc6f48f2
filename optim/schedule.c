#include "optim/schedule.h"

#include <math.h>

double schedule_lr(const Schedule *s, int64_t step) {
    if (step <= s->warmup) return s->peak * (double)step / (double)s->warmup;
    double x = (double)(step - s->warmup - 1) / (double)(s->steps - s->warmup); /* from 0 to 1 */
    double height = 1; /* 0 at the floor, and 1 at the peak */
    switch (s->curve) {
    case CURVE_COSINE: height = (1 + cos(M_PI * x)) / 2; break;
    case CURVE_LINEAR: height = 1 - x; break;
    case CURVE_WSD: height = fmin(1, (1 - x) / 0.2); break; /* stable, then a linear decay */
    case CURVE_CONSTANT: break;
    }
    return s->floor + (s->peak - s->floor) * height;
}
