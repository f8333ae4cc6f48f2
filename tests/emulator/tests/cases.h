/* tests/emulator/tests/cases.h: shows that the emulator bites.
 *
 * A case is a small CUDA program with a bug that can be switched on. It runs twice under the same
 * settings, each time in a process of its own: as written it must succeed, and with the bug it must
 * die with the symptom on standard error. */
#pragma once

#include <string>
#include <vector>

#include "tests/emulator/include/kernels/cuda/hardware.cuh"

struct Case {
    void (*program)();
    const char *name;     /* of the bug */
    const char *symptom;  /* null if there is no bug to plant, and the program runs once */
    const char *settings; /* as in "STREAMS=eager CARD=sm_86", or null */
    bool needs_sanitizers;
};
extern const std::vector<Case> CASES; /* each suite has its own */

bool planted(const char *bug);

/* The symptom of a bug that spoils the result and breaks no rule. */
#define WRONG "wrong result"
#define want(condition) ((condition) ? (void)0 : wrong_result(#condition, __FILE__, __LINE__))
#define ok(call) want((call) == 0)
[[noreturn]] void wrong_result(const char *condition, const char *file, int line);
[[noreturn]] void skip_case(const char *reason);

/* Runs the program in a child, and returns the file that NIBBLE_EMULATOR_<setting> named to it. */
std::string file_written_by(void (*program)(), const char *setting);

template <typename T> static T *on_device(int64_t count) {
    void *data;
    ok(cudaMalloc(&data, count * sizeof(T)));
    return (T *)data;
}

template <typename T> static T *pinned(int64_t count) {
    void *data;
    ok(cudaHostAlloc(&data, count * sizeof(T), cudaHostAllocDefault));
    return (T *)data;
}

static inline cudaStream_t new_stream() {
    cudaStream_t stream;
    ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static inline cudaEvent_t new_event() {
    cudaEvent_t event;
    ok(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
}

template <typename T> static void copy(cudaStream_t on, T *to, const T *from, int64_t count) {
    ok(cudaMemcpyAsync(to, from, count * sizeof(T), cudaMemcpyDefault, on));
}

/* A new device array, whose element i will be value(i). */
template <typename T, typename F> static T *uploaded(cudaStream_t on, int64_t count, F value) {
    T *here = pinned<T>(count), *there = on_device<T>(count);
    for (int64_t i = 0; i < count; i++) here[i] = value(i);
    copy(on, there, here, count);
    return there;
}

template <typename T> static T *downloaded(cudaStream_t on, const T *there, int64_t count) {
    T *here = pinned<T>(count);
    copy(on, here, there, count);
    ok(cudaStreamSynchronize(on));
    return here;
}

/* Runs a kernel that takes nothing but its output, and returns that. */
template <typename T>
static T *result_of(void (*kernel)(T *), int64_t count, dim3 grid, dim3 block, size_t shared = 0) {
    cudaStream_t stream = new_stream();
    T *out = on_device<T>(count);
    ok(enqueue_kernel(kernel, grid, block, shared, stream, out));
    return downloaded(stream, out, count);
}
