/* train/progress.h: the loss, speed and time left of training or scoring, as a status line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *label; /* what `done` and `total` count, such as "step" */
    const char *unit;  /* what the speed is in, such as "tokens" */
    int64_t done, total;
    bool quiet_in_logs; /* a log gets a line only if the work takes long */
    double updated_at, shown_at;
    double seconds, steps, units, flops; /* exponentially decaying sums, for the recent speed */
    double peak_flops;                   /* in a second, of all the devices; 0 if unknown */
} Progress;

Progress progress_start(const char *label, const char *unit, int64_t done, int64_t total,
                        bool quiet_in_logs);

/* `units` tokens or images have been computed since the last call, scored or not, in `flops`. */
void progress_update(Progress *p, int64_t done, double units, double flops, double loss);
