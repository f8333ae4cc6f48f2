/* The two ways to go wrong: a broken contract aborts, and an honest failure returns its code. */
#include "tests/emulator/emulator.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <unordered_map>

void broken(const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "emulated GPU: %s%s\n", message, running_thread().c_str());
    fflush(NULL); /* the trace shows what led here */
    abort();
}

static std::unordered_map<const void *, const char *> handles;

void handle_add(const void *handle, const char *kind) {
    handles[handle] = kind;
    counts.handles++;
}

void handle_check(const void *handle, const char *kind) {
    auto found = handles.find(handle);
    require(found != handles.end() && strcmp(found->second, kind) == 0,
            "%p is no %s, or has been destroyed", handle, kind);
}

void handle_remove(const void *handle, const char *kind) {
    handle_check(handle, kind);
    handles.erase(handle);
    counts.handles--;
}

bool call_fails() {
    return ++counts.calls == settings().failing_call;
}

cudaError_t gpu_status() {
    Missing missing = settings().missing;
    if (missing == DRIVER || missing == NEW_DRIVER) return cudaErrorInsufficientDriver;
    return missing == GPU ? cudaErrorNoDevice : cudaSuccess;
}

static cudaError_t last_error;

cudaError_t failure(cudaError_t code) {
    return last_error = code;
}

cudaError_t cudaGetLastError() {
    cudaError_t code = last_error;
    last_error = cudaSuccess;
    return code;
}

struct Description {
    cudaError_t code;
    const char *name, *text;
};

#define NAMED(code) code, #code
static const Description DESCRIPTIONS[] = {
    {NAMED(cudaSuccess), "no error"},
    {NAMED(cudaErrorInvalidValue), "invalid argument"},
    {NAMED(cudaErrorMemoryAllocation), "out of memory"},
    {NAMED(cudaErrorInitializationError), "initialization error"},
    {NAMED(cudaErrorInvalidConfiguration), "invalid configuration argument"},
    {NAMED(cudaErrorInsufficientDriver),
     "CUDA driver version is insufficient for CUDA runtime version"},
    {NAMED(cudaErrorDevicesUnavailable), "CUDA-capable device(s) is/are busy or unavailable"},
    {NAMED(cudaErrorNoDevice), "no CUDA-capable device is detected"},
    {NAMED(cudaErrorInvalidDevice), "invalid device ordinal"},
    {NAMED(cudaErrorNoKernelImageForDevice),
     "no kernel image is available for execution on the device"},
    {NAMED(cudaErrorNotReady), "device not ready"},
    {NAMED(cudaErrorLaunchOutOfResources), "too many resources requested for launch"},
    {NAMED(cudaErrorLaunchFailure), "unspecified launch failure"},
    {NAMED(cudaErrorUnknown), "unknown error"},
};

static Description describe(cudaError_t code) {
    for (const Description &row : DESCRIPTIONS)
        if (row.code == code) return row;
    return {code, "unrecognized error code", "unrecognized error code"};
}

const char *cudaGetErrorName(cudaError_t code) {
    return describe(code).name;
}

const char *cudaGetErrorString(cudaError_t code) {
    return describe(code).text;
}
