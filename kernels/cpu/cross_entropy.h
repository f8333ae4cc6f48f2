/* kernels/cpu/cross_entropy.h: softmax, loss and gradient, a row of logits at a time. */
#pragma once

#include "base/threads.h"
#include "kernels/cpu/simd.h"
#include "kernels/device.h"

/* Returns the loss. Three passes find the maximum, the sum of exponentials and the gradient, while
 * the row stays in the cache. An fp32 row stores the exponentials for the third pass to reuse. */
static float cross_entropy_row(Row logits, int32_t target, float grad_scale) {
    const Vec lowest = vec_all(-INFINITY);
    Vec maxima = lowest, totals = vec_all(0);
    for (int64_t v = 0; v < logits.length; v += LANES)
        maxima = vec_max(maxima, vec_select(row_lanes(logits, v), row_load(logits, v), lowest));
    float row_max = vec_largest(maxima), at_target = row_load(logits, target)[0];
    bool reuses_exp = grad_scale != 0 && !logits.is_bf16;
    for (int64_t v = 0; v < logits.length; v += LANES) {
        Vec e = vec_exp(vec_select(row_lanes(logits, v), row_load(logits, v) - row_max, lowest));
        totals += e;
        if (reuses_exp) row_store(logits, v, e);
    }
    float total = vec_total(totals);
    for (int64_t v = 0; grad_scale != 0 && v < logits.length; v += LANES) {
        Vec x = row_load(logits, v), p = (reuses_exp ? x : vec_exp(x - row_max)) * (1 / total);
        VecInt is_target = vec_lane_numbers() == (int32_t)(target - v);
        row_store(logits, v, vec_select(is_target, p - 1, p) * grad_scale);
    }
    return logf(total) + (row_max - at_target);
}

typedef struct {
    Tensor losses, logits, targets;
    float grad_scale;
} CrossEntropy;

static void cross_entropy_rows(Worker *w, const void *args) {
    const CrossEntropy *op = args;
    EACH_TASK(n, w) {
        int32_t target = ((const int32_t *)op->targets.data)[n];
        Row row = row_of(op->logits, n);
        *(float *)tensor_at(op->losses, n, 0) =
            target == IGNORE_INDEX ? 0 : cross_entropy_row(row, target, op->grad_scale);
        if (target == IGNORE_INDEX && op->grad_scale != 0)
            memset(row.data, 0, (size_t)(row.length * DTYPES[op->logits.dtype].size));
    }
}

static void cross_entropy(Stream *s, Tensor losses, Tensor logits, Tensor targets,
                          float grad_scale) {
    parallel_for(s->device->threads, logits.rows, cross_entropy_rows,
                 &(CrossEntropy){losses, logits, targets, grad_scale});
}
