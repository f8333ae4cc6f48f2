#include "kernels/memory.h"

#include "base/sanitizer.h"

const char *const PLACE_NAMES[PLACE_COUNT] = {"device", "pinned", "host"};
const char *const USE_NAMES[USE_COUNT] = {"weights", "gradients", "optimizer", "activations",
                                          "other"};

/* At least one byte follows each buffer, so that AddressSanitizer sees an overrun. The gap also
 * staggers buffers whose sizes are powers of two, which would otherwise compete for cache sets. */
static int64_t padded(int64_t bytes) {
    return round_up(size_add(bytes, 1), MEMORY_ALIGNMENT);
}

void memory_reserve(Memory *memory, void *address_slot, const char *name, Place place, Use use,
                    int64_t bytes) {
    if (memory->device->is_host) place = PLACE_DEVICE;
    Buffer *buffers = arena_grow(memory->arena, memory->buffers, memory->count, sizeof *buffers,
                                 &memory->failure);
    if (!buffers) {
        memory->failed = true;
        return;
    }
    buffers[memory->count++] =
        (Buffer){name, place, memory_total(memory, place), bytes, address_slot};
    memory->buffers = buffers;
    int64_t *uses = memory->bytes[place];
    uses[use] = size_add(uses[use], bytes);
    uses[USE_OTHER] = size_add(uses[USE_OTHER], padded(bytes) - bytes);
}

void memory_tensor(Memory *memory, Tensor *tensor, const char *name, Place place, Use use,
                   DType dtype, int64_t rows, int64_t cols) {
    *tensor = tensor_make(NULL, dtype, rows, cols);
    memory_reserve(memory, &tensor->data, name, place, use, tensor_bytes(*tensor));
}

void memory_workspace(Memory *memory, Device *device, Place place, KernelLimits limits) {
    device->workspace_size = device->compute.run->workspace_bytes(&device->compute, limits);
    memory_reserve(memory, &device->workspace, "the kernels' workspace", place, USE_OTHER,
                   device->workspace_size);
}

int64_t memory_total(const Memory *memory, Place place) {
    int64_t total = 0;
    for (Use use = 0; use < USE_COUNT; use++) total = size_add(total, memory->bytes[place][use]);
    return total;
}

bool memory_check(const Memory *memory, Error *err) {
    if (memory->failed) {
        *err = memory->failure;
        return false;
    }
    for (Place place = 0; place < PLACE_COUNT; place++)
        if (memory_total(memory, place) == SIZE_TOO_LARGE)
            return fail(err, "this needs more than 2^63 bytes; shrink the model or the batch");
    return true;
}

const Buffer *memory_largest(const Memory *memory) {
    const Buffer *largest = NULL;
    for (const Buffer *b = memory->buffers; b < memory->buffers + memory->count; b++)
        if (b->place == PLACE_DEVICE && (!largest || b->bytes > largest->bytes)) largest = b;
    return largest;
}

bool memory_allocate(Memory *memory, Error *err) {
    if (!memory_check(memory, err)) return false;
    Device *device = memory->device;
    for (Place place = 0; place < PLACE_COUNT; place++) {
        int64_t total = memory_total(memory, place);
        if (total == 0) continue;
        char *region = device->allocate(device, place, total, memory->arena, err);
        if (!region) return false;
        for (const Buffer *b = memory->buffers; b < memory->buffers + memory->count; b++) {
            if (b->place != place) continue;
            char *address = region + b->offset;
            memcpy(b->address_slot, &address, sizeof address);
            ASAN_POISON_MEMORY_REGION(address + b->bytes, padded(b->bytes) - b->bytes);
        }
    }
    return true;
}
