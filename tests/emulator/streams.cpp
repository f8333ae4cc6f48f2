/* Streams and events, and the choice of when queued work runs.
 *
 * An eager stream's work runs when it is queued. All other work runs only when something that must
 * run depends on it. So if nothing orders operation b after an earlier a, the schedule in which b's
 * stream alone is eager runs b first; and if nothing makes the host wait for a, the lazy schedule
 * lets the host pass it. */
#include "tests/emulator/emulator.h"

#include <unistd.h>

#include <chrono>
#include <deque>
#include <memory>
#include <random>

using Clock = std::chrono::steady_clock;

struct Step {
    Point after;
    std::function<void()> run;
    Meeting meeting;
};

struct CUstream_st {
    int number;
    int64_t done;
    std::deque<Step> pending;
    bool destroyed;
};

struct CUevent_st {
    Point recorded;
    std::shared_ptr<Clock::time_point> time; /* null if it keeps none; a queued step may set it */
};

static std::deque<CUstream_st> streams; /* never erased, since events may point to them */
static int64_t dozed;                   /* microseconds, since a meeting last ended */
static int64_t meetings_pending;

static Point end_of(CUstream_st *stream) {
    return {stream, stream->done + (int64_t)stream->pending.size()};
}

static bool is_reached(Point point) {
    return !point.stream || point.stream->done >= point.steps;
}

/* A step can only wait for steps that were queued before it, so the recursion ends. */
static Progress run_steps(Point goal) {
    while (!is_reached(goal)) {
        Step &step = goal.stream->pending.front();
        Progress progress = run_steps(step.after);
        if (progress == DONE && step.meeting.advance) progress = step.meeting.advance();
        if (progress != DONE) return progress;
        if (step.run) step.run();
        if (step.meeting.advance) dozed = 0, meetings_pending--;
        goal.stream->pending.pop_front();
        goal.stream->done++;
    }
    return DONE;
}

static Progress approach(Point goal) {
    if (is_reached(goal)) return DONE;
    set_device_open(true);
    Progress progress = run_steps(goal);
    set_device_open(false);
    return progress;
}

static void doze() {
    int64_t microseconds = std::min<int64_t>(100 + dozed / 4, 5000);
    usleep(microseconds);
    dozed += microseconds;
}

bool has_reached(Point goal) {
    if (approach(goal) == DONE) return true;
    doze();
    return false;
}

void wait_until(Point goal) {
    for (Progress progress; (progress = approach(goal)) != DONE; doze())
        require(progress != STRANDED, "the host blocks on a collective that can never finish");
}

/* Eager work waits for the other processes, so that a schedule means the same on every run. But
 * queueing never blocks a real host, and they may be waiting for this one: so not for long. */
static void reach(Point goal) {
    enum { PATIENCE = 1000000 };
    while (approach(goal) == WAITING && dozed < PATIENCE) doze();
}

void attend_meetings() {
    for (CUstream_st &stream : streams)
        for (int64_t steps = (int64_t)stream.pending.size(); steps > 0; steps--) {
            const Meeting &meeting = stream.pending[steps - 1].meeting;
            if (!meeting.is_awaited || !meeting.is_awaited()) continue;
            approach({&stream, stream.done + steps});
            break;
        }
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

/* A driver's queue holds about this many operations. A call that finds it full blocks, with no
 * deadline, until the oldest has run: that is for ever if it follows a stalled rank's collective.
 */
static void check_queue_length(const CUstream_st *stream) {
    enum { QUEUE_LENGTH = 1000 };
    require(stream->pending.size() < QUEUE_LENGTH || meetings_pending == 0,
            "the host blocks on a full queue while a collective is unfinished");
}

static void add_step(CUstream_st *stream, Step step) {
    if (settings().dry) return;
    check_queue_length(stream);
    meetings_pending += step.meeting.advance != nullptr;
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

Point enqueue_meeting(cudaStream_t stream, int64_t bytes, Meeting meeting) {
    trace(stream_number(stream), "exchange", bytes);
    add_step(stream, {{}, {}, std::move(meeting)});
    return end_of(stream);
}

void finish_all_streams() {
    for (CUstream_st &stream : streams) wait_until(end_of(&stream));
}

static void host_waits(int stream) {
    counts.host_syncs++;
    trace(stream, "sync", 0);
}

/* A run of queries counts as one call and one wait, however long the other processes take. */
static cudaError_t query(Point goal) {
    static bool is_repeated;
    if (!is_repeated) {
        MAY_FAIL(cudaErrorLaunchFailure);
        host_waits(goal.stream ? goal.stream->number : -1);
    }
    is_repeated = !has_reached(goal);
    return is_repeated ? failure(cudaErrorNotReady) : cudaSuccess;
}

static bool is_taken(int number) {
    for (const CUstream_st &stream : streams)
        if (!stream.destroyed && stream.number == number) return true;
    return false;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags) {
    MAY_FAIL(cudaErrorMemoryAllocation);
    require(flags == cudaStreamNonBlocking, "a stream that blocks on the default stream");
    int number = 0; /* the lowest free one, so that a GPU opened again gets the same schedule */
    while (is_taken(number)) number++;
    streams.push_back({number});
    handle_add(*out = &streams.back(), "stream");
    return cudaSuccess;
}

enum { HIGHEST_PRIORITY = -5 };

cudaError_t cudaDeviceGetStreamPriorityRange(int *lowest, int *highest) {
    MAY_FAIL(cudaErrorUnknown);
    *lowest = 0;
    *highest = HIGHEST_PRIORITY;
    return cudaSuccess;
}

/* A priority promises no order, so it changes no schedule. */
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out, unsigned flags, int priority) {
    require(priority >= HIGHEST_PRIORITY && priority <= 0, "a stream of priority %d", priority);
    return cudaStreamCreateWithFlags(out, flags);
}

/* As on a GPU, this does not wait: what is queued stays queued. */
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    handle_remove(stream, "stream");
    stream->destroyed = true;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    MAY_FAIL(cudaErrorLaunchFailure);
    host_waits(stream_number(stream));
    wait_until(end_of(stream));
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    stream_number(stream);
    return query(end_of(stream));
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
    if (!(flags & cudaEventDisableTiming)) (*out)->time = std::make_shared<Clock::time_point>();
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
    if (event->time) add_step(stream, {{}, [time = event->time] { *time = Clock::now(); }});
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
    wait_until(event->recorded);
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    handle_check(event, "event");
    return query(event->recorded);
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t stop) {
    MAY_FAIL(cudaErrorUnknown);
    for (cudaEvent_t event : {start, stop}) {
        handle_check(event, "event");
        require(event->time && event->recorded.stream, "the time of an event that has kept none");
        if (!is_reached(event->recorded)) return failure(cudaErrorNotReady);
    }
    *milliseconds = std::chrono::duration<float, std::milli>(*stop->time - *start->time).count();
    return cudaSuccess;
}
