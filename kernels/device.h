/* kernels/device.h: a processor with its own memory and queues of work.
 *
 * The contract is a GPU's, and code above this layer keeps to it on a CPU too:
 *  - The host never touches PLACE_DEVICE memory. Data crosses by `copy`, through PLACE_PINNED.
 *  - Work on one stream runs in order. Streams are ordered against one another by events alone.
 *  - The host may read a download, or reuse the source of an upload, only after `synchronize` or
 *    `await` has covered it.
 *  - Queueing never fails. What went wrong is reported when the host next waits. */
#pragma once

#include "base/arena.h"
#include "kernels/comm/collectives.h"
#include "kernels/kernels.h"

typedef enum { PLACE_DEVICE, PLACE_PINNED, PLACE_HOST, PLACE_COUNT } Place;

struct Stream {
    Device *device;
    const Kernels *run; /* as in s->run->matmul(s, ...) */
    void *queue;        /* the back end's own handle */
};

struct Device {
    const char *name;        /* as in --device */
    const char *description; /* for people */
    int64_t capacity;        /* bytes of PLACE_DEVICE memory */
    bool is_host;            /* all places are one memory */
    int threads;
    /* cuBLASLt wants the extents of a product to be multiples of this; 1 where any will do. */
    int64_t row_multiple;
    bool has_float8;                /* products; a host only emulates them */
    double peak_flops[DTYPE_COUNT]; /* of matrix products in that dtype; 0 where unknown */
    double peak_traffic;            /* bytes a second to and from its memory; likewise */
    Stream compute, upload, download, communicate; /* kernels run on the first alone */
    const Collectives *collectives;
    void *workspace;        /* the compute stream's scratch memory */
    int64_t workspace_size; /* at least workspace_bytes for the shapes that will come */

    /* Zeroed, aligned to 256 bytes, and owned by the pool. */
    void *(*allocate)(Device *device, Place place, int64_t bytes, Arena *arena, Error *err);
    void (*copy)(Stream *s, void *to, const void *from, int64_t bytes);
    void (*zero)(Stream *s, void *data, int64_t bytes);

    Event *(*create_event)(Device *device, Arena *arena, Error *err);
    void (*record)(Stream *s, Event *event); /* marks the work queued so far */
    void (*wait)(Stream *s, Event *event);   /* holds later work until the marked work is done */
    bool (*await)(Device *device, Event *event, Error *err); /* holds the host until then */
    bool (*synchronize)(Stream *s, Error *err);
};
