/* Cases, and the traffic between the host and the devices. */
#include <stdarg.h>
#include <stdio.h>

#include "base/sanitizer.h"
#include "kernels/selftest/stock.h"

enum { MOST_BLOCKS = 256, LEAST_ARENA = 4 << 20, SPOILED_BYTES = 64 << 10 };
enum { LARGE_TWIN = 40 << 20, FULL_SIZE_ARENA = 1 << 30 };

typedef struct {
    char *data;
    int64_t size, used;
} Region;

typedef struct {
    Device *device;
    Region data, mirrors, workspace;
    char *fence;       /* guard bytes, straight after the workspace */
    char *guard_bytes; /* pinned: SPOILED_BYTES of them, then room to read the fence back */
    bool busy;         /* work has been queued since the last wait */
} Side;

typedef struct Stock {
    Side sides[MOST_SIDES];
    Block blocks[MOST_BLOCKS];
    int64_t block_count;
    char label[200];
} Stock;

Bench *bench_open(Device *reference, Device *const runs[MOST_RUNS], Arena *arena, Error *err) {
    Bench *b = arena_array(arena, 1, sizeof *b, err);
    if (!b || !(b->stock = arena_array(arena, 1, sizeof *b->stock, err))) return NULL;
    b->arena = arena;
    b->on_gpu = !runs[0]->is_host;
    for (; b->sides < MOST_SIDES && (b->sides == 0 || runs[b->sides - 1]); b->sides++) {
        Side *side = &b->stock->sides[b->sides];
        Device *device = side->device = b->sides == 0 ? reference : runs[b->sides - 1];
        side->guard_bytes =
            device->allocate(device, PLACE_PINNED, SPOILED_BYTES + ALIGNMENT, arena, err);
        if (!side->guard_bytes) return NULL;
        memset(side->guard_bytes, GUARD_BYTE, SPOILED_BYTES);
    }
    return b;
}

/* Takes back the case's memory, whether or not the devices still work. */
static void clear(Bench *b) {
    Stock *stock = b->stock;
    for (int i = 0; i < b->sides; i++) {
        Side *side = &stock->sides[i];
        Error ignored; /* only a case that has already failed leaves a side busy */
        if (side->busy) side->device->synchronize(&side->device->compute, &ignored);
        for (const Block *block = stock->blocks; block < stock->blocks + stock->block_count;
             block++)
            ASAN_UNPOISON_MEMORY_REGION(block->data[i] + block->bytes, ALIGNMENT);
        if (side->fence) ASAN_UNPOISON_MEMORY_REGION(side->fence + ALIGNMENT, ALIGNMENT);
        side->data.used = side->mirrors.used = side->workspace.used = 0;
        side->busy = false;
        side->fence = side->device->workspace = NULL;
        side->device->workspace_size = 0;
    }
    stock->block_count = 0;
}

void bench_fail(Bench *b, const char *format, ...) {
    char what[sizeof b->problem.message];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    error_set(&b->problem, ERROR_FAILURE, "%s: %s", b->stock->label, what);
    clear(b);
    longjmp(b->on_failure, 1);
}

static void copy(Side *side, void *to, const void *from, int64_t bytes) {
    side->device->copy(&side->device->compute, to, from, bytes);
    side->busy = true;
}

static void finish(Bench *b, Side *side) {
    if (side->busy && !side->device->synchronize(&side->device->compute, &b->problem))
        bench_fail(b, "%s", b->problem.message);
    side->busy = false;
}

/* A gap follows. An arena that is full gives way to a larger one, so allocations are few.
 * None is ever freed, so the cases of full size all get one arena that holds the largest of them.
 */
static char *take(Bench *b, Device *device, Region *region, Place place, int64_t bytes) {
    bytes = round_up(bytes, ALIGNMENT) + ALIGNMENT;
    if (region->used + bytes > region->size) {
        int64_t size = size_max(bytes, size_max(2 * region->size, LEAST_ARENA));
        if (bytes > LARGE_TWIN) size = size_max(size, FULL_SIZE_ARENA);
        char *data = device->allocate(device, place, size, b->arena, &b->problem);
        if (!data) bench_fail(b, "%s", b->problem.message);
        *region = (Region){data, size};
    }
    region->used += bytes;
    return region->data + region->used - bytes;
}

/* Its start is spoiled, for a kernel that expects zeros there, and its end is fenced. */
static void lend_workspace(Bench *b, Side *side, KernelLimits limits) {
    Device *device = side->device;
    int64_t bytes = device->compute.run->workspace_bytes(&device->compute, limits);
    device->workspace = take(b, device, &side->workspace, PLACE_DEVICE, bytes + ALIGNMENT);
    device->workspace_size = bytes;
    side->fence = (char *)device->workspace + bytes;
    if (bytes > 0) copy(side, device->workspace, side->guard_bytes, size_min(bytes, SPOILED_BYTES));
    copy(side, side->fence, side->guard_bytes, ALIGNMENT);
    ASAN_POISON_MEMORY_REGION(side->fence + ALIGNMENT, ALIGNMENT);
}

void bench_end_case(Bench *b) {
    for (Side *side = b->stock->sides; side < b->stock->sides + b->sides && side->fence; side++) {
        char *seen = side->guard_bytes + SPOILED_BYTES;
        copy(side, seen, side->fence, ALIGNMENT);
        finish(b, side);
        if (memcmp(seen, side->guard_bytes, ALIGNMENT) != 0)
            bench_fail(b, "wrote past the end of the workspace");
    }
    clear(b);
}

void bench_case(Bench *b, KernelLimits limits, const char *format, ...) {
    static const char *const layouts[] = {"unaligned", "aligned to 16", "aligned to 256"};
    bench_end_case(b);
    char *label = b->stock->label;
    int used = snprintf(label, sizeof b->stock->label, "%s, ", layouts[b->layout]);
    va_list args;
    va_start(args, format);
    vsnprintf(label + used, sizeof b->stock->label - (size_t)used, format, args);
    va_end(args);
    for (int i = 0; i < b->sides; i++) lend_workspace(b, &b->stock->sides[i], limits);
}

Block *bench_block(Bench *b, int64_t bytes) {
    Stock *stock = b->stock;
    assert(b->sides > 1 && stock->block_count < MOST_BLOCKS);
    Block block = {.bytes = bytes, .changed = true};
    for (int i = 0; i < b->sides; i++) {
        Side *side = &stock->sides[i];
        block.data[i] = take(b, side->device, &side->data, PLACE_DEVICE, bytes);
        block.mirror[i] =
            i == 0 ? block.data[0] : take(b, side->device, &side->mirrors, PLACE_PINNED, bytes);
    }
    for (int i = 0; i < b->sides; i++) ASAN_POISON_MEMORY_REGION(block.data[i] + bytes, ALIGNMENT);
    memset(block.data[0], GUARD_BYTE, (size_t)bytes);
    stock->blocks[stock->block_count] = block;
    return &stock->blocks[stock->block_count++];
}

static void upload(Bench *b, Block *block) {
    for (int i = 1; i < b->sides; i++) {
        Side *side = &b->stock->sides[i];
        if (block->uploaded) finish(b, side); /* the last upload may still be reading the mirror */
        memcpy(block->mirror[i], block->data[0], (size_t)block->bytes);
        copy(side, block->data[i], block->mirror[i], block->bytes);
    }
    block->changed = false;
    block->uploaded = true;
}

Stream *bench_stream(Bench *b, int side) {
    Stock *stock = b->stock;
    for (Block *block = stock->blocks; block < stock->blocks + stock->block_count; block++)
        if (block->changed) upload(b, block);
    stock->sides[side].busy = true;
    return &stock->sides[side].device->compute;
}

void bench_download(Bench *b, const Block *block) {
    assert(!block->changed);
    Side *sides = b->stock->sides;
    for (int i = 1; i < b->sides; i++)
        copy(&sides[i], block->mirror[i], block->data[i], block->bytes);
    for (int i = 1; i < b->sides; i++) finish(b, &sides[i]);
}
