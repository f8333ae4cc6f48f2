/* optim/tensor_stats.h: the two kinds of state that depend on statistics of a whole tensor.
 *
 * Most formats have a scale for each block, so one kernel decodes, updates and encodes a shard in
 * one pass. These two need a pass of their own, and under FSDP an all-reduce:
 *
 *  - Adafactor's factored v (kernels/math/adafactor.h). Before the update, the squared gradient is
 *    summed along each row and each column.
 *  - Per-tensor and rank-1 scales (kernels/math/tensor_scales.h). The moment is decoded to fp32,
 *    updated as a plain moment, and encoded with its new amax. A maximum has no rounding error, so
 *    no bit depends on how the tensor is sharded.
 *
 * Every rank must make the same calls. */
#pragma once

#include "optim/state.h"

/* Scratch, beside the master weights. The staging buffers are for params_all_reduce. */
typedef struct {
    double *sums; /* Adafactor's row and column statistics, for one unit's tensors */
    float *previous;
    Tensor decoded[MOMENTS], amax; /* for one tensor with per-tensor or rank-1 scales */
    void *sums_staging, *amax_staging;
    int64_t traffic; /* the bytes that this rank sends in one step */
} TensorStats;

void tensor_stats_plan(TensorStats *stats, const Params *params, TensorList all, Memory *memory);

typedef void UpdateKernel(Stream *s, const AdamTensor *tensors, int64_t count,
                          const AdamStep *step);

/* Leaves in `list` only tensors that `kernel` can update in one pass. To that end it finds
 * Adafactor's sums, and it updates and removes the tensors with per-tensor or rank-1 scales. */
bool tensor_stats_update(const TensorStats *stats, Params *params, TensorList *list,
                         UpdateKernel *kernel, const AdamStep *step, Error *err);
