/* kernels/memory.h: memory is planned first, then allocated once.
 *
 *   1. At start-up, each part of the program reserves the buffers that it will need, giving a name,
 *      a size, and the pointer that should receive the address.
 *   2. Now the totals are exact, although nothing large exists yet. `nibble plan` stops here.
 *   3. memory_allocate makes one allocation for each Place, and fills in all the pointers.
 *
 * A training step allocates nothing. */
#pragma once

#include "kernels/device.h"

typedef enum {
    USE_WEIGHTS,
    USE_GRADIENTS,
    USE_OPTIMIZER,
    USE_ACTIVATIONS,
    USE_OTHER,
    USE_COUNT,
} Use;

enum { MEMORY_ALIGNMENT = 256 };

extern const char *const PLACE_NAMES[PLACE_COUNT];
extern const char *const USE_NAMES[USE_COUNT];

typedef struct {
    const char *name;
    Place place;
    int64_t offset, bytes;
    void *address_slot;
} Buffer;

typedef struct {
    Device *device;
    Arena *arena;
    Buffer *buffers;
    int64_t count;
    int64_t bytes[PLACE_COUNT][USE_COUNT];
    bool failed; /* a reservation could not be recorded; memory_check reports `failure` */
    Error failure;
} Memory;

/* `address_slot` points to a pointer of any type, and must stay where it is until allocation. */
void memory_reserve(Memory *memory, void *address_slot, const char *name, Place place, Use use,
                    int64_t bytes);

/* Sets the shape of *tensor now. Its `data` is filled in by memory_allocate. */
void memory_tensor(Memory *memory, Tensor *tensor, const char *name, Place place, Use use,
                   DType dtype, int64_t rows, int64_t cols);

/* Reserves the scratch memory that this device's kernels need for shapes within the limits. */
void memory_workspace(Memory *memory, Device *device, Place place, KernelLimits limits);

/* Fails if a reservation could not be recorded, or if a total overflows 64 bits. */
bool memory_check(const Memory *memory, Error *err);

int64_t memory_total(const Memory *memory, Place place);
const Buffer *memory_largest(const Memory *memory); /* on the device */

/* Every buffer starts as zeros. */
bool memory_allocate(Memory *memory, Error *err);
