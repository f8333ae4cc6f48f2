/* Keeps the host from running far ahead of a GPU that exchanges with others.
 *
 * The driver queues about a thousand operations, and then a launch blocks with no deadline. Behind
 * an exchange that a stalled rank never joins, the host would never come to heed --rank-timeout. So
 * each stream gets a mark after every so many operations, and the host polls for an older mark
 * before it goes on. The GPU still has two spans of work ahead of it, and is never left idle. */
#include "kernels/cuda/runtime.h"

enum { SPAN = 128, MARKS = 3, STREAMS = 4 }; /* one operation of cuBLASLt may be two kernels */

struct Pacer {
    int64_t queued[STREAMS];
    cudaEvent_t marks[STREAMS][MARKS];
};

bool pacer_open(Gpu *gpu, Arena *arena, Error *err) {
    Pacer *pacer = arena_array(arena, 1, sizeof *pacer, err);
    if (!pacer) return false;
    for (int stream = 0; stream < STREAMS; stream++)
        for (int mark = 0; mark < MARKS; mark++)
            if (!(pacer->marks[stream][mark] = gpu_event(gpu, cudaEventDisableTiming, arena, err)))
                return false;
    gpu->pacer = pacer;
    return true;
}

static int number_of(const Stream *s) {
    const Device *d = s->device;
    const Stream *others[STREAMS - 1] = {&d->upload, &d->download, &d->communicate};
    for (int i = 0; i < COUNT(others); i++)
        if (s->queue == others[i]->queue) return 1 + i;
    return 0;
}

/* A failure stays with the GPU, which reports it at the host's next wait. */
cudaStream_t next_in_queue(Stream *s) {
    Gpu *gpu = gpu_of(s);
    if (!gpu->pacer || gpu->failed) return queue_of(s);
    int stream = number_of(s);
    int64_t queued = ++gpu->pacer->queued[stream];
    if (queued % SPAN != 0) return queue_of(s);
    cudaEvent_t mark = gpu->pacer->marks[stream][queued / SPAN % MARKS];
    Error kept;
    if (gpu->device.await(&gpu->device, (Event *)mark, &kept))
        gpu_check(gpu, cudaEventRecord(mark, queue_of(s)), "recording an event");
    return queue_of(s);
}
