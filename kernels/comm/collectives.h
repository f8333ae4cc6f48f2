/* kernels/comm/collectives.h: all-gather, reduce-scatter and the like, between the ranks' devices.
 *
 * A collective is queued on a stream, like a copy. An error, a missed deadline included, is
 * reported when the host next waits. All ranks of a process group queue the same collectives in the
 * same order, and always on their device's `communicate` stream. */
#pragma once

#include "base/arena.h"

typedef struct Device Device;
typedef struct Event Event;
typedef struct Stream Stream;

/* A subset of the job's ranks, in the order of their ranks. `rank` counts within the group. */
typedef struct {
    int rank, size;
    void *handle; /* the back end's own */
} ProcessGroup;

typedef enum {
    ALL_GATHER,     /* `whole` gets every rank's `own`, one after another */
    REDUCE_SCATTER, /* `own` gets this rank's part of the sum of every rank's `whole` */
    ALL_REDUCE_SUM, /* `own` gets the sum of every rank's, with the same bits on all */
    ALL_REDUCE_MAX, /* the same with the maximum of fp32 magnitudes; a NaN wins */
    GATHER,         /* the root's `whole` gets every rank's `own`; not in place */
    SCATTER,        /* `own` gets this rank's part of the root's `whole`; not in place */
    BROADCAST,      /* `own` gets the root's */
} Collective;

static inline bool collective_has_root(Collective what) {
    return what == GATHER || what == SCATTER || what == BROADCAST;
}

typedef enum { OF_BYTES, OF_BF16, OF_F32, OF_F64 } Elements;

static inline int64_t elements_size(Elements elements) {
    return (int64_t)1 << elements;
}

/* One tensor of a collective. `own` is outside `whole`, or is exactly this rank's part of it. */
typedef struct {
    void *own; /* `count` elements */
    /* `count` elements for each rank of the group; unused by all-reduce and broadcast */
    void *whole;
    int64_t count;
    Elements elements;
    int root; /* a rank of the group, for gather, scatter and broadcast */
} CommBuffer;

typedef struct {
    /* Called by all ranks. As in MPI_Comm_split, those with the same `colour` form one group. */
    bool (*join)(ProcessGroup *group, Device *device, int colour, Arena *arena, Error *err);

    /* One collective over several buffers at once, so no two may overlap. In a gather or scatter,
     * only the root uses `whole`. On a CPU, the group must have at least two ranks. */
    void (*run)(Stream *s, const ProcessGroup *group, Collective what, const CommBuffer *buffers,
                int64_t count);

    /* Device.wait for an event after a collective. Also counts the time that `s` loses. */
    void (*wait)(Stream *s, Event *event);

    /* How long the compute stream has waited for collectives so far. Call after `synchronize`. */
    double (*seconds_waited)(Device *device);
} Collectives;
