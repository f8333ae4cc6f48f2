/* train/cli/bench/report.h: what `nibble bench` has measured, as text or as JSON. */
#pragma once

#include "train/cli/bench/profile.h"
#include "train/trainer.h"

typedef struct {
    const Config *config;
    double step, update; /* median seconds */

    /* With --profile. */
    Ceilings of_device, of_host; /* of_host: the optimizer's device, only under offload */
    Profile profile;
    int64_t profiled_steps;
    double profiled_seconds; /* their total */
} Timings;

bool report_timings(const Timings *timings, const Trainer *t, Arena *arena, Error *err);
