#include "model/layer.h"

#include <stdio.h>

Dropout batch_dropout(const Batch *batch, int64_t block, DropoutSite site, int64_t per_sample) {
    RandomKey key = random_fold(random_fold(batch->dropout_key, (uint64_t)block), site);
    return (Dropout){batch->dropout, key, (uint64_t)batch->first_sample * (uint64_t)per_sample,
                     batch->padded_rows.data};
}

Unit *declare_unit(ModelBuilder *b, Role role) {
    snprintf(b->prefix, sizeof b->prefix, "%s", b->names->body);
    b->unit = b->failed ? NULL : params_add_unit(b->params, role, b->err);
    b->failed = !b->unit;
    return b->unit;
}

Param *declare_param(ModelBuilder *b, const char *layer, const char *suffix, int64_t rows,
                     int64_t cols, Init init) {
    if (b->failed) return NULL;
    const char *name = arena_format(b->params->arena, b->err, "%s%s%s", b->prefix, layer, suffix);
    Param *param = name ? params_add(b->params, b->unit, name, rows, cols, init, b->err) : NULL;
    b->failed = !param;
    return param;
}

static void plan_tensor(ModelBuilder *b, Tensor *t, const Tensor *lender, const char *name,
                        DType dtype, int64_t cols) {
    *t = tensor_make(NULL, dtype, max_tokens(b->workload), cols);
    if (b->failed) return;
    b->planned =
        arena_grow(b->memory->arena, b->planned, b->planned_count, sizeof *b->planned, b->err);
    b->failed = !b->planned;
    if (b->failed) return;
    if (!lender && b->reuses) lender = b->planned[b->planned_count - b->reuses].tensor;
    if (!lender)
        memory_reserve(b->memory, &t->data, name, PLACE_DEVICE, USE_ACTIVATIONS, tensor_bytes(*t));
    b->planned[b->planned_count++] = (PlannedTensor){t, lender};
}

void reserve_activation(ModelBuilder *b, Tensor *t, const char *name, int64_t cols) {
    plan_tensor(b, t, NULL, name, b->params->precision.compute, cols);
}

void reserve_statistics(ModelBuilder *b, Tensor *t, const char *name, int64_t cols) {
    plan_tensor(b, t, NULL, name, DTYPE_F32, cols);
}

void reserve_borrowed(ModelBuilder *b, Tensor *t, Tensor *lender, int64_t cols) {
    lender->cols = size_max(lender->cols, cols);
    plan_tensor(b, t, lender, NULL, b->params->precision.compute, cols);
}

void reserve_gradient(ModelBuilder *b, Tensor *t, ScratchId scratch, int64_t cols) {
    if (b->workload->trains) reserve_borrowed(b, t, &b->scratch[scratch], cols);
}
