/* train/cli/bench/profile.h: times each kernel of a step, and finds the roofline to compare it
 * with.
 *
 * Profiling swaps a stream's table of kernels for wrappers that time each call, so neither the
 * model nor the kernels need any code for it. The host waits for the device before and after every
 * call. On a GPU the times therefore include launch latency, and no kernels overlap. */
#pragma once

#include "model/model.h"
#include "optim/muon.h"

/* A device's roofline: FLOP/s for arithmetic, and bytes/s for memory traffic. NAN where unknown. */
typedef struct {
    double of[RESOURCE_COUNT];
} Ceilings;

/* A GPU's ceilings come from its attributes, for matmuls in `dtype`. A CPU's are measured in fp32
 * on the device's threads, with a buffer that is freed before this returns. */
bool ceilings_find(Ceilings *ceilings, Device *device, DType dtype, Error *err);

/* The total for one operation. Matmuls have a total for each shape. */
typedef struct {
    const char *name;
    Resource resource; /* the ceiling that should limit the operation */
    double work;       /* the fewest FLOPs, or bytes read and written, that could do the job */
    int64_t m, n, k;   /* of a matmul; 0 otherwise */
    bool offloaded;    /* ran on the host, under offload */
    int64_t calls;
    double seconds;
} OpTime;

enum { MAX_OP_TIMES = 128 }; /* a model's blocks are all alike, and no model needs half of these */

/* Adds `entry` to the matching row among the first `count`, or appends it. Returns the new count.
 */
int64_t op_times_add(OpTime *ops, int64_t count, OpTime entry);

typedef struct Profile Profile;

typedef struct {
    Kernels timed; /* must be first: the wrappers cast the stream's table back to a Timer */
    const Kernels *real;
    Profile *profile;
    double began;
} Timer;

struct Profile {
    const Model *model;
    const MuonScratch *muon;
    Timer on_device, on_host;
    OpTime ops[MAX_OP_TIMES];
    int64_t count;
};

/* Times every kernel that the model and its optimizer run between these two calls. */
void profile_start(Profile *profile, const Model *model, const MuonScratch *muon);
void profile_stop(Profile *profile);
