/* Bugs in the use of memory. */
#include "tests/emulator/tests/cases.h"

#include <sanitizer/asan_interface.h>

#include <thread>

static __global__ void read_one(float *out, const float *in, int index) {
    *out = in[index];
}

static void read_last(int count, int index) {
    cudaStream_t stream = new_stream();
    float *in = uploaded<float>(stream, count, [](int) { return 1; }), *out = on_device<float>(1);
    ok(enqueue_kernel(read_one, 1, 1, 0, stream, out, in, index));
    want(*downloaded(stream, out, 1) == 1);
}

static __global__ void follow(float *out, const float *const *link) {
    *out = **link;
}

static void wild_pointer() {
    cudaStream_t stream = new_stream();
    float *in = uploaded<float>(stream, 1, [](int) { return 1; }), *out = on_device<float>(1);
    float *target = planted("follow a wild pointer") ? (float *)4096 : in;
    float **link = uploaded<float *>(stream, 1, [=](int) { return target; });
    ok(enqueue_kernel(follow, 1, 1, 0, stream, out, link));
    want(*downloaded(stream, out, 1) == 1);
}

static void buffer_ends() {
    read_last(64, planted("read past a device buffer") ? 64 : 63);
    read_last(50, planted("read just past a ragged device buffer") ? 50 : 49);
}

/* Two buffers in one allocation, as kernels/memory.c lays them out. */
static void arena() {
    cudaStream_t stream = new_stream();
    float *all = uploaded<float>(stream, 128, [](int) { return 1; });
    ok(cudaStreamSynchronize(stream));
    ASAN_POISON_MEMORY_REGION(all + 50, 14 * sizeof(float));
    int index = planted("read into the gap between two buffers") ? 50 : 49;
    ok(enqueue_kernel(read_one, 1, 1, 0, stream, all + 64, all, index));
    ok(cudaFree(all));
    want(*downloaded(stream, uploaded<float>(stream, 128, [](int) { return 2; }), 128) == 2);
}

static __global__ void through_shared(float *out, int written, int read) {
    float *shared = (float *)shared_memory();
    if (blockIdx.x == 0 || !planted("rely on the last block's shared memory")) shared[written] = 1;
    *out = shared[read];
}

static void shared_last(int count, int read) {
    cudaStream_t stream = new_stream();
    float *out = on_device<float>(1);
    ok(enqueue_kernel(through_shared, 2, 1, count * sizeof(float), stream, out, count - 1, read));
    want(*downloaded(stream, out, 1) == 1);
}

static void shared_ends() {
    shared_last(32, planted("read past shared memory") ? 32 : 31);
    shared_last(5, planted("read just past ragged shared memory") ? 5 : 4);
    shared_last(1, planted("read before shared memory") ? -1 : 0);
}

static __global__ void read_four(float *out, const float *in) {
    float4 four = *(const float4 *)in;
    out[0] = four.x + four.y + four.z + four.w;
    *(uint2 *)(out + (planted("misaligned store of a uint2") ? 1 : 2)) = {0, 0};
}

static void wide_access() {
    cudaStream_t stream = new_stream();
    float *in = uploaded<float>(stream, 8, [](int) { return 1; }), *out = on_device<float>(4);
    ok(enqueue_kernel(read_four, 1, 1, 0, stream, out,
                      in + (planted("misaligned float4") ? 2 : 4)));
    want(*downloaded(stream, out, 1) == 4);
}

static void host_access() {
    cudaStream_t stream = new_stream();
    float *there = uploaded<float>(stream, 1, [](int) { return 1; });
    volatile float *here = downloaded(stream, there, 1);
    if (planted("host reads device memory") || planted("the same, without protection keys"))
        here = there;
    want(*here == 1);
    if (planted("another host thread writes device memory")) here = there;
    std::thread([=] { *here = 2; }).join();
}

static void fresh_memory() {
    cudaStream_t stream = new_stream();
    float *there = on_device<float>(1), *here = pinned<float>(1);
    if (!planted("expect zeros in device memory")) ok(cudaMemsetAsync(there, 0, 4, stream));
    if (!planted("expect zeros in pinned memory")) *here = 0;
    want(*downloaded(stream, there, 1) == 0 && *here == 0);
}

static void copies() {
    cudaStream_t stream = new_stream();
    float pageable[8] = {}, *here = pinned<float>(8), *there = on_device<float>(8);
    copy(stream, there, planted("upload from pageable memory") ? pageable : here, 8);
    copy(stream, planted("download to pageable memory") ? pageable : here, there, 8);
    copy(stream, there + 1, here, planted("copy past the end") ? 8 : 7);
    copy(stream, there + (planted("copy onto itself") ? 3 : 4), there, 4);
    copy(stream, planted("copy from host to host") ? here + 4 : there, here, 4);
    cudaMemcpyKind kind =
        planted("copy in the wrong direction") ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
    ok(cudaMemcpyAsync(there, here, 4, kind, stream));
    ok(cudaMemsetAsync(planted("memset of host memory") ? here : there, 0, 4, stream));
}

static void lifetimes() {
    cudaStream_t stream = new_stream();
    float *there = on_device<float>(1), *gone = on_device<float>(1), *here = pinned<float>(1);
    ok(cudaFree(gone));
    copy(stream, planted("copy to freed memory") ? gone : there, here, 1);
    ok(planted("free pinned memory as device memory") ? cudaFree(here) : cudaFreeHost(here));
    if (planted("touch freed pinned memory")) *(volatile float *)here = 0;
    ok(cudaFree(planted("free twice") ? gone : there));
    unsigned flags = planted("write-combined memory") ? cudaHostAllocWriteCombined : 0;
    ok(cudaHostAlloc(&here, 4, flags));
}

static __global__ void deep_stack(float *out, int depth) {
    volatile float frame[256];
    frame[0] = 1;
    if (depth > 0) deep_stack(out, depth - 1);
    *out = frame[0];
}

static void stack() {
    cudaStream_t stream = new_stream();
    int depth = planted("overflow a thread's stack") ? 1000 : 10;
    ok(enqueue_kernel(deep_stack, 1, 1, 0, stream, on_device<float>(1), depth));
    ok(cudaStreamSynchronize(stream));
}

static const char *const POISON = "AddressSanitizer: use-after-poison";

const std::vector<Case> CASES = {
    {buffer_ends, "read past a device buffer",
     "outside device memory (read_one, block 0, thread 0)"},
    {buffer_ends, "read just past a ragged device buffer", POISON, NULL, true},
    {wild_pointer, "follow a wild pointer", "illegal address 0x1000 (follow"},
    {arena, "read into the gap between two buffers", POISON, NULL, true},
    {shared_ends, "read past shared memory", "access outside shared memory"},
    {shared_ends, "read just past ragged shared memory", POISON, NULL, true},
    {shared_ends, "read before shared memory", POISON, NULL, true},
    {shared_ends, "rely on the last block's shared memory", WRONG},
    {wide_access, "misaligned float4", "misaligned address", NULL, true},
    {wide_access, "misaligned store of a uint2", "misaligned address", NULL, true},
    {host_access, "host reads device memory", "the host touched device memory"},
    {host_access, "the same, without protection keys", "the host touched", "NO_KEYS=1"},
    {host_access, "another host thread writes device memory", "the host touched"},
    {fresh_memory, "expect zeros in device memory", WRONG},
    {fresh_memory, "expect zeros in pinned memory", WRONG},
    {copies, "upload from pageable memory", "pageable"},
    {copies, "download to pageable memory", "pageable"},
    {copies, "copy past the end", "4 bytes past the end", "DRY=1"},
    {copies, "copy onto itself", "overlaps"},
    {copies, "copy from host to host", "host to host"},
    {copies, "copy in the wrong direction", "wrong direction"},
    {copies, "memset of host memory", "host memory"},
    {lifetimes, "copy to freed memory", "has been freed"},
    {lifetimes, "free pinned memory as device memory", "not a live allocation"},
    {lifetimes, "touch freed pinned memory", "pinned memory that has been freed"},
    {lifetimes, "free twice", "not a live allocation"},
    {lifetimes, "write-combined memory", "write-combined"},
    {stack, "overflow a thread's stack", "outside a thread's stack"},
};
