/* kernels/comm/collectives.h: how the devices of several ranks exchange tensors.
 *
 * An exchange is queued on a stream, like a copy: what went wrong, a missed deadline included, is
 * reported when the host next waits. All ranks of a team queue the same exchanges in the same
 * order, and all exchanges of a device go on its `communicate` stream. */
#pragma once

#include "base/arena.h"

typedef struct Device Device;
typedef struct Event Event;
typedef struct Stream Stream;

/* Some of the job's ranks, in their order. */
typedef struct {
    int rank, size;
    void *handle; /* the back end's own */
} ProcessGroup;

typedef enum {
    ALL_GATHER,     /* `whole` gets every rank's `own`, one after another */
    REDUCE_SCATTER, /* `own` gets this rank's part of the sum of every rank's `whole` */
    ALL_REDUCE_SUM, /* `own` gets the sum of every rank's, with the same bits on all */
    ALL_REDUCE_MAX, /* the same with the largest of fp32 magnitudes, by their bits: a NaN wins */
    GATHER,         /* the root's `whole` gets every rank's `own`, which is apart from it */
    SCATTER,        /* `own` gets this rank's part of the root's `whole`, and is apart from it */
    BROADCAST,      /* `own` gets the root's */
} Collective;

static inline bool collective_has_root(Collective what) {
    return what >= GATHER;
}

typedef enum { OF_BYTES, OF_BF16, OF_F32, OF_F64 } Elements;

static inline int64_t elements_size(Elements elements) {
    return (int64_t)1 << elements;
}

/* One tensor of an exchange. `own` is apart from `whole`, or is exactly this rank's part of it. */
typedef struct {
    void *own;   /* `count` elements */
    void *whole; /* as many for each rank of the team, where the exchange has one */
    int64_t count;
    Elements elements;
    int root; /* a rank of the team, where the exchange has one */
} CommBuffer;

typedef struct {
    /* Every rank of the job calls this. Those that give the same `colour` become one team. */
    bool (*join)(ProcessGroup *group, Device *device, int colour, Arena *arena, Error *err);

    /* The parcels go out together, so none may overlap another; only a parcel's root uses its
     * `whole`. On a CPU, the team has at least two ranks. */
    void (*run)(Stream *s, const ProcessGroup *group, Collective what, const CommBuffer *buffers,
                int64_t count);

    /* Device.wait, for an event that follows an exchange: the time that `s` loses is counted. */
    void (*wait)(Stream *s, Event *event);

    /* The seconds that computing has waited for exchanges so far. Ask after `synchronize`. */
    double (*seconds_waited)(Device *device);
} Collectives;
