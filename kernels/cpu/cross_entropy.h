/* kernels/cpu/cross_entropy.h: softmax, loss and gradient, a row of logits at a time. */
#pragma once

#include "kernels/cpu/simd.h"
#include "kernels/device.h"

/* Returns the loss. Each of the three passes finds the row still in the cache. An fp32 row can
 * keep the exponentials from the second for the third. */
static float cross_entropy_row(Row logits, int32_t target, float grad_scale) {
    const Vec lowest = vec_all(-INFINITY);
    Vec peaks = lowest, totals = vec_all(0);
    for (int64_t v = 0; v < logits.length; v += LANES)
        peaks = vec_max(peaks, vec_select(row_lanes(logits, v), row_load(logits, v), lowest));
    float peak = vec_largest(peaks), at_target = row_load(logits, target)[0];
    bool keeps = grad_scale != 0 && !logits.is_bf16;
    for (int64_t v = 0; v < logits.length; v += LANES) {
        Vec e = vec_exp(vec_select(row_lanes(logits, v), row_load(logits, v) - peak, lowest));
        totals += e;
        if (keeps) row_store(logits, v, e);
    }
    float total = vec_total(totals);
    for (int64_t v = 0; grad_scale != 0 && v < logits.length; v += LANES) {
        Vec x = row_load(logits, v), p = (keeps ? x : vec_exp(x - peak)) * (1 / total);
        VecInt is_target = vec_lane_numbers() == (int32_t)(target - v);
        row_store(logits, v, vec_select(is_target, p - 1, p) * grad_scale);
    }
    return logf(total) + (peak - at_target);
}

static void cross_entropy(Stream *s, Tensor losses, Tensor logits, Tensor targets,
                          float grad_scale) {
#pragma omp parallel for num_threads(s->device->threads)
    for (int64_t n = 0; n < logits.rows; n++) {
        int32_t target = ((const int32_t *)targets.data)[n];
        Row row = row_of(logits, n);
        *(float *)tensor_at(losses, n, 0) =
            target == IGNORE_INDEX ? 0 : cross_entropy_row(row, target, grad_scale);
        if (target == IGNORE_INDEX && grad_scale != 0)
            memset(row.data, 0, (size_t)(row.length * DTYPES[logits.dtype].size));
    }
}
