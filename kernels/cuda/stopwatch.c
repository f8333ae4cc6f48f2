#include "kernels/cuda/stopwatch.h"

bool stopwatch_open(Stopwatch *watch, Gpu *gpu, Arena *arena, Error *err) {
    for (int i = 0; i < LAPS; i++)
        if (!(watch->starts[i] = gpu_event(gpu, cudaEventDefault, arena, err)) ||
            !(watch->stops[i] = gpu_event(gpu, cudaEventDefault, arena, err)))
            return false;
    return true;
}

/* A failure stays with the GPU, which reports it at the host's next wait. */
static void read_oldest(Stopwatch *watch, Gpu *gpu) {
    int64_t lap = watch->read++ % LAPS;
    float milliseconds = 0;
    Error kept;
    if (gpu->device.await(&gpu->device, (Event *)watch->stops[lap], &kept) &&
        gpu_check(gpu, cudaEventElapsedTime(&milliseconds, watch->starts[lap], watch->stops[lap]),
                  "timing a wait"))
        watch->seconds += milliseconds / 1e3;
}

void stopwatch_start(Stopwatch *watch, Stream *s) {
    if (watch->timed - watch->read == LAPS) read_oldest(watch, gpu_of(s));
    s->device->record(s, (Event *)watch->starts[watch->timed % LAPS]);
}

void stopwatch_stop(Stopwatch *watch, Stream *s) {
    s->device->record(s, (Event *)watch->stops[watch->timed++ % LAPS]);
}

double stopwatch_seconds(Stopwatch *watch, Gpu *gpu) {
    while (watch->read < watch->timed) read_oldest(watch, gpu);
    return watch->seconds;
}
