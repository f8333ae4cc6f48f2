/* What a build without CUDA has in place of the rest of this folder. */
#include "kernels/cuda/cuda.h"

const char *cuda_version(void) {
    return NULL;
}

const char *cuda_nccl_version(void) {
    return NULL;
}

Device *cuda_open(int index, Arena *arena, Error *err) {
    error_set(err, ERROR_FAILURE,
              "this nibble was built without CUDA, which takes nvcc 12.4 or later");
    return NULL;
}

Device *cuda_open_together(int first, Arena *arena, Error *err) {
    return cuda_open(first, arena, err);
}

bool cuda_connect(Device *device, Arena *arena, Error *err) {
    return fail(err, "this nibble was built without CUDA");
}

void cuda_check_wrappers(Device *device, WrapperReport *report, void *listener) {
    assert(!"no GPU can have been opened");
}
