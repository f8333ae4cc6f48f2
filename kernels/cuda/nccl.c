/* Collectives between GPUs, by NCCL. The library is loaded only when there are several ranks.
 *
 * A collective that a dead or stalled rank never joins runs for ever, and so does any call that
 * blocks on it. So the communicators are non-blocking, and the host never sleeps on the GPU. It
 * polls, and on an error or at the deadline it aborts all communicators, which lets the streams
 * drain. */
#include <dlfcn.h>
#include <math.h>
#include <nccl.h>
#include <pthread.h>
#include <sched.h>
#include <time.h>

#include "base/machine.h"
#include "kernels/comm/ranks.h"
#include "kernels/cuda/runtime.h"

#define LIBRARY "libnccl.so.2"
#define QUOTED(text) #text
#define VERSION_OF(major, minor) QUOTED(major) "." QUOTED(minor)

/* Non-blocking communicators could hang, or race as they joined, in releases up to 2.26. */
enum { OLDEST_VERSION = NCCL_VERSION(2, 27, 0) };

// clang-format off
#define EACH_FUNCTION(X)                                                                           \
    X(ncclGetVersion) X(ncclGetErrorString) X(ncclGetLastError) X(ncclGetUniqueId)                 \
    X(ncclCommInitRankConfig) X(ncclCommGetAsyncError) X(ncclCommFinalize) X(ncclCommDestroy)      \
    X(ncclCommAbort) X(ncclGroupStart) X(ncclGroupEnd) X(ncclAllGather) X(ncclReduceScatter)       \
    X(ncclAllReduce) X(ncclBroadcast) X(ncclSend) X(ncclRecv)
// clang-format on

static const char JOINING[] = "joining the other ranks",
                  IN_COLLECTIVE[] = "a collective between GPUs";

/* A ProcessGroup's handle. */
typedef struct Communicator {
    Gpu *gpu;
    ncclComm_t comm; /* not to be used once the GPU has failed */
    struct Communicator *next;
} Communicator;

/* The GPU times each wait of the compute stream between two events. The host reads a wait's time
 * only when it is TIMERS waits ahead, which leaves the GPU plenty to do. */
enum { TIMERS = 8 };

struct Nccl {
#define DECLARE(function) __typeof__(function) *(function);
    EACH_FUNCTION(DECLARE)
    Communicator *communicators;
    bool aborted;
    bool leaving; /* the command is over, and a failure no longer concerns the others */
    cudaEvent_t starts[TIMERS], stops[TIMERS];
    int64_t waits_timed, waits_read;
    double seconds_waited; /* in the waits that have been read */
};

/* Records a cause that the ranks have agreed on, without rewording it as gpu_fail would. */
static void share_failure(Gpu *gpu, const Error *cause) {
    if (!gpu->failed) gpu->failure = *cause;
    gpu->failed = true;
}

/* After a remote error, the other rank's own error is the better one to report. */
static bool check(Gpu *gpu, ncclResult_t result, const char *what) {
    if (result == ncclSuccess || result == ncclInProgress) return true;
    const char *detail = gpu->nccl->ncclGetLastError(NULL);
    Error cause;
    error_set(&cause, ERROR_FAILURE, "NCCL failed in %s: %s%s%s", what,
              gpu->nccl->ncclGetErrorString(result), *detail ? "; " : "", detail);
    if (result == ncclRemoteError && !gpu->failed) ranks_give_up(&cause);
    share_failure(gpu, &cause);
    return false;
}

/* All in one NCCL group: an abort waits for its communicator's collectives, which may be queued
 * behind another communicator's. */
static void *abort_communicators(void *object) {
    const Gpu *gpu = object;
    const Nccl *nccl = gpu->nccl;
    (void)cudaSetDevice(gpu->number);
    (void)nccl->ncclGroupStart();
    for (const Communicator *communicator = nccl->communicators; communicator;
         communicator = communicator->next)
        if (communicator->comm) (void)nccl->ncclCommAbort(communicator->comm);
    (void)nccl->ncclGroupEnd();
    return NULL;
}

/* An abort stops the collectives at once, but may then wait until the host's other ranks abort too.
 * So those ranks are told first, and the abort runs on a thread that is abandoned if one is
 * stuck. */
static void abort_all(Gpu *gpu) {
    enum { PATIENCE_SECONDS = 3 };
    if (gpu->nccl->aborted) return;
    gpu->nccl->aborted = true;
    if (!gpu->nccl->leaving) ranks_fail(&gpu->failure);
    pthread_t thread;
    struct timespec limit = {time(NULL) + PATIENCE_SECONDS};
    if (pthread_create(&thread, NULL, abort_communicators, gpu) != 0)
        abort_communicators(gpu);
    else if (pthread_timedjoin_np(thread, NULL, &limit) != 0)
        (void)pthread_detach(thread);
}

/* Whether NCCL's threads are still working on a call. Any error of theirs fails the GPU. */
static bool is_busy(Gpu *gpu, const char *what) {
    bool busy = false;
    for (const Communicator *communicator = gpu->nccl->communicators; communicator;
         communicator = communicator->next) {
        ncclResult_t state = ncclSuccess;
        if (communicator->comm &&
            check(gpu, gpu->nccl->ncclCommGetAsyncError(communicator->comm, &state), what))
            check(gpu, state, what);
        busy |= state == ncclInProgress;
    }
    return busy;
}

typedef struct {
    const char *what;
    double last, seconds;
} Wait;

/* One iteration of a wait: false if the wait must end. A jump of the clock means that the job was
 * suspended, so it does not count towards the deadline. */
static bool may_wait(Gpu *gpu, Wait *wait) {
    sched_yield();
    double now = machine_seconds();
    wait->seconds += fmin(now - wait->last, 1);
    wait->last = now;
    Error cause;
    if (gpu->failed) return false;
    if (wait->seconds <= ranks()->deadline && ranks_are_well(&cause)) return true;
    error_set(&cause, ERROR_FAILURE, "waited %g s (--rank-timeout) for the GPU in %s",
              ranks()->deadline, wait->what);
    ranks_give_up(&cause); /* keeps the cause if the ranks have already agreed on one */
    share_failure(gpu, &cause);
    return false;
}

static bool abort_if_failed(Gpu *gpu, Error *err) {
    if (gpu->failed) abort_all(gpu);
    return gpu_report(gpu, cudaSuccess, NULL, err);
}

/* Waits for the event or, if there is none, for the stream. */
static bool poll_gpu(Gpu *gpu, cudaStream_t queue, cudaEvent_t event, Error *err) {
    for (Wait wait = {IN_COLLECTIVE, machine_seconds()}; !gpu->failed; may_wait(gpu, &wait)) {
        cudaError_t status = event ? cudaEventQuery(event) : cudaStreamQuery(queue);
        if (status != cudaErrorNotReady) {
            gpu_check(gpu, status, "queued work");
            break;
        }
        (void)cudaGetLastError(); /* or the next launch could take it for its own failure */
        is_busy(gpu, IN_COLLECTIVE);
    }
    return abort_if_failed(gpu, err);
}

static bool await(Device *device, Event *event, Error *err) {
    return poll_gpu((Gpu *)device, NULL, (cudaEvent_t)event, err);
}

static bool synchronize(Stream *s, Error *err) {
    return poll_gpu(gpu_of(s), queue_of(s), NULL, err);
}

/* Waits for a non-blocking call that NCCL may have handed to its threads. */
static bool complete(Gpu *gpu, ncclResult_t result, const char *what, Error *err) {
    Wait wait = {what, machine_seconds()};
    if (check(gpu, result, what) && result == ncclInProgress)
        while (is_busy(gpu, what) && may_wait(gpu, &wait)) continue;
    return abort_if_failed(gpu, err);
}

/* A clean shutdown needs all ranks, so after an error on any rank this one aborts instead. */
static void leave(void *object) {
    Communicator *communicator = object;
    Gpu *gpu = communicator->gpu;
    Nccl *nccl = gpu->nccl;
    nccl->leaving = true;
    Error err;
    if (!ranks_are_well(&err)) share_failure(gpu, &err);
    if (synchronize(&gpu->device.communicate, &err) && communicator->comm &&
        complete(gpu, nccl->ncclCommFinalize(communicator->comm), "leaving the other ranks", &err))
        (void)nccl->ncclCommDestroy(communicator->comm);
    Communicator **place = &nccl->communicators;
    while (*place != communicator) place = &(*place)->next;
    *place = communicator->next;
}

/* Sets the group's size and this rank's place in it. Returns the job rank of its first member. */
static int find_place(ProcessGroup *group, const int *colours) {
    int first = -1, own = ranks()->rank;
    for (int rank = 0; rank < ranks()->count; rank++) {
        if (colours[rank] != colours[own]) continue;
        if (group->size++ == 0) first = rank;
        group->rank += rank < own;
    }
    return first;
}

/* Each process group starts afresh from an id that its first rank makes. */
static bool join(ProcessGroup *group, Device *device, int colour, Arena *arena, Error *err) {
    Gpu *gpu = (Gpu *)device;
    const Nccl *nccl = gpu->nccl;
    int *colours = arena_array(arena, ranks()->count, sizeof *colours, err);
    ncclUniqueId id = {0}, *ids = arena_array(arena, ranks()->count, sizeof *ids, err);
    Communicator *communicator =
        colours && ids ? arena_array(arena, 1, sizeof *communicator, err) : NULL;
    if (!communicator) return false;
    *communicator = (Communicator){.gpu = gpu, .next = nccl->communicators};
    gpu->nccl->communicators = communicator;
    if (!arena_adopt(arena, leave, communicator, err) ||
        !ranks_gather(colours, &colour, sizeof colour, err))
        return false;
    *group = (ProcessGroup){.handle = communicator};
    int first = find_place(group, colours);
    if (group->rank == 0) check(gpu, nccl->ncclGetUniqueId(&id), JOINING);
    if (!abort_if_failed(gpu, err) || !ranks_gather(ids, &id, sizeof id, err)) return false;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclResult_t result = nccl->ncclCommInitRankConfig(&communicator->comm, group->size, ids[first],
                                                       group->rank, &config);
    return complete(gpu, result, JOINING, err);
}

static const ncclDataType_t TYPES[] = {[OF_BYTES] = ncclUint8,
                                       [OF_BF16] = ncclBfloat16,
                                       [OF_F32] = ncclFloat32,
                                       [OF_F64] = ncclFloat64};

static void send_or_receive(Gpu *gpu, const ProcessGroup *group, bool sends, void *data,
                            const CommBuffer *p, int peer) {
    ncclComm_t comm = ((const Communicator *)group->handle)->comm;
    cudaStream_t queue = queue_of(&gpu->device.communicate);
    size_t count = (size_t)p->count;
    if (gpu->failed) return;
    check(gpu,
          sends ? gpu->nccl->ncclSend(data, count, TYPES[p->elements], peer, comm, queue)
                : gpu->nccl->ncclRecv(data, count, TYPES[p->elements], peer, comm, queue),
          IN_COLLECTIVE);
}

/* A gather or a scatter is a message between the root and each rank, the root included. */
static void gather_or_scatter(Gpu *gpu, const ProcessGroup *group, Collective what,
                              const CommBuffer *p) {
    int64_t part = p->count * elements_size(p->elements);
    send_or_receive(gpu, group, what == GATHER, p->own, p, p->root);
    for (int peer = 0; group->rank == p->root && peer < group->size; peer++)
        send_or_receive(gpu, group, what == SCATTER, (char *)p->whole + peer * part, p, peer);
}

static ncclResult_t call_collective(const Nccl *nccl, Collective what, const CommBuffer *p,
                                    ncclComm_t comm, cudaStream_t queue) {
    ncclDataType_t type = TYPES[p->elements];
    size_t count = (size_t)p->count;
    if (what == ALL_GATHER) return nccl->ncclAllGather(p->own, p->whole, count, type, comm, queue);
    if (what == REDUCE_SCATTER)
        return nccl->ncclReduceScatter(p->whole, p->own, count, type, ncclSum, comm, queue);
    if (what == BROADCAST)
        return nccl->ncclBroadcast(p->own, p->own, count, type, p->root, comm, queue);
    if (what == ALL_REDUCE_SUM)
        return nccl->ncclAllReduce(p->own, p->own, count, type, ncclSum, comm, queue);
    /* As integers, magnitudes keep their order, and a NaN is above infinity. */
    return nccl->ncclAllReduce(p->own, p->own, count, ncclUint32, ncclMax, comm, queue);
}

/* An NCCL group reaches the stream only when it is complete, so this waits for that. An event
 * recorded any sooner would come before the collective. */
static void collective(Stream *s, const ProcessGroup *group, Collective what,
                       const CommBuffer *buffers, int64_t count) {
    Gpu *gpu = gpu_of(s);
    const Nccl *nccl = gpu->nccl;
    const Communicator *communicator = group->handle;
    Error ignored; /* the GPU keeps the error until the host next waits */
    cudaStream_t queue = next_in_queue(s);
    if (!abort_if_failed(gpu, &ignored) ||
        !complete(gpu, nccl->ncclGroupStart(), IN_COLLECTIVE, &ignored))
        return;
    for (const CommBuffer *p = buffers; p < buffers + count && !gpu->failed; p++)
        if (what == GATHER || what == SCATTER)
            gather_or_scatter(gpu, group, what, p);
        else
            check(gpu, call_collective(nccl, what, p, communicator->comm, queue), IN_COLLECTIVE);
    complete(gpu, nccl->ncclGroupEnd(), IN_COLLECTIVE, &ignored);
}

/* A failure stays with the GPU, which reports it at the host's next wait. */
static void read_oldest_timer(Gpu *gpu) {
    Nccl *nccl = gpu->nccl;
    int64_t timer = nccl->waits_read++ % TIMERS;
    float milliseconds = 0;
    Error ignored;
    if (await(&gpu->device, (Event *)nccl->stops[timer], &ignored) &&
        gpu_check(gpu, cudaEventElapsedTime(&milliseconds, nccl->starts[timer], nccl->stops[timer]),
                  "timing a wait"))
        nccl->seconds_waited += milliseconds / 1e3;
}

static void timed_wait(Stream *s, Event *event) {
    Nccl *nccl = gpu_of(s)->nccl;
    bool timed = s == &s->device->compute;
    if (timed && nccl->waits_timed - nccl->waits_read == TIMERS) read_oldest_timer(gpu_of(s));
    if (timed) s->device->record(s, (Event *)nccl->starts[nccl->waits_timed % TIMERS]);
    s->device->wait(s, event);
    if (timed) s->device->record(s, (Event *)nccl->stops[nccl->waits_timed++ % TIMERS]);
}

static double seconds_waited(Device *device) {
    Gpu *gpu = (Gpu *)device;
    while (gpu->nccl->waits_read < gpu->nccl->waits_timed) read_oldest_timer(gpu);
    return gpu->nccl->seconds_waited;
}

/* The library stays loaded: it registers kernels with the driver. */
static bool load_library(Nccl *nccl, Error *err) {
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library)
        return fail(
            err, "several GPUs need NCCL, which is not installed, or not on LD_LIBRARY_PATH (%s)",
            dlerror());
    int version = 0;
    if (!machine_function(&nccl->ncclGetVersion, library, "ncclGetVersion") ||
        nccl->ncclGetVersion(&version) != ncclSuccess || version < OLDEST_VERSION)
        return fail(err, LIBRARY " is older than NCCL 2.27, which several GPUs need");
#define FIND(function)                                                                             \
    &&(machine_function(&nccl->function, library, #function) ||                                    \
       fail(err, LIBRARY " has no function " #function))
    return true EACH_FUNCTION(FIND);
}

bool nccl_open(Gpu *gpu, Arena *arena, Error *err) {
    static const Collectives COLLECTIVES = {join, collective, timed_wait, seconds_waited};
    Nccl *nccl = arena_array(arena, 1, sizeof *nccl, err);
    if (!nccl || !load_library(nccl, err)) return false;
    for (int i = 0; i < TIMERS; i++)
        if (!(nccl->starts[i] = gpu_event(gpu, cudaEventDefault, arena, err)) ||
            !(nccl->stops[i] = gpu_event(gpu, cudaEventDefault, arena, err)))
            return false;
    if (!pacer_open(gpu, arena, err)) return false;
    gpu->nccl = nccl;
    gpu->device.collectives = &COLLECTIVES;
    gpu->device.await = await;
    gpu->device.synchronize = synchronize;
    return true;
}

const char *cuda_nccl_version(void) {
    return VERSION_OF(NCCL_MAJOR, NCCL_MINOR);
}
