/* train/cli/bench/profile.h: where a step's time goes.
 *
 * A stream is given a table of kernels that times each call and passes it on, so neither the model
 * nor the kernels know that they are watched. The host waits for the device around every call:
 * on a GPU, a launch's latency counts, and nothing overlaps. */
#pragma once

#include "model/model.h"
#include "optim/muon.h"

/* The calls of one operation. Those of a matrix product are kept apart by shape. */
typedef struct {
    const char *name;
    Resource resource; /* that should limit it */
    double work;       /* the least that it needs of that: operations, or bytes read and written */
    int64_t m, n, k;   /* of a product; 0 otherwise */
    bool at_home;      /* it ran on the host, under offload */
    int64_t calls;
    double seconds;
} Lap;

enum { MOST_LAPS = 128 }; /* a model's blocks are all alike, and none has half as many */

typedef struct Profile Profile;

typedef struct {
    Kernels timed; /* first, so that a stream's table leads here */
    const Kernels *real;
    Profile *profile;
    double began;
} Tap;

struct Profile {
    const Model *model;
    const Muon *muon;
    Tap on_device, at_home;
    Lap laps[MOST_LAPS];
    int64_t count;
};

/* Adds up all that the model and its optimizer run between these two. */
void profile_start(Profile *profile, const Model *model, const Muon *muon);
void profile_stop(Profile *profile);

/* Adds `lap` to its like among the first `count` of `laps`, or appends it. Returns the new count.
 */
int64_t laps_add(Lap *laps, int64_t count, Lap lap);
