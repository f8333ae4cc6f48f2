/* The limits on a launch. They are checked when it is queued, and so in a dry run too. */
#include "tests/emulator/emulator.h"
#include "tests/emulator/kernel.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>

enum { SHARED_WITHOUT_ASKING = 48 << 10, MOST_ARGUMENT_BYTES = 4096 };

static std::map<const void *, size_t> shared_limits;

/* bf16 tensor cores and cp.async start at sm_80, so no code exists for older GPUs. */
static bool has_code() {
    return settings().profile.major >= 8;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int value) {
    MAY_FAIL(cudaErrorUnknown);
    if (!has_code()) return failure(cudaErrorNoKernelImageForDevice);
    const Profile &gpu = settings().profile;
    require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize,
            "function attribute %d is not emulated", attribute);
    require(value >= 0 && value <= gpu.shared_kib << 10,
            "%s asks for %d bytes of shared memory, and sm_%d%d allows %d KiB",
            kernel_name(kernel).c_str(), value, gpu.major, gpu.minor, gpu.shared_kib);
    shared_limits[kernel] = value;
    return cudaSuccess;
}

static bool fits(dim3 size, dim3 most) {
    return size.x >= 1 && size.y >= 1 && size.z >= 1 && size.x <= most.x && size.y <= most.y &&
           size.z <= most.z;
}

static void check_limits(const emulator::Launch &launch) {
    dim3 grid = launch.grid, block = launch.block;
    auto name = [&] { return kernel_name(launch.kernel); };
    require(fits(grid, {INT32_MAX, 65535, 65535}), "%s has a grid of %u x %u x %u blocks",
            name().c_str(), grid.x, grid.y, grid.z);
    require(fits(block, {1024, 1024, 64}) && block.x * block.y * block.z <= 1024,
            "%s has blocks of %u x %u x %u threads", name().c_str(), block.x, block.y, block.z);
    size_t limit = shared_limits.try_emplace(launch.kernel, SHARED_WITHOUT_ASKING).first->second;
    require(launch.shared_bytes <= limit,
            "%s takes %zu bytes of shared memory, and has not opted into more than %zu",
            name().c_str(), launch.shared_bytes, limit);
    require(launch.argument_bytes <= MOST_ARGUMENT_BYTES, "%s has %zu bytes of arguments, over %d",
            name().c_str(), launch.argument_bytes, MOST_ARGUMENT_BYTES);
}

/* A block has 65,536 registers, and without a bound nvcc may give each thread 255. */
static void check_bound(const emulator::Launch &launch) {
    enum { NO_OP = 0x90, ALWAYS_FITS = 256 };
    const uint8_t *code = (const uint8_t *)launch.kernel;
    int bound = 0, threads = launch.block.x * launch.block.y * launch.block.z;
    while (code[-1 - bound] == NO_OP) bound++;
    if (bound < emulator::LANES) /* no more than padding */
        require(threads <= ALWAYS_FITS, "%s needs __launch_bounds__ to be sure of %d threads",
                kernel_name(code).c_str(), threads);
    else
        require(threads <= bound, "%s has %d threads, beyond its __launch_bounds__",
                kernel_name(code).c_str(), threads);
}

void emulator::check_tensor(const void *start, int64_t bytes) {
    space_of(start, bytes, "a kernel's tensor");
}

/* The heap and the stacks lie higher than any size or count reaches, and a random word is most
 * unlikely to hit a page that is in use. */
static bool points_to_used_page(char *word) {
    static const uintptr_t page = sysconf(_SC_PAGESIZE);
    uintptr_t address = (uintptr_t)word;
    if (address >> 46 == 0 || address >> 48 != 0) return false;
    unsigned char state;
    return mincore(word - address % page, 1, &state) == 0 && state & 1;
}

/* On a CPU a kernel could follow any pointer, so its arguments are the place to catch one to
 * ordinary host memory. A pointer may be anywhere in a struct, so every word is suspected. */
void emulator::check_pointers(const void *kernel, const void *argument, size_t bytes) {
    for (size_t at = 0; at + sizeof(void *) <= bytes; at += sizeof(void *)) {
        char *word;
        memcpy(&word, (const char *)argument + at, sizeof word);
        require(is_emulated_memory(word) || !points_to_used_page(word),
                "%s is given pageable memory, which a GPU cannot reach, in byte %zu of an argument",
                kernel_name(kernel).c_str(), at);
    }
}

cudaError_t emulator::launch(cudaStream_t stream, Launch launch) {
    MAY_FAIL(cudaErrorLaunchOutOfResources);
    if (!has_code()) return failure(cudaErrorNoKernelImageForDevice);
    check_limits(launch);
    if (BOUNDS_ARE_KNOWN) check_bound(launch);
    count_launch(launch.kernel);
    enqueue(stream, {"launch", 0, [launch = std::move(launch)] { run_grid(launch); }});
    return cudaSuccess;
}
