/* The runtime's answers about the driver and the GPUs. */
#include "tests/emulator/emulator.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int current;

int current_gpu() {
    return current;
}

cudaUUID_t gpu_identity(int gpu) {
    const int numbers[] = {gpu, settings().shares_gpus ? 0 : getpid()};
    cudaUUID_t uuid = {};
    memcpy(&uuid, numbers, sizeof numbers);
    return uuid;
}

static bool exists(int gpu) {
    return gpu >= 0 && gpu < settings().gpus;
}

cudaError_t cudaDriverGetVersion(int *version) {
    enum { CUDA_11_4 = 11040 };
    Missing missing = settings().missing;
    *version = missing == DRIVER ? 0 : missing == NEW_DRIVER ? CUDA_11_4 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    MAY_FAIL(cudaErrorInitializationError); /* which leaves the count unwritten */
    *count = (int)settings().gpus;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
    MAY_FAIL(cudaErrorDevicesUnavailable);
    if (!exists(gpu)) return failure(cudaErrorInvalidDevice);
    current = gpu;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int gpu) {
    MAY_FAIL(cudaErrorUnknown);
    if (!exists(gpu)) return failure(cudaErrorInvalidDevice);
    const Profile &profile = settings().profile;
    *properties = {};
    snprintf(properties->name, sizeof properties->name, "%s", profile.name);
    properties->uuid = gpu_identity(gpu);
    properties->major = profile.major;
    properties->minor = profile.minor;
    properties->multiProcessorCount = profile.processors;
    properties->memoryBusWidth = 5120;
    properties->totalGlobalMem = settings().memory;
    properties->sharedMemPerBlockOptin = profile.shared_kib << 10;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int gpu) {
    MAY_FAIL(cudaErrorUnknown);
    if (!exists(gpu)) return failure(cudaErrorInvalidDevice);
    const Profile &profile = settings().profile;
    switch (attribute) {
    case cudaDevAttrClockRate: *value = profile.kilohertz; break;
    case cudaDevAttrMemoryClockRate: *value = 2619000; break; /* an H100's, as is the bus */
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = profile.shared_kib << 10; break;
    default: broken("device attribute %d is not emulated", attribute);
    }
    return cudaSuccess;
}
