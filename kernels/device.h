/* kernels/device.h: a processor with its own memory and streams of work.
 *
 * The interface is CUDA's in miniature. Code above this layer follows its rules on a CPU too, which
 * is why one model runs on both:
 *   - The host never touches PLACE_DEVICE memory. Data crosses by `copy`, through PLACE_PINNED.
 *   - Work on one stream runs in order. Only events order one stream against another.
 *   - The host may read a download, or reuse the source of an upload, only after `synchronize` or
 *     `await` has covered that copy.
 *   - Queueing never fails. An error is reported when the host next waits. */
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
    bool is_host;            /* a CPU: every Place is the same memory */
    int threads;
    /* cuBLASLt wants a matmul's dimensions to be multiples of this; 1 where any size will do. */
    int64_t row_multiple;
    bool has_float8;                /* float8 matmuls; a CPU emulates them */
    bool int16_is_faster;           /* than its float matmul; only a CPU has one in int16 */
    double peak_flops[DTYPE_COUNT]; /* of matmuls in that dtype; 0 if unknown */
    double peak_traffic;            /* memory bandwidth in bytes a second; 0 if unknown */
    Stream compute, upload, download, communicate; /* kernels run on `compute` only */
    const Collectives *collectives;
    void *workspace;        /* the compute stream's scratch memory */
    int64_t workspace_size; /* at least workspace_bytes for the shapes that will come */

    /* Zeroed, aligned to 256 bytes, and owned by the arena. */
    void *(*allocate)(Device *device, Place place, int64_t bytes, Arena *arena, Error *err);
    void (*copy)(Stream *s, void *to, const void *from, int64_t bytes);
    void (*zero)(Stream *s, void *data, int64_t bytes);

    Event *(*create_event)(Device *device, Arena *arena, Error *err);
    void (*record)(Stream *s, Event *event); /* marks the work queued so far */
    void (*wait)(Stream *s, Event *event);   /* later work on `s` waits for the marked work */
    bool (*await)(Device *device, Event *event, Error *err); /* the host waits for it */
    bool (*synchronize)(Stream *s, Error *err);
};
