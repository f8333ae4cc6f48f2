/* The GPU as a Device: finding it, and its memory, streams and events. */
#include "kernels/cuda/runtime.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/machine.h"
#include "base/text.h"
#include "base/threads.h"

enum { OLDEST_GENERATION = 8 }; /* the first with bf16 tensor cores and asynchronous copies */
enum { OLDEST_WITH_FLOAT8 = 89 };

static const Kernels CUDA_KERNELS = {
    .name = "cuda",
    .workspace_bytes = cuda_workspace_bytes,
    .convert = cuda_convert,
    .convert_all = cuda_convert_all,
    .scale = cuda_scale,
    .mirror = cuda_mirror,
    .fill_normal = cuda_fill_normal,
    .add_sum = cuda_add_sum,
    .matmul = cuda_matmul,
    .find_amax = cuda_find_amax,
    .tensor_scaled_decode = cuda_tensor_scaled_decode,
    .tensor_scaled_encode = cuda_tensor_scaled_encode,
    .float8_cast = cuda_float8_cast,
    .float8_matmul = cuda_float8_matmul,
    .sum_rows = cuda_sum_rows,
    .embedding_forward = cuda_embedding_forward,
    .embedding_backward = cuda_embedding_backward,
    .norm_forward = cuda_norm_forward,
    .norm_backward = cuda_norm_backward,
    .head_norm_forward = cuda_head_norm_forward,
    .head_norm_backward = cuda_head_norm_backward,
    .activation_forward = cuda_activation_forward,
    .activation_backward = cuda_activation_backward,
    .rope = cuda_rope,
    .dropout = cuda_dropout,
    .attention_forward = cuda_attention_forward,
    .attention_backward = cuda_attention_backward,
    .cross_entropy = cuda_cross_entropy,
    .sum_factored_stats = cuda_sum_factored_stats,
    .adam_update = cuda_adam_update,
    .muon_look_ahead = cuda_muon_look_ahead,
    .muon_descend = cuda_muon_descend,
};

bool gpu_fail(Gpu *gpu, const char *what, const char *cause) {
    if (!gpu->failed)
        error_set(&gpu->failure, ERROR_FAILURE, "the GPU failed in %s: %s", what, cause);
    gpu->failed = true;
    return false;
}

bool gpu_check(Gpu *gpu, cudaError_t status, const char *what) {
    if (status == cudaSuccess) return true;
    (void)cudaGetLastError(); /* clears the error, or the next launch would report it */
    return gpu_fail(gpu, what, cudaGetErrorString(status));
}

bool gpu_report(Gpu *gpu, cudaError_t status, const char *what, Error *err) {
    gpu_check(gpu, status, what);
    if (gpu->failed) *err = gpu->failure;
    return !gpu->failed;
}

static void copy(Stream *s, void *to, const void *from, int64_t bytes) {
    gpu_check(gpu_of(s),
              cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyDefault, next_in_queue(s)),
              "a copy");
}

static void zero(Stream *s, void *data, int64_t bytes) {
    gpu_check(gpu_of(s), cudaMemsetAsync(data, 0, (size_t)bytes, next_in_queue(s)),
              "clearing memory");
}

static void record(Stream *s, Event *event) {
    gpu_check(gpu_of(s), cudaEventRecord((cudaEvent_t)event, next_in_queue(s)),
              "recording an event");
}

static void wait_for(Stream *s, Event *event) {
    gpu_check(gpu_of(s), cudaStreamWaitEvent(next_in_queue(s), (cudaEvent_t)event, 0),
              "ordering its streams");
}

static bool await(Device *device, Event *event, Error *err) {
    return gpu_report((Gpu *)device, cudaEventSynchronize((cudaEvent_t)event), "queued work", err);
}

static bool synchronize(Stream *s, Error *err) {
    return gpu_report(gpu_of(s), cudaStreamSynchronize(queue_of(s)), "queued work", err);
}

/* These two run when a command is over, so their errors are ignored. They synchronise first, since
 * work may still be queued: an upload for a step that never came, or whatever followed an error. */
static void free_on_gpu(void *data) {
    (void)cudaDeviceSynchronize();
    (void)cudaFree(data);
}

static void unpin(void *data) {
    (void)cudaDeviceSynchronize();
    (void)cudaHostUnregister(data);
}

/* Runs before those two, which would hang behind a collective that another rank never joins. */
static void finish_collectives(void *object) {
    Device *device = object;
    Error ignored;
    (void)device->synchronize(&device->communicate, &ignored);
}

static void destroy_event(void *event) {
    (void)cudaEventDestroy(event);
}

static void destroy_stream(void *queue) {
    (void)cudaStreamDestroy(queue);
}

cudaEvent_t gpu_event(Gpu *gpu, unsigned flags, Arena *arena, Error *err) {
    cudaEvent_t event = NULL;
    cudaError_t status = cudaEventCreateWithFlags(&event, flags);
    if (status == cudaSuccess && !arena_adopt(arena, destroy_event, event, err)) return NULL;
    return gpu_report(gpu, status, "making an event", err) ? event : NULL;
}

static Event *create_event(Device *device, Arena *arena, Error *err) {
    return (Event *)gpu_event((Gpu *)device, cudaEventDisableTiming, arena, err);
}

enum { PAGE = 4096, MANY_PAGES = 1 << 14 };

static void touch_pages(Worker *w, const void *args) {
    volatile char *data = *(void *const *)args;
    EACH_TASK(page, w) data[page * PAGE] = 0;
}

/* Linux takes a page from the NUMA node of the core that first touches it, so several threads
 * spread a large range over the sockets. */
static void make_resident(void *data, int64_t bytes) {
    int64_t pages = ceil_div(bytes, PAGE);
    parallel_for(pages < MANY_PAGES ? 1 : machine_threads(THIS_MACHINE, 1), pages, touch_pages,
                 &data);
}

/* The host updates offloaded state in place, so pinned memory is made of huge pages, as in a CPU
 * run. cudaHostAlloc would give small pages, all on the NUMA node of the core that touched them. */
static void *allocate(Device *device, Place place, int64_t bytes, Arena *arena, Error *err) {
    bool pinned = place == PLACE_PINNED;
    void *data = NULL;
    if (place != PLACE_DEVICE && !(data = machine_pages(bytes, arena, err))) return NULL;
    if (place == PLACE_HOST) return data;
    if (pinned) make_resident(data, bytes);
    cudaError_t status = pinned ? cudaHostRegister(data, (size_t)bytes, cudaHostRegisterDefault)
                                : cudaMalloc(&data, (size_t)bytes);
    if (status != cudaSuccess) {
        (void)cudaGetLastError(); /* the GPU itself is still sound */
        error_set(err, ERROR_FAILURE, "cannot allocate %s %s: %s (see `nibble plan`)",
                  show_bytes(bytes).text, pinned ? "of pinned host memory" : "on the GPU",
                  cudaGetErrorString(status));
        return NULL;
    }
    if (!arena_adopt(arena, pinned ? unpin : free_on_gpu, data, err)) return NULL;
    if (device->collectives && !arena_adopt(arena, finish_collectives, device, err)) return NULL;
    if (pinned) return data;
    zero(&device->compute, data, bytes);
    return device->synchronize(&device->compute, err) ? data : NULL;
}

bool gpu_adopt_stream(Gpu *gpu, Stream *s, cudaStream_t queue, Arena *arena, Error *err) {
    *s = (Stream){&gpu->device, &CUDA_KERNELS, queue};
    return arena_adopt(arena, destroy_stream, queue, err);
}

/* Non-blocking, so that nothing another library puts on the default stream can hold them up. */
static bool open_stream(Stream *s, Gpu *gpu, Arena *arena, Error *err) {
    cudaStream_t queue = NULL;
    cudaError_t status = cudaStreamCreateWithFlags(&queue, cudaStreamNonBlocking);
    return gpu_report(gpu, status, "making a stream", err) &&
           gpu_adopt_stream(gpu, s, queue, arena, err);
}

bool cuda_count_gpus(int *count, Error *err) {
    int driver = 0;
    cudaError_t status = cudaGetDeviceCount(count);
    if (status == cudaErrorInsufficientDriver && cudaDriverGetVersion(&driver) == cudaSuccess &&
        driver > 0)
        return fail(err,
                    "the NVIDIA driver is for CUDA %d.%d, and this build needs one for CUDA %d",
                    driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary)
        return fail(err, "no NVIDIA driver is installed");
    if (status == cudaErrorNoDevice || (status == cudaSuccess && *count == 0))
        return fail(err, "the NVIDIA driver sees no GPU%s",
                    getenv("CUDA_VISIBLE_DEVICES") ? " among CUDA_VISIBLE_DEVICES" : "");
    return status == cudaSuccess ||
           fail(err, "the NVIDIA driver does not start: %s", cudaGetErrorString(status));
}

/* Dense FLOPs per clock and SM, with fp32 accumulation, from NVIDIA's data sheets. GeForce GPUs run
 * bf16 matmuls with fp32 accumulation at half the speed of their professional counterparts. */
static void estimate_peaks(Device *device, const struct cudaDeviceProp *gpu, int kilohertz) {
    static const struct {
        int capability;
        double fp32, bf16;
    } rates[] = {{80, 128, 2048}, {86, 256, 1024},  {89, 256, 1024},
                 {90, 256, 4096}, {100, 256, 8192}, {120, 256, 1024}};
    double clocks = 1e3 * kilohertz * gpu->multiProcessorCount;
    for (int64_t i = 0; i < COUNT(rates); i++) {
        if (rates[i].capability != 10 * gpu->major + gpu->minor) continue;
        device->peak_flops[DTYPE_F32] = clocks * rates[i].fp32;
        device->peak_flops[DTYPE_BF16] =
            clocks * rates[i].bf16 / (strstr(gpu->name, "GeForce") ? 2 : 1);
    }
}

/* Only a launch shows whether the binary has code that this GPU can run. */
static bool try_a_kernel(Gpu *gpu, Error *err) {
    Stream *s = &gpu->device.compute;
    Tensor nothing = tensor_make(NULL, DTYPE_F32, 0, 1);
    cuda_convert(s, nothing, nothing);
    return synchronize(s, err) ||
           fail(err, "%s cannot run this build, which is for " BUILT_FOR " (%s)",
                gpu->device.description, err->message);
}

static bool start_gpu(Gpu *gpu, int index, Arena *arena, Error *err) {
    Device *d = &gpu->device;
    struct cudaDeviceProp properties;
    int kilohertz = 0, memory_kilohertz = 0;
    size_t free_bytes = 0, all_bytes = 0;
    if (!gpu_report(gpu, cudaGetDeviceProperties(&properties, index), "naming itself", err) ||
        !(d->description = arena_format(arena, err, "cuda:%d, %s (sm_%d%d)", index, properties.name,
                                        properties.major, properties.minor)))
        return false;
    if (properties.major < OLDEST_GENERATION)
        return fail(err, "%s has no bf16 tensor cores, and nibble's kernels need sm_80 or later",
                    d->description);
    if (!gpu_report(gpu, cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, index),
                    "giving its clock rate", err) ||
        !gpu_report(gpu,
                    cudaDeviceGetAttribute(&memory_kilohertz, cudaDevAttrMemoryClockRate, index),
                    "giving its memory's clock rate", err) ||
        !gpu_report(gpu, cudaSetDevice(index), "starting", err) ||
        !open_stream(&d->compute, gpu, arena, err) || !open_stream(&d->upload, gpu, arena, err) ||
        !open_stream(&d->download, gpu, arena, err) || !try_a_kernel(gpu, err) ||
        !(gpu->blas = blas_open(arena, err)) ||
        !gpu_report(gpu, cudaMemGetInfo(&free_bytes, &all_bytes), "counting its memory", err))
        return false;
    /* Leaves memory for code: the driver loads each kernel, cuBLASLt's too, on first use. */
    d->capacity = (int64_t)free_bytes - size_min((int64_t)free_bytes >> 30, 8) * (64 << 20);
    gpu->capability = 10 * properties.major + properties.minor;
    d->has_float8 = gpu->capability >= OLDEST_WITH_FLOAT8;
    gpu->number = index;
    gpu->uuid = properties.uuid;
    estimate_peaks(d, &properties, kilohertz);
    d->peak_traffic = 2e3 * memory_kilohertz * properties.memoryBusWidth / 8; /* double data rate */
    return true;
}

Device *cuda_open(int index, Arena *arena, Error *err) {
    int count = 0;
    if (!cuda_count_gpus(&count, err)) return NULL;
    if (index >= count) {
        error_set(err, ERROR_FAILURE, "there is no such GPU: the last here is cuda:%d", count - 1);
        return NULL;
    }
    Gpu *gpu = arena_array(arena, 1, sizeof *gpu, err);
    if (!gpu) return NULL;
    gpu->device = (Device){
        .name = "cuda",
        .row_multiple = CUDA_ROW_MULTIPLE,
        .allocate = allocate,
        .copy = copy,
        .zero = zero,
        .create_event = create_event,
        .record = record,
        .wait = wait_for,
        .await = await,
        .synchronize = synchronize,
    };
    return start_gpu(gpu, index, arena, err) ? &gpu->device : NULL;
}

const char *cuda_version(void) {
    static char text[160];
    snprintf(text, sizeof text, "%d.%d for " BUILT_FOR, CUDART_VERSION / 1000,
             CUDART_VERSION % 1000 / 10);
    return text;
}
