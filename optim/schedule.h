/* optim/schedule.h: the learning rate as a function of the step. */
#pragma once

#include <stdint.h>

typedef enum { CURVE_COSINE, CURVE_CONSTANT, CURVE_LINEAR, CURVE_WSD } ScheduleKind;

typedef struct {
    ScheduleKind curve;
    double peak, floor;
    int64_t warmup, steps;
} Schedule;

/* Steps count from 1. The learning rate rises linearly to its peak over the warm-up, and then
 * follows the curve down to its floor. */
double schedule_lr(const Schedule *schedule, int64_t step);
