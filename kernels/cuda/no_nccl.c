/* What a build with CUDA but without NCCL has in place of nccl.c. */
#include "kernels/cuda/nccl.h"

const char *cuda_nccl_version(void) {
    return NULL;
}

bool nccl_open(Card *card, Pool *pool, Error *err) {
    return fail(err, "several cards need NCCL 2.27 or later, and this nibble was built without it");
}
