/* Device and pinned memory: allocation, copies and fills. */
#include "tests/emulator/emulator.h"

#include <sanitizer/asan_interface.h>
#include <string.h>

#include <map>

#include "base/sizes.h"

enum { ALIGNMENT = 256 }; /* all that CUDA promises */

struct Allocation {
    char *pages; /* NULL if they are the program's own, which it has registered */
    int64_t bytes;
    Space space;
    int gpu;
    bool freed;
};

static std::map<const char *, Allocation> allocations;

/* The allocation that has this address in its pages or in its guard, and its bytes from
 * there on. */
static const Allocation *find(const void *address, int64_t *left) {
    auto after = allocations.upper_bound((const char *)address);
    if (after == allocations.begin()) return NULL;
    const auto &[start, allocation] = *--after;
    uintptr_t offset = (uintptr_t)address - (uintptr_t)start;
    if (offset >= (uintptr_t)round_up(allocation.bytes, allocation.pages ? 1 : PAGE) +
                      (allocation.pages ? PAGE : 0))
        return NULL;
    *left = allocation.bytes - (int64_t)offset;
    return &allocation;
}

bool is_emulated_memory(const void *address) {
    int64_t left;
    return find(address, &left);
}

Space space_of(const void *start, int64_t bytes, const char *what) {
    int64_t left;
    const Allocation *allocation = find(start, &left);
    if (!allocation) return PAGEABLE;
    require(!allocation->freed, "%s has been freed", what);
    require(bytes >= 0 && bytes <= left, "%s runs %ld bytes past the end of its allocation", what,
            bytes - left);
    return allocation->space;
}

/* It ends as near to a guard page as its alignment allows. */
static cudaError_t allocate(void **out, int64_t bytes, Space space) {
    require(bytes > 0, "an allocation of %ld bytes", bytes);
    if (bytes > 1LL << 46) return failure(cudaErrorMemoryAllocation);
    bool on_device = space == ON_DEVICE, dry = settings().dry;
    int64_t size = round_up(bytes, on_device && bytes >= HUGE_PAGE / 2 ? HUGE_PAGE : PAGE);
    char *pages =
        map_guarded(size, on_device ? "device memory" : "pinned memory", !(on_device && dry));
    if (!pages) return failure(cudaErrorMemoryAllocation);
    char *start = pages + size - round_up(bytes, ALIGNMENT);
    if (!dry) memset(pages, NAN_BYTE, size);
    if (!dry && on_device) protect_from_host(pages);
    ASAN_POISON_MEMORY_REGION(pages, start - pages);
    ASAN_POISON_MEMORY_REGION(start + bytes, pages + size - (start + bytes));
    allocations[start] = {pages, bytes, space, current_gpu()};
    (on_device ? counts.device_bytes : counts.pinned_bytes) += bytes;
    counts.peak_bytes = std::max(counts.peak_bytes, counts.device_bytes);
    counts.pinned_peak_bytes = std::max(counts.pinned_peak_bytes, counts.pinned_bytes);
    *out = start;
    return cudaSuccess;
}

static cudaError_t release(void *start, Space space, const char *call) {
    if (!start) return cudaSuccess;
    auto found = allocations.find((const char *)start);
    require(found != allocations.end() && found->second.space == space && found->second.pages &&
                !found->second.freed,
            "%s of %p, which is not a live allocation of that kind", call, start);
    finish_all_streams(); /* as the real calls do */
    Allocation &allocation = found->second;
    allocation.freed = true;
    retire_pages(allocation.pages);
    (space == ON_DEVICE ? counts.device_bytes : counts.pinned_bytes) -= allocation.bytes;
    return cudaSuccess;
}

static size_t free_bytes() {
    int64_t left = settings().memory;
    for (const auto &[start, a] : allocations)
        if (a.space == ON_DEVICE && a.gpu == current_gpu() && !a.freed) left -= a.bytes;
    return left;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    MAY_FAIL(cudaErrorUnknown);
    *free = free_bytes();
    *total = settings().memory;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **out, size_t bytes) {
    MAY_FAIL(cudaErrorMemoryAllocation);
    if (bytes > free_bytes()) return failure(cudaErrorMemoryAllocation);
    return allocate(out, bytes, ON_DEVICE);
}

cudaError_t cudaHostAlloc(void **out, size_t bytes, unsigned flags) {
    MAY_FAIL(cudaErrorMemoryAllocation);
    require(!(flags & cudaHostAllocWriteCombined),
            "the host is slow to read write-combined memory");
    return allocate(out, bytes, PINNED);
}

cudaError_t cudaHostRegister(void *start, size_t size, unsigned flags) {
    MAY_FAIL(cudaErrorMemoryAllocation);
    require(flags == cudaHostRegisterDefault, "cudaHostRegister with flags %#x", flags);
    require(size > 0 && !allocations.count((char *)start), "memory is pinned twice, or is empty");
    allocations[(char *)start] = {NULL, (int64_t)size, PINNED, current_gpu()};
    counts.pinned_bytes += (int64_t)size;
    counts.pinned_peak_bytes = std::max(counts.pinned_peak_bytes, counts.pinned_bytes);
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *start) {
    auto found = allocations.find((const char *)start);
    require(found != allocations.end() && !found->second.pages, "%p was never registered", start);
    finish_all_streams();
    counts.pinned_bytes -= found->second.bytes;
    allocations.erase(found);
    return cudaSuccess;
}

cudaError_t cudaFree(void *start) {
    return release(start, ON_DEVICE, "cudaFree");
}

cudaError_t cudaFreeHost(void *start) {
    return release(start, PINNED, "cudaFreeHost");
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    MAY_FAIL(cudaErrorUnknown);
    int64_t bytes = size;
    Space target = space_of(to, bytes, "a copy's target");
    Space source = space_of(from, bytes, "a copy's source");
    require(target != PAGEABLE && source != PAGEABLE, "a copy of pageable memory, which may block");
    require(target == ON_DEVICE || source == ON_DEVICE, "a copy from host to host, which blocks");
    require((char *)to + bytes <= from || (const char *)from + bytes <= to,
            "a copy overlaps itself");
    bool up = source == PINNED, down = target == PINNED;
    cudaMemcpyKind actual = up     ? cudaMemcpyHostToDevice
                            : down ? cudaMemcpyDeviceToHost
                                   : cudaMemcpyDeviceToDevice;
    require(kind == cudaMemcpyDefault || kind == actual, "a copy names the wrong direction");
    if (up) counts.bytes_up += bytes;
    if (down) counts.bytes_down += bytes;
    const char *name = up ? "upload" : down ? "download" : "copy";
    enqueue(stream, {name, bytes, [=] { memcpy(to, from, size); }});
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    MAY_FAIL(cudaErrorUnknown);
    int64_t bytes = size;
    require(space_of(to, bytes, "a memset") == ON_DEVICE, "a memset of host memory");
    enqueue(stream, {"memset", bytes, [=] { memset(to, value, size); }});
    return cudaSuccess;
}
