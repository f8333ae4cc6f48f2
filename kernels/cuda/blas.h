/* kernels/cuda/blas.h: matrix products by cuBLASLt.
 * The library is opened only when a card is: it takes 200 MB, and may not be installed. */
#pragma once

#include "kernels/cuda/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

Blas *blas_open(Pool *pool, Error *err);

/* False, having queued nothing, if cuBLASLt has no fast way to do this product. */
bool blas_matmul(Stream *s, const Matmul *op);

#ifdef __cplusplus
}
#endif
