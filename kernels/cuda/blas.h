/* kernels/cuda/blas.h: matrix products by cuBLASLt.
 * The library is opened only when a GPU is: it takes 200 MB, and may not be installed. */
#pragma once

#include "kernels/cuda/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

Blas *blas_open(Arena *arena, Error *err);

/* False, having queued nothing, if cuBLASLt has no fast way to do this product. */
bool blas_matmul(Stream *s, const Matmul *op);

/* Whether it takes a scale for each line of a float8 product's operands. */
bool blas_scales_lines(const Gpu *gpu);

/* As blas_matmul. Here the extents are multiples of FLOAT8_MULTIPLE, and both operands are scaled
 * alike; without inverse_scales, by 1. cuBLASLt may use the first `workspace_size` bytes of the
 * workspace. */
bool blas_float8_matmul(Stream *s, const Float8Matmul *op, int64_t workspace_size);

#ifdef __cplusplus
}
#endif
