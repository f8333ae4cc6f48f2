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
    double seconds, steps, targets; /* exponentially decaying sums, for the recent speed */
    double seconds_at_peak;         /* of one target, for the MFU; 0 if unknown */
} Progress;

Progress progress_start(const char *label, const char *unit, int64_t done, int64_t total,
                        bool quiet_in_logs);

/* `targets` tokens or images have been scored since the last call. */
void progress_update(Progress *p, int64_t done, int64_t targets, double loss);
