/* kernels/cuda/hardware.cuh: everything that only nvcc can compile: launches, shared memory and
 * PTX.
 *
 * The emulated GPU replaces this one file with its own version. So this is the only CUDA code that
 * emulation cannot test; `nibble selftest` tests it on a real GPU.
 *
 * In a warp, let g = lane / 4 and q = lane % 4. A register holds two neighbouring bf16 values, the
 * first in its low half. */
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

extern "C" {
#include "kernels/math/float8.h"
}

template <typename... Parameters, typename... Arguments>
static cudaError_t enqueue_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block,
                                  size_t shared_bytes, cudaStream_t stream,
                                  Arguments... arguments) {
    kernel<<<grid, block, shared_bytes, stream>>>(arguments...);
    return cudaGetLastError();
}

/* The block's shared memory, of the size given at the launch and aligned to 16 bytes. */
static __device__ __forceinline__ void *shared_memory() {
    extern __shared__ uint4 memory[];
    return memory;
}

static __device__ __forceinline__ uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Starts to copy 16 aligned bytes from global to shared memory. If not `wanted`, it writes zeros
 * and reads nothing. */
static __device__ __forceinline__ void copy_async(void *to, const void *from, bool wanted) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(wanted ? 16 : 0)
                 : "memory");
}

/* Makes a group of this thread's copies since the last commit. */
static __device__ __forceinline__ void copy_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits until at most `PENDING` of this thread's newest groups are unfinished. Other threads may
 * read the data only after a barrier. */
template <int PENDING> static __device__ __forceinline__ void copy_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* Loads four 8 x 8 bf16 matrices from shared memory. Lanes 8i to 8i + 7 give the 16-byte rows of
 * matrix i, and out[i] gets its elements (g, 2q) and (g, 2q + 1). */
static __device__ __forceinline__ void load_matrices(uint32_t (&out)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* The same, but out[i] gets (2q, g) and (2q + 1, g). */
static __device__ __forceinline__ void load_matrices_transposed(uint32_t (&out)[4],
                                                                const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* On the tensor cores, c (16 x 8, fp32) += a (16 x 16) * b (16 x 8). A lane's registers start at
 *
 *     a: (g, 2q), (g + 8, 2q), (g, 2q + 8), (g + 8, 2q + 8)       each with the next column
 *     b: (2q, g), (2q + 8, g)                                     each with the next row
 *     c: (g, 2q), (g, 2q + 1), (g + 8, 2q), (g + 8, 2q + 1) */
static __device__ __forceinline__ void multiply_tiles(float (&c)[4], const uint32_t (&a)[4],
                                                      uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* Both rounded to the nearest bf16, ties to even. */
static __device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* Four codes as float8_code gives them at a scale of 1, the first in the low byte. A binary built
 * for sm_80 may run on sm_89, so there is a version without the instruction too. */
#if __CUDA_ARCH__ >= 890
static __device__ __forceinline__ uint32_t pack_float8(Float8Format format, float a, float b,
                                                       float c, float d) {
    uint16_t low, high;
    if (format == E4M3) {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(low) : "f"(b), "f"(a));
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(high) : "f"(d), "f"(c));
    } else {
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(low) : "f"(b), "f"(a));
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(high) : "f"(d), "f"(c));
    }
    return low | (uint32_t)high << 16;
}
#else
static inline __device__ __noinline__ uint32_t pack_float8(Float8Format format, float a, float b,
                                                           float c, float d) {
    return float8_code(format, a, 1) | float8_code(format, b, 1) << 8 |
           float8_code(format, c, 1) << 16 | float8_code(format, d, 1) << 24;
}
#endif

/* 2^x to within 2 units in the last place, and 0 where that is subnormal. */
static __device__ __forceinline__ float fast_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}
