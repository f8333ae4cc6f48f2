/* kernels/math/tensor_scales.h: optimizer state whose scales belong to the whole tensor, and not to
 * blocks.
 *
 *     one scale (arXiv 2110.02861):  from the tensor's largest magnitude
 *     rank 1 (arXiv 2309.01507):     element (i, j) has the smaller of row i's and column j's
 *
 * No code is known until every element is, so such a moment cannot be updated in one pass. It is
 * decoded to floats, and encoded again once their largest magnitudes have been found. */
#pragma once

#include "kernels/math/adam.h"

static inline bool is_tensor_scaled(const Moment *moment) {
    return STATE_FORMATS[moment->format].block_size > 0 && moment->block_size == 0;
}

/* A slice of such a moment, beside its floats. */
typedef struct {
    Moment moment; /* in a format that is not dithered, and with all the tensor's scales */
    Tensor x;      /* (1, elements) fp32; there may be none */
    int64_t first; /* where the slice starts in the tensor: an even number */
    int64_t cols;  /* the scales are of so many columns, and then of the rows; 0 for one scale */
} TensorScaledMoment;

/* That of element i of the slice. */
ELEMENTWISE float tensor_scale_at(const TensorScaledMoment *w, int64_t i) {
    const float *scales = (const float *)w->moment.scales.data;
    if (w->cols == 0) return scales[0];
    float of_row = scales[w->cols + (w->first + i) / w->cols],
          of_col = scales[(w->first + i) % w->cols];
    return of_row < of_col ? of_row : of_col;
}
