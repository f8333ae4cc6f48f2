/* Keeps the host from running far ahead of a GPU that takes part in collectives.
 *
 * The driver queues about a thousand operations, and after that a launch blocks with no deadline.
 * Behind a collective that a stalled rank never joins, the host would then never notice
 * --rank-timeout. So an event is recorded on each stream after every SPAN operations, and the host
 * polls for an older event before it goes on. The GPU still has two spans of work queued, so it
 * never idles. */
#include "kernels/cuda/runtime.h"

enum { SPAN = 128, EVENTS = 3, STREAMS = 4 }; /* one operation of cuBLASLt may be two kernels */

struct Pacer {
    int64_t queued[STREAMS];
    cudaEvent_t events[STREAMS][EVENTS];
};

bool pacer_open(Gpu *gpu, Arena *arena, Error *err) {
    Pacer *pacer = arena_array(arena, 1, sizeof *pacer, err);
    if (!pacer) return false;
    for (int stream = 0; stream < STREAMS; stream++)
        for (int event = 0; event < EVENTS; event++)
            if (!(pacer->events[stream][event] =
                      gpu_event(gpu, cudaEventDisableTiming, arena, err)))
                return false;
    gpu->pacer = pacer;
    return true;
}

/* A failure stays with the GPU, which reports it at the host's next wait. */
cudaStream_t next_in_queue(Stream *s) {
    Gpu *gpu = gpu_of(s);
    if (!gpu->pacer || gpu->failed) return queue_of(s);
    const Device *d = s->device;
    int stream = s->queue == d->upload.queue        ? 1
                 : s->queue == d->download.queue    ? 2
                 : s->queue == d->communicate.queue ? 3
                                                    : 0;
    int64_t queued = ++gpu->pacer->queued[stream];
    if (queued % SPAN != 0) return queue_of(s);
    cudaEvent_t event = gpu->pacer->events[stream][queued / SPAN % EVENTS];
    Error ignored;
    if (gpu->device.await(&gpu->device, (Event *)event, &ignored))
        gpu_check(gpu, cudaEventRecord(event, queue_of(s)), "recording an event");
    return queue_of(s);
}
