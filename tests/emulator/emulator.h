/* tests/emulator/emulator.h: what the parts of the emulated GPU share. See docs/emulator.md.
 * One host thread makes all the calls, and the GPU's work runs on that thread too. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdint.h>

#include <functional>
#include <string>

#include "base/error.h"

#define require(condition, ...) ((condition) ? (void)0 : broken(__VA_ARGS__))

/* For arithmetic on the emulator's own arrays, which the sanitizers would only slow down. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

typedef float Float4 __attribute__((vector_size(16), aligned(4)));

enum { NAN_BYTE = 0xff }; /* repeated, it is NaN in bf16, fp32 and fp64, and -1 as an id */

static inline bool is_aligned(const void *pointer, uint64_t alignment) {
    return (uintptr_t)pointer % alignment == 0;
}

/* settings.cpp: the environment, read at the first use. */

enum Missing { NOTHING, DRIVER, NEW_DRIVER, GPU, CUBLAS, NCCL, NEW_NCCL };
enum Order { FORWARD, REVERSE, SHUFFLED };

struct Profile {
    const char *name;
    int major, minor, processors, kilohertz;
    int shared_kib; /* the most that a block can opt into */
};

struct Settings {
    Profile profile;
    Missing missing;
    int64_t gpus, memory;
    bool shares_gpus;       /* with the other processes, rather than being shown its own */
    int64_t rank;           /* as mpirun says */
    uint64_t eager_streams; /* a bit for each stream whose work runs as soon as it is queued */
    bool random_streams;
    Order threads;
    uint64_t stream_seed, thread_seed;
    bool dry, no_algorithm, refuses_matmuls, no_keys;
    int64_t failing_call;
    int64_t cublas_version; /* 0 for that of the headers */
};
const Settings &settings();

/* errors.cpp */

/* The program broke a contract: says so in one line, and aborts. */
[[noreturn]] PRINTF_LIKE(1) void broken(const char *format, ...);

bool call_fails();                     /* counts a fallible call; true for the one chosen to fail */
cudaError_t failure(cudaError_t code); /* also keeps it for cudaGetLastError */
cudaError_t gpu_status();              /* whether there is a driver and a GPU */

/* Opens each fallible call of the runtime. */
#define MAY_FAIL(code)                                                                             \
    do {                                                                                           \
        if (gpu_status() != cudaSuccess) return failure(gpu_status());                             \
        if (call_fails()) return failure(code);                                                    \
    } while (0)

/* Streams, events and descriptors are looked up before they are followed. */
void handle_add(const void *handle, const char *kind);
void handle_check(const void *handle, const char *kind);
void handle_remove(const void *handle, const char *kind);

/* gpu.cpp */

int current_gpu();
cudaUUID_t gpu_identity(int gpu);

/* memory.cpp */

enum Space { PAGEABLE, ON_DEVICE, PINNED };

/* Where these bytes lie. They may not run past the end of an allocation, or be in a freed one. */
Space space_of(const void *start, int64_t bytes, const char *what);
bool is_emulated_memory(const void *address); /* in or near an allocation, live or not */

/* protection.cpp */

/* New pages between two that fault, or NULL. `bytes` is a multiple of PAGE. */
enum { PAGE = 64 << 10, HUGE_PAGE = 2 << 20 }; /* multiples of the page size on x86-64 and Arm */
char *map_guarded(int64_t bytes, const char *what, bool usable = true);
void retire_pages(char *start);      /* they fault from now on, and are never used again */
void protect_from_host(char *start); /* they fault unless the device is open */
void set_device_open(bool is_open);

/* streams.cpp */

struct Operation {
    const char *kind; /* for the trace */
    int64_t bytes;
    std::function<void()> run;
};
void enqueue(cudaStream_t stream, Operation operation);
int stream_number(cudaStream_t stream); /* refuses the default stream */
void finish_all_streams();

/* The moment when a stream has done so many steps. With no stream, it has always been reached. */
struct Point {
    CUstream_st *stream;
    int64_t steps;
};
bool has_reached(Point point); /* runs all that can run towards it; if that is not enough, dozes */
void wait_until(Point point);

/* An operation that other processes take part in. STRANDED is for one of them having gone. */
enum Progress { DONE, WAITING, STRANDED };
struct Meeting {
    std::function<Progress()> advance; /* called until it is done, and never blocks */
    std::function<bool()> is_awaited;  /* some process has begun it */
};
Point enqueue_meeting(cudaStream_t stream, int64_t bytes, Meeting meeting); /* gives its end */

/* A GPU would go on while its host waits for other processes, and they may depend on that. */
extern "C" void attend_meetings();

/* threads.cpp */

/* For messages: which thread of which kernel is running, or "" between kernels. */
std::string running_thread();

/* report.cpp */

struct Counts {
    int64_t device_bytes, peak_bytes, pinned_bytes, pinned_peak_bytes, handles;
    int64_t calls, launches, gemms, host_syncs, bytes_up, bytes_down, bytes_sent;
    int64_t float8_gemms, fast_gemms;
};
extern Counts counts;
void count_launch(const void *kernel);
void trace(int stream, const char *kind, int64_t bytes);

/* symbols.cpp */

std::string kernel_name(const void *kernel);
