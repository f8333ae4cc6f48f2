/* The settings that stage a failure, and those that report on a run. */
#include "tests/emulator/tests/cases.h"

#include <cublasLt.h>
#include <dlfcn.h>

static __global__ void nothing() {}

template <cudaError_t CODE> static int driver_after_failure() {
    int count = -7, version = -7;
    void *data;
    want(cudaGetDeviceCount(&count) == CODE && count == -7);
    want(cudaHostAlloc(&data, 1, 0) == CODE);
    ok(cudaDriverGetVersion(&version));
    return version;
}

static void no_driver() {
    want(driver_after_failure<cudaErrorInsufficientDriver>() == 0);
    want(strcmp(cudaGetErrorName((cudaError_t)35), "cudaErrorInsufficientDriver") == 0);
}

static void old_driver() {
    int version = driver_after_failure<cudaErrorInsufficientDriver>();
    want(version > 0 && version / 1000 < CUDART_VERSION / 1000);
}

static void no_gpu() {
    want(driver_after_failure<cudaErrorNoDevice>() == CUDART_VERSION);
}

static void no_cublas() {
    want(!dlopen(("libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR)).c_str(), RTLD_NOW));
    want(strstr(dlerror(), "libcublasLt") && !dlerror());
    void *other = dlopen("libm.so.6", RTLD_NOW);
    want(other && dlsym(other, "cos") && dlclose(other) == 0);
}

static void two_old_gpus() {
    int count;
    cudaDeviceProp gpu;
    want(cudaGetDeviceCount(&count) == cudaSuccess && count == 2);
    want(cudaSetDevice(2) == cudaErrorInvalidDevice && cudaGetLastError() != cudaSuccess);
    ok(cudaGetDeviceProperties(&gpu, 1));
    want(gpu.major == 7 && gpu.minor == 5 && strstr(gpu.name, "Emulated"));
    want(enqueue_kernel(nothing, 1, 1, 0, new_stream()) == cudaErrorNoKernelImageForDevice);
}

static void small_memory() {
    size_t left, all;
    void *data;
    char *most = on_device<char>((1 << 20) - 100);
    want(cudaMemGetInfo(&left, &all) == cudaSuccess && left == 100 && all == 1 << 20);
    want(cudaMalloc(&data, 101) == cudaErrorMemoryAllocation);
    /* As on a GPU, the next launch takes the blame for an error that nobody collected. */
    want(enqueue_kernel(nothing, 1, 1, 0, new_stream()) == cudaErrorMemoryAllocation);
    ok(cudaMalloc(&data, 100));
    ok(cudaFree(most));
    want(cudaMemGetInfo(&left, &all) == cudaSuccess && left == (1 << 20) - 100);
}

static __global__ void must_not_run() {
    want(false);
}

static void dry_run() {
    const int64_t bytes = 80LL << 30;
    cudaStream_t stream = new_stream();
    char *there = on_device<char>(bytes);
    ok(cudaMemsetAsync(there, 1, bytes, stream));
    ok(enqueue_kernel(must_not_run, 1, 1, 0, stream));
    want(downloaded(stream, there, bytes)[bytes - 1] == 0);
    ok(cudaFree(there));
}

static void third_call_fails() {
    cudaStream_t stream = new_stream();
    ok(enqueue_kernel(nothing, 1, 1, 0, stream));
    want(enqueue_kernel(must_not_run, 1, 1, 0, stream) == cudaErrorLaunchOutOfResources);
    ok(cudaStreamSynchronize(stream));
}

static void some_work() {
    cudaStream_t first = new_stream(), second = new_stream();
    cudaEvent_t event = new_event();
    char *there = on_device<char>(1000), *here = pinned<char>(300);
    copy(second, there, here, 30);
    ok(cudaEventRecord(event, second));
    ok(cudaStreamWaitEvent(first, event, 0));
    ok(enqueue_kernel(nothing, 1, 1, 0, first));
    ok(cudaMemsetAsync(there, 0, 5, first));
    copy(first, there + 10, there, 10);
    copy(first, here, there, 20);
    ok(cudaEventSynchronize(event));
    ok(cudaStreamSynchronize(first));
    ok(cudaFree(there));
    ok(cudaEventDestroy(event));
}

static void report() {
    want(file_written_by(some_work, "REPORT") ==
         R"({"peak_bytes": 1000, "pinned_peak_bytes": 300, "leaked_bytes": 300, )"
         R"("leaked_handles": 2, "calls": 14, "launches": 1, "gemms": 0, )"
         R"("float8_gemms": 0, "fast_gemms": 0, "host_syncs": 2, )"
         R"("bytes_up": 30, "bytes_down": 20, "bytes_sent": 0, "kernels": {"nothing": 1}})"
         "\n");
}

static void trace() {
    want(file_written_by(some_work, "TRACE") == "1 upload 30\n1 record 0\n0 wait 0\n0 launch 0\n"
                                                "0 memset 5\n0 copy 10\n0 download 20\n"
                                                "1 sync 0\n0 sync 0\n");
}

static void spelling() {
    ok(setenv("NIBBLE_EMULATOR_STREAMS", planted("a misspelt schedule") ? "egaer" : "eager", true));
    ok(setenv("NIBBLE_EMULATOR_MEMORY", planted("an unknown unit") ? "1GB" : "1GiB", true));
    new_stream();
}

const std::vector<Case> CASES = {
    {no_driver, "no driver", NULL, "CARD=no-driver"},
    {old_driver, "an old driver", NULL, "CARD=old-driver"},
    {no_gpu, "no GPU", NULL, "CARD=no-card"},
    {no_cublas, "no cuBLASLt", NULL, "CARD=no-cublas"},
    {two_old_gpus, "two old GPUs", NULL, "CARD=sm_75 CARDS=2"},
    {small_memory, "a limit on memory", NULL, "MEMORY=1MiB"},
    {dry_run, "a dry run touches nothing", NULL, "DRY=1"},
    {third_call_fails, "one call fails", NULL, "FAIL=3"},
    {report, "the report"},
    {trace, "the trace"},
    {spelling, "a misspelt schedule", "NIBBLE_EMULATOR_STREAMS cannot be 'egaer'"},
    {spelling, "an unknown unit", "NIBBLE_EMULATOR_MEMORY cannot be '1GB'"},
};
