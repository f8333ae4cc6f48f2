/* kernels/cuda/nccl.h: exchanges between GPUs, by NCCL.
 * The library is opened only where there are several ranks. In a build without it, no_nccl.c
 * answers. */
#pragma once

#include "kernels/cuda/runtime.h"

/* Gives the GPU its `collectives`, and makes the host's waits on it heed the deadline. The GPU's
 * `communicate` stream is open. This rank acts alone here: the others come in at `join`. */
bool nccl_open(Gpu *gpu, Arena *arena, Error *err);
