/* Streams and events, and the choice of when queued work runs.
 *
 * An eager stream's work runs when it is queued. All other work runs only when something that must
 * run depends on it. So if nothing orders operation b after an earlier a, the schedule in which b's
 * stream alone is eager runs b first; and if nothing makes the host wait for a, the lazy schedule
 * lets the host pass it. */
#include "tests/emulator/emulator.h"

#include <deque>
#include <random>
#include <vector>

/* The moment when a stream has done so many steps. With no stream, it has always been reached. */
struct Point {
    CUstream_st *stream;
    int64_t steps;
};

struct Step {
    Point after;
    std::function<void()> run;
};

struct CUstream_st {
    int number;
    int64_t done;
    std::deque<Step> pending;
    bool destroyed;
};

struct CUevent_st {
    Point recorded;
};

static std::deque<CUstream_st> streams; /* never erased, since events may point to them */

static Point end_of(CUstream_st *stream) {
    return {stream, stream->done + (int64_t)stream->pending.size()};
}

static bool is_reached(Point point) {
    return !point.stream || point.stream->done >= point.steps;
}

/* A step can only wait for steps that were queued before it, so the recursion ends. */
static void run_steps(Point goal) {
    while (!is_reached(goal)) {
        Step &step = goal.stream->pending.front();
        run_steps(step.after);
        if (step.run) step.run();
        goal.stream->pending.pop_front();
        goal.stream->done++;
    }
}

static void reach(Point goal) {
    if (is_reached(goal)) return;
    set_device_open(true);
    run_steps(goal);
    set_device_open(false);
}

/* Streams take turns at being eager, for spells that are long enough to open a wide lead. Now and
 * then one does a part of its work. */
static void progress_at_random(CUstream_st *latest) {
    static std::mt19937_64 random(settings().stream_seed);
    static uint64_t eager_streams = random();
    if (random() % 64 == 0) eager_streams = random();
    if (eager_streams >> latest->number % 64 & 1) reach(end_of(latest));
    CUstream_st *any = &streams[random() % streams.size()];
    if (random() % 32 == 0)
        reach({any, any->done + (int64_t)(random() % (any->pending.size() + 1))});
}

static void add_step(CUstream_st *stream, Step step) {
    if (settings().dry) return;
    stream->pending.push_back(std::move(step));
    if (settings().random_streams) progress_at_random(stream);
    if (settings().eager_streams >> stream->number % 64 & 1) reach(end_of(stream));
}

int stream_number(cudaStream_t stream) {
    require(stream && stream != cudaStreamLegacy && stream != cudaStreamPerThread,
            "use of the default stream");
    handle_check(stream, "stream");
    return stream->number;
}

void enqueue(cudaStream_t stream, Operation operation) {
    trace(stream_number(stream), operation.kind, operation.bytes);
    add_step(stream, {{}, std::move(operation.run)});
}

void finish_all_streams() {
    for (CUstream_st &stream : streams) reach(end_of(&stream));
}

static void host_waits(int stream) {
    counts.host_syncs++;
    trace(stream, "sync", 0);
}

static bool is_taken(int number) {
    for (const CUstream_st &stream : streams)
        if (!stream.destroyed && stream.number == number) return true;
    return false;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags) {
    MAY_FAIL(cudaErrorMemoryAllocation);
    require(flags == cudaStreamNonBlocking, "a stream that blocks on the default stream");
    int number = 0; /* the lowest free one, so that a card opened again gets the same schedule */
    while (is_taken(number)) number++;
    streams.push_back({number});
    handle_add(*out = &streams.back(), "stream");
    return cudaSuccess;
}

/* As on a card, this does not wait: what is queued stays queued. */
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    handle_remove(stream, "stream");
    stream->destroyed = true;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    MAY_FAIL(cudaErrorLaunchFailure);
    host_waits(stream_number(stream));
    reach(end_of(stream));
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
    MAY_FAIL(cudaErrorLaunchFailure);
    host_waits(-1);
    finish_all_streams();
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags) {
    MAY_FAIL(cudaErrorMemoryAllocation);
    require(!(flags & ~(cudaEventDisableTiming | cudaEventBlockingSync)), "event flags %#x", flags);
    handle_add(*out = new CUevent_st(), "event");
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    handle_remove(event, "event");
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    MAY_FAIL(cudaErrorUnknown);
    handle_check(event, "event");
    trace(stream_number(stream), "record", 0);
    event->recorded = end_of(stream);
    return cudaSuccess;
}

/* Binds to the latest record so far. An event that was never recorded holds nothing back. */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    MAY_FAIL(cudaErrorUnknown);
    handle_check(event, "event");
    require(flags == 0, "cudaStreamWaitEvent with flags %#x", flags);
    trace(stream_number(stream), "wait", 0);
    add_step(stream, {event->recorded});
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    MAY_FAIL(cudaErrorLaunchFailure);
    handle_check(event, "event");
    host_waits(event->recorded.stream ? event->recorded.stream->number : -1);
    reach(event->recorded);
    return cudaSuccess;
}
