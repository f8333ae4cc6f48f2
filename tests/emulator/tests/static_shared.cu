/* This must not compile: under g++ each thread would get an array of its own. */
#include "tests/emulator/include/kernels/cuda/hardware.cuh"

__global__ void kernel(float *out) {
    __shared__ float array[1];
    *out = array[0] = 0;
}
