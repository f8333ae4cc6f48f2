/* The limits on a launch. Dry runs let the correct programs go right up to them. */
#include "tests/emulator/tests/cases.h"

static __global__ void __launch_bounds__(1024) nothing() {}
static __global__ void nothing_else() {}

template <typename... Arguments> static __global__ void takes(Arguments...) {}

static void sizes() {
    cudaStream_t stream = new_stream();
    auto launch = [&](dim3 grid, dim3 block) {
        ok(enqueue_kernel(nothing, grid, block, 0, stream));
    };
    launch(1 - planted("an empty grid"), 1 - planted("an empty block"));
    launch({0x7fffffffu + planted("2^31 blocks"), 65535u + planted("65,536 blocks in y"),
            65535u + planted("65,536 blocks in z")},
           1024 + planted("1,025 threads"));
    launch(1, {32, 32u + planted("32 x 33 threads")});
    launch(1, {1, 1, 64u + planted("65 threads in z")});
    ok(cudaStreamSynchronize(stream));
}

template <int KIB> static void shared_limit() {
    cudaStream_t stream = new_stream();
    ok(enqueue_kernel(nothing, 1, 1, (48 << 10) + planted("over 48 KiB without asking"), stream));
    ok(cudaFuncSetAttribute((const void *)nothing, cudaFuncAttributeMaxDynamicSharedMemorySize,
                            (KIB << 10) + planted("more shared memory than the GPU has")));
    ok(enqueue_kernel(planted("another kernel opted in") ? nothing_else : nothing, 1, 1,
                      (KIB << 10) + planted("more than was opted into"), stream));
    ok(cudaStreamSynchronize(stream));
}

template <int THREADS> static __global__ void __launch_bounds__(THREADS, 2) bounded() {}

static void bounds() {
    if (!BOUNDS_ARE_KNOWN) skip_case("only g++ for x86-64 passes __launch_bounds__ on");
    cudaStream_t stream = new_stream();
    ok(enqueue_kernel(bounded<512>, 1, 512, 0, stream));
    ok(enqueue_kernel(bounded<64>, 1, planted("more threads than the bound") ? 96 : 64, 0, stream));
    ok(enqueue_kernel(nothing_else, 1, 256 + planted("many threads and no bound"), 0, stream));
}

static void argument_size() {
    struct Table {
        int64_t words[511];
    };
    cudaStream_t stream = new_stream();
    ok(enqueue_kernel(takes<char, Table>, 1, 1, 0, stream, 'a', Table{}));
    if (planted("4,097 bytes of arguments"))
        ok(enqueue_kernel(takes<char, Table, char>, 1, 1, 0, stream, 'a', Table{}, 'b'));
}

static void argument_memory() {
    cudaStream_t stream = new_stream();
    float pageable[1], *there = on_device<float>(22);
    float *pointer = planted("a pointer to pageable memory") ? pageable : pinned<float>(1);
    Tensor tensor = {there, DTYPE_F32, 3, 6 + planted("a tensor that overruns its memory"), 8};
    ok(enqueue_kernel(takes<float *, Tensor>, 1, 1, 0, stream, pointer, tensor));
    std::vector<float> heap(1);
    Matmul op = {};
    op.bias.data = planted("a pointer to the heap, deep in a struct") ? heap.data() : there;
    ok(enqueue_kernel(takes<Matmul>, 1, 1, 0, stream, op));
}

static __global__ void store_next(float *out, float value) {
    value += 1; /* each thread has its own */
    *out = value;
}

static void arguments_are_copied() {
    cudaStream_t stream = new_stream();
    float value = 1, *out = on_device<float>(1);
    ok(enqueue_kernel(store_next, 1, 2, 0, stream, out, value));
    value += 10;
    want(*downloaded(stream, out, 1) == value - 9);
}

static const char *const TOO_MUCH = "more shared memory than the GPU has";

const std::vector<Case> CASES = {
    {sizes, "an empty grid", "nothing has a grid of 0 x 1 x 1", "DRY=1"},
    {sizes, "an empty block", "blocks of 0 x 1 x 1", "DRY=1"},
    {sizes, "2^31 blocks", "grid of 2147483648", "DRY=1"},
    {sizes, "65,536 blocks in y", "65536 x 65535", "DRY=1"},
    {sizes, "65,536 blocks in z", "65535 x 65536", "DRY=1"},
    {sizes, "1,025 threads", "blocks of 1025", "DRY=1"},
    {sizes, "32 x 33 threads", "blocks of 32 x 33", "DRY=1"},
    {sizes, "65 threads in z", "blocks of 1 x 1 x 65", "DRY=1"},
    {shared_limit<99>, "over 48 KiB without asking", "has not opted into"},
    {shared_limit<99>, "another kernel opted in", "nothing_else takes"},
    {shared_limit<99>, "more than was opted into", "has not opted into"},
    {shared_limit<163>, TOO_MUCH, "sm_80 allows", "CARD=sm_80"},
    {shared_limit<99>, TOO_MUCH, "sm_86 allows", "CARD=sm_86"},
    {shared_limit<99>, TOO_MUCH, "sm_89 allows", "CARD=sm_89"},
    {shared_limit<227>, TOO_MUCH, "sm_90 allows"},
    {shared_limit<227>, TOO_MUCH, "sm_100 allows", "CARD=sm_100"},
    {shared_limit<99>, TOO_MUCH, "sm_120 allows", "CARD=sm_120"},
    {bounds, "more threads than the bound", "bounded has 96 threads, beyond"},
    {bounds, "many threads and no bound", "needs __launch_bounds__"},
    {argument_size, "4,097 bytes of arguments", "4097 bytes"},
    {argument_memory, "a pointer to pageable memory", "takes is given pageable memory"},
    {argument_memory, "a pointer to the heap, deep in a struct", "pageable"},
    {argument_memory, "a tensor that overruns its memory", "4 bytes past the end", "DRY=1"},
    {arguments_are_copied, "arguments are copied at the launch"},
};
