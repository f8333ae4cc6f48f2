#include "train/cli/bench/ceilings.h"

#include <math.h>

#include "base/machine.h"
#include "kernels/cpu/cpu.h"

enum {
    TRIES = 6,                /* the best counts: whatever else runs can only slow one down */
    LEAST_ROOM = 256 << 20,   /* bytes: several times any cache that a few cores share */
    ROOM_A_THREAD = 32 << 20, /* and that many do */
};

static double best_rate(Stream *s, Resource resource, Tensor room) {
    double best = 0;
    for (int i = 0; i < TRIES; i++) {
        double began = machine_seconds(), work = cpu_kernel_set(0)->probe(s, resource, room);
        best = fmax(best, work / (machine_seconds() - began));
    }
    return best;
}

static bool measure(Ceilings *ceilings, Device *device, Error *err) {
    int64_t bytes = size_max(LEAST_ROOM / device->threads, ROOM_A_THREAD);
    Tensor room = tensor_make(NULL, DTYPE_F32, device->threads, round_up(bytes / 4, 1024));
    Arena arena = {0};
    room.data = machine_pages(tensor_bytes(room), &arena, err);
    /* Writing comes first: until then, all the pages are one page of zeros. */
    const Resource order[] = {REWRITING, READING, ARITHMETIC};
    for (int64_t i = 0; room.data && i < COUNT(order); i++)
        ceilings->of[order[i]] = best_rate(&device->compute, order[i], room);
    arena_free(&arena);
    return room.data != NULL;
}

static double if_known(double peak) {
    return peak > 0 ? peak : NAN;
}

bool ceilings_find(Ceilings *ceilings, Device *device, DType dtype, Error *err) {
    if (device->is_host) return measure(ceilings, device, err);
    *ceilings = (Ceilings){{[ARITHMETIC] = if_known(device->peak_flops[dtype]),
                            [READING] = if_known(device->peak_traffic),
                            [REWRITING] = if_known(device->peak_traffic)}};
    return true;
}
