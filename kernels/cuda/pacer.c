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

bool pacer_open(Card *card, Pool *pool, Error *err) {
    Pacer *pacer = pool_array(pool, 1, sizeof *pacer, err);
    if (!pacer) return false;
    for (int stream = 0; stream < STREAMS; stream++)
        for (int mark = 0; mark < MARKS; mark++)
            if (!(pacer->marks[stream][mark] = card_event(card, cudaEventDisableTiming, pool, err)))
                return false;
    card->pacer = pacer;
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
    Card *card = card_of(s);
    if (!card->pacer || card->failed) return queue_of(s);
    int stream = number_of(s);
    int64_t queued = ++card->pacer->queued[stream];
    if (queued % SPAN != 0) return queue_of(s);
    cudaEvent_t mark = card->pacer->marks[stream][queued / SPAN % MARKS];
    Error kept;
    if (card->device.await(&card->device, (Event *)mark, &kept))
        card_check(card, cudaEventRecord(mark, queue_of(s)), "recording an event");
    return queue_of(s);
}
