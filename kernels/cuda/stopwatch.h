/* kernels/cuda/stopwatch.h: adds up spells of a stream's time, which the GPU itself measures. */
#pragma once

#include "kernels/cuda/runtime.h"

/* The host reads a lap when it is this many ahead, which leaves the GPU plenty to do. */
enum { LAPS = 8 };

typedef struct {
    cudaEvent_t starts[LAPS], stops[LAPS];
    int64_t timed, read; /* laps */
    double seconds;      /* of those that have been read */
} Stopwatch;

bool stopwatch_open(Stopwatch *watch, Gpu *gpu, Arena *arena, Error *err);

/* A lap is the time that `s` takes over what is queued between these two. */
void stopwatch_start(Stopwatch *watch, Stream *s);
void stopwatch_stop(Stopwatch *watch, Stream *s);

/* All laps so far. It waits for those that are not over. */
double stopwatch_seconds(Stopwatch *watch, Gpu *gpu);
