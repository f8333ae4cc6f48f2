/* Bugs in the order of streams, events and the host. */
#include "tests/emulator/tests/cases.h"

static __global__ void twice(float *out, const float *in) {
    *out = 2 * *in;
}

/* Nothing but a bug keeps `stream` from waiting. */
static void wait_unless(const char *bug, cudaStream_t stream, cudaEvent_t event) {
    if (!planted(bug)) ok(cudaStreamWaitEvent(stream, event, 0));
}

/* Items go up, are doubled and come down, through two slots that are used in turn. */
static void pipeline() {
    enum { ITEMS = 200, SLOTS = 2 };
    cudaStream_t compute = new_stream(), upload = new_stream(), download = new_stream();
    float *from = pinned<float>(ITEMS), *to = pinned<float>(ITEMS);
    float *in = on_device<float>(SLOTS), *out = on_device<float>(SLOTS);
    struct {
        cudaEvent_t arrived = new_event(), computed = new_event(), left = new_event();
    } events[SLOTS];
    for (int i = 0; i < ITEMS; i++) {
        int slot = i % SLOTS;
        auto [arrived, computed, left] = events[slot];
        from[i] = i;
        wait_unless("upload over an input in use", upload, computed);
        copy(upload, &in[slot], &from[i], 1);
        ok(cudaEventRecord(arrived, upload));
        wait_unless("compute before the upload", compute, arrived);
        wait_unless("compute over an output in flight", compute, left);
        ok(enqueue_kernel(twice, 1, 1, 0, compute, &out[slot], &in[slot]));
        ok(cudaEventRecord(computed, compute));
        wait_unless("download before the compute", download, computed);
        copy(download, &to[i], &out[slot], 1);
        ok(cudaEventRecord(left, download));
    }
    ok(cudaStreamSynchronize(planted("host waits for the wrong stream") ? compute : download));
    for (int i = 0; i < ITEMS; i++) want(to[i] == 2 * i);
}

/* Data goes down and comes up again, so the two side streams must be ordered with each other. */
static void round_trip() {
    cudaStream_t compute = new_stream(), upload = new_stream(), download = new_stream();
    float *here = pinned<float>(1), *back = on_device<float>(1);
    float *there = uploaded<float>(download, 1, [](int) { return 1; });
    cudaEvent_t event = new_event();
    copy(download, here, there, 1);
    ok(cudaEventRecord(event, download));
    wait_unless("upload before the download", upload, event);
    copy(upload, back, here, 1);
    ok(cudaEventRecord(event, upload));
    ok(cudaStreamWaitEvent(compute, event, 0));
    want(*downloaded(compute, back, 1) == 1);
}

/* A later upload must not land before an earlier kernel has read what was there. */
static void overwrite() {
    cudaStream_t compute = new_stream(), upload = new_stream();
    float *in = uploaded<float>(compute, 1, [](int) { return 1; }), *out = on_device<float>(1);
    float *next = pinned<float>(1);
    cudaEvent_t read = new_event();
    ok(cudaStreamSynchronize(compute));
    *next = 5;
    if (planted("overwrite from a second stream")) copy(upload, in, next, 1);
    ok(enqueue_kernel(twice, 1, 1, 0, compute, out, in));
    ok(cudaEventRecord(read, compute));
    ok(cudaStreamWaitEvent(upload, read, 0));
    copy(upload, in, next, 1);
    want(*downloaded(compute, out, 1) == 2);
}

static void host_and_events() {
    cudaStream_t stream = new_stream();
    float *source = pinned<float>(1), *there = on_device<float>(1), *result = pinned<float>(1);
    cudaEvent_t sent = new_event(), received = new_event();
    *source = 1;
    copy(stream, there, source, 1);
    if (!planted("wait for an event never recorded")) ok(cudaEventRecord(sent, stream));
    copy(stream, result, there, 1);
    ok(cudaEventRecord(received, stream));
    if (!planted("reuse the source of an upload")) ok(cudaEventSynchronize(sent));
    *source = 2;
    ok(cudaEventSynchronize(planted("wait for too early an event") ? sent : received));
    want(*result == 1);
}

static void late_record() {
    cudaStream_t first = new_stream(), second = new_stream();
    cudaEvent_t event = new_event();
    float *there = uploaded<float>(first, 1, [](int) { return 1; });
    if (!planted("record after the wait")) ok(cudaEventRecord(event, first));
    ok(cudaStreamWaitEvent(second, event, 0));
    ok(cudaEventRecord(event, first));
    want(*downloaded(second, there, 1) == 1);
}

static void handles() {
    cudaStream_t stream;
    ok(cudaStreamCreateWithFlags(&stream,
                                 planted("a blocking stream") ? 0 : cudaStreamNonBlocking));
    cudaEvent_t event = new_event();
    float *there = on_device<float>(1);
    ok(cudaMemsetAsync(there, 0, 4, planted("copy on the default stream") ? NULL : stream));
    cudaStream_t chosen = planted("launch on the legacy stream") ? cudaStreamLegacy : stream;
    ok(enqueue_kernel(twice, 1, 1, 0, chosen, there, there));
    ok(cudaEventRecord(event, stream));
    ok(cudaStreamDestroy(stream));
    if (planted("use a destroyed stream")) ok(cudaStreamSynchronize(stream));
    ok(cudaEventSynchronize(event));
    ok(cudaEventDestroy(event));
    if (planted("use a destroyed event")) ok(cudaEventSynchronize(event));
}

const std::vector<Case> CASES = {
    {pipeline, "compute before the upload", WRONG, "STREAMS=lazy"},
    {pipeline, "compute over an output in flight", WRONG, "STREAMS=compute-first"},
    {pipeline, "upload over an input in use", WRONG, "STREAMS=upload-first"},
    {pipeline, "upload over an input in use", WRONG, "STREAMS=random"},
    {pipeline, "download before the compute", WRONG, "STREAMS=download-first"},
    {pipeline, "download before the compute", WRONG, "STREAMS=side-first"},
    {pipeline, "download before the compute", WRONG, "STREAMS=random:1"},
    {pipeline, "compute over an output in flight", WRONG, "STREAMS=random:2"},
    {pipeline, "host waits for the wrong stream", WRONG, "STREAMS=lazy"},
    {pipeline, "a correct pipeline with eager streams", NULL, "STREAMS=eager"},
    {round_trip, "upload before the download", WRONG, "STREAMS=upload-first"},
    {overwrite, "overwrite from a second stream", WRONG, "STREAMS=eager"},
    {host_and_events, "reuse the source of an upload", WRONG},
    {host_and_events, "wait for an event never recorded", WRONG},
    {host_and_events, "wait for too early an event", WRONG},
    {late_record, "record after the wait", WRONG},
    {handles, "a blocking stream", "blocks on the default stream"},
    {handles, "copy on the default stream", "use of the default stream"},
    {handles, "launch on the legacy stream", "use of the default stream"},
    {handles, "use a destroyed stream", "is no stream"},
    {handles, "use a destroyed event", "is no event"},
};
