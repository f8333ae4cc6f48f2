/* kernels/math/tensor_scales.h: optimizer state with per-tensor or rank-1 scales, not blocks.
 *
 *     per-tensor (arXiv 2110.02861):  one scale, from the tensor's amax
 *     rank-1 (arXiv 2309.01507):      element (i, j) takes min(row i's scale, column j's scale)
 *
 * No scale is known until every element has been updated, so the update takes several passes:
 * decode the moment to floats, update it, find the amaxes, and encode it again. */
#pragma once

#include "kernels/math/adam.h"

static inline bool is_tensor_scaled(const Moment *moment) {
    return STATE_FORMATS[moment->format].block_size > 0 && moment->block_size == 0;
}

/* A shard of such a moment, with a buffer for its decoded values. */
typedef struct {
    Moment moment; /* not dithered; `scales` covers the whole tensor */
    Tensor x;      /* (1, elements) fp32; may be empty */
    int64_t first; /* the shard's offset in the tensor: an even number */
    int64_t cols;  /* rank-1: `scales` has this many for columns, then the rows'. Per-tensor: 0 */
} TensorScaledMoment;

/* The scale of element i of the shard. */
ELEMENTWISE float tensor_scale_at(const TensorScaledMoment *w, int64_t i) {
    const float *scales = (const float *)w->moment.scales.data;
    if (w->cols == 0) return scales[0];
    float row_scale = scales[w->cols + (w->first + i) / w->cols],
          col_scale = scales[(w->first + i) % w->cols];
    return row_scale < col_scale ? row_scale : col_scale;
}
