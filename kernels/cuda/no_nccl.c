/* What a build with CUDA but without NCCL has in place of nccl.c. */
#include "kernels/cuda/runtime.h"

const char *cuda_nccl_version(void) {
    return NULL;
}

bool nccl_open(Gpu *gpu, Arena *arena, Error *err) {
    return fail(err, "several GPUs need NCCL 2.27 or later, and this nibble was built without it");
}
