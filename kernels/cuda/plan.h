/* kernels/cuda/plan.h: how the kernels use their workspace.
 *
 * It depends on shapes alone, never on the GPU. So `nibble plan` is exact without one, and the
 * order of every sum outside cuBLASLt is the same on all GPUs. */
#pragma once

#include "kernels/device.h"

enum { CUDA_ROW_MULTIPLE = 64, MOST_PARTIAL_SUMS = 1024 };

/* A sum down the columns of a matrix is taken over this many groups of rows, and then
 * over those. */
int64_t cuda_row_groups(int64_t rows, int64_t cols);

int64_t cuda_workspace_bytes(const Stream *s, KernelLimits limits);
