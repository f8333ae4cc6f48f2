/* kernels/cuda/launch.cuh: how a kernel is launched, and how its threads combine their values. */
#pragma once

#include "kernels/cuda/hardware.cuh"
#include "kernels/cuda/runtime.h"

#define DEVICE static __device__ __forceinline__

enum { WARP = 32, SHARED_WITHOUT_ASKING = 48 << 10 };
static const unsigned ALL_LANES = 0xffffffff;
static const float LOG2_E = 1.4426950408889634f;

/* Grids have one dimension: it is the only one that may exceed 65,535. */
struct Grid {
    int64_t blocks, threads;
    int64_t shared_bytes;
};

template <typename... Parameters, typename... Arguments>
static void launch(Stream *s, const char *name, void (*kernel)(Parameters...), Grid grid,
                   Arguments... arguments) {
    cudaStream_t queue = next_in_queue(s);
    if (gpu_of(s)->failed) return; /* what this kernel reads may never have been written */
    cudaError_t status = grid.blocks <= INT32_MAX ? cudaSuccess : cudaErrorInvalidConfiguration;
    if (status == cudaSuccess && grid.shared_bytes > SHARED_WITHOUT_ASKING)
        status =
            cudaFuncSetAttribute((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 (int)grid.shared_bytes);
    if (status == cudaSuccess)
        status = enqueue_kernel(kernel, dim3((unsigned)grid.blocks), dim3((unsigned)grid.threads),
                                (size_t)grid.shared_bytes, queue, arguments...);
    gpu_check(gpu_of(s), status, name);
}

/* A few floats that travel together, in registers. */
template <int N> struct Floats { float at[N]; };

template <int N> DEVICE Floats<N> operator+(Floats<N> a, const Floats<N> &b) {
#pragma unroll
    for (int k = 0; k < N; k++) a.at[k] += b.at[k];
    return a;
}

/* The x of lane (this lane ^ distance). */
template <typename T> DEVICE T shuffle_xor(T x, int distance) {
    return __shfl_xor_sync(ALL_LANES, x, distance);
}

template <int N> DEVICE Floats<N> shuffle_xor(Floats<N> x, int distance) {
#pragma unroll
    for (int k = 0; k < N; k++) x.at[k] = shuffle_xor(x.at[k], distance);
    return x;
}

struct Sum {
    template <typename T> __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

struct Max {
    __device__ float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
};

/* Reduces x over each group of `lanes` lanes, rounded up to a power of two. All lanes of a group
 * get the same bits. */
template <typename T, typename Combine>
DEVICE T across_warp(T x, Combine combine, int lanes = WARP) {
    for (int distance = 1; distance < lanes; distance *= 2)
        x = combine(x, shuffle_xor(x, distance));
    return x;
}

/* The same over a block of whole warps. `slots` is shared memory for one T per warp, and is free
 * again on return. */
template <typename T, typename Combine> DEVICE T across_block(T x, Combine combine, T *slots) {
    x = across_warp(x, combine);
    if (blockDim.x == WARP) return x;
    if (threadIdx.x % WARP == 0) slots[threadIdx.x / WARP] = x;
    __syncthreads();
    x = slots[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++) x = combine(x, slots[warp]);
    __syncthreads();
    return x;
}
