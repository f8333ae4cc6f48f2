/* The limits on a launch. They are checked when it is queued, and so in a dry run too. */
#include "tests/emulator/emulator.h"
#include "tests/emulator/kernel.h"

#include <map>

enum { SHARED_WITHOUT_ASKING = 48 << 10, MOST_ARGUMENT_BYTES = 4096 };

static std::map<const void *, size_t> shared_limits;

/* bf16 tensor cores and cp.async start at sm_80, so no code exists for older cards. */
static bool has_code() {
    return settings().profile.major >= 8;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int value) {
    MAY_FAIL(cudaErrorUnknown);
    if (!has_code()) return failure(cudaErrorNoKernelImageForDevice);
    const Profile &card = settings().profile;
    require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize,
            "function attribute %d is not emulated", attribute);
    require(value >= 0 && value <= card.shared_kib << 10,
            "%s asks for %d bytes of shared memory, and sm_%d%d allows %d KiB",
            kernel_name(kernel).c_str(), value, card.major, card.minor, card.shared_kib);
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

/* On a CPU a kernel could follow any pointer, so its arguments are the place to catch this. */
void emulator::check_reachable(const void *kernel, const void *start, int64_t bytes) {
    require(!start || space_of(start, bytes, "a kernel's argument") != PAGEABLE,
            "%s is given pageable memory, which a card cannot reach", kernel_name(kernel).c_str());
}

cudaError_t emulator::launch(cudaStream_t stream, Launch launch) {
    MAY_FAIL(cudaErrorLaunchOutOfResources);
    if (!has_code()) return failure(cudaErrorNoKernelImageForDevice);
    check_limits(launch);
    count_launch(launch.kernel);
    enqueue(stream, {"launch", 0, [launch = std::move(launch)] { run_grid(launch); }});
    return cudaSuccess;
}
