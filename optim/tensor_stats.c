#include "optim/tensor_stats.h"

/* Rounded up, so that the next tensor's sums start where a GPU can read four at once. */
static int64_t count_sums(const AdamTensor *t) {
    return t->v.format == STATE_FACTORED ? round_up(factored_count(t->factored), 4) : 0;
}

void tensor_stats_plan(TensorStats *stats, const Params *params, TensorList all, Memory *memory) {
    const ProcessGroup *shards = &params->mesh.shards;
    CommBuffer sums = {.elements = OF_F64}; /* of the current unit */
    int64_t most_sums = 0;
    for (int64_t i = 0; i < all.count; i++) {
        const AdamTensor *t = &all.tensors[i];
        const Param *p = all.owners[i];
        const Moment *moments[MOMENTS] = {&t->m, &t->v, &t->v_max};
        for (int k = 0; k < MOMENTS; k++) {
            if (!is_tensor_scaled(moments[k])) continue;
            CommBuffer amax = {.count = moments[k]->scales.cols, .elements = OF_F32};
            stats->decoded[k].cols = size_max(stats->decoded[k].cols, p->shard_size);
            stats->amax.cols = size_max(stats->amax.cols, amax.count);
            if (!p->replicated)
                stats->traffic += collective_bytes(shards, ALL_REDUCE_MAX, &amax, 1);
        }
        sums.count += count_sums(t);
        if (i + 1 < all.count && all.owners[i + 1]->unit == p->unit) continue;
        stats->traffic += collective_bytes(shards, ALL_REDUCE_SUM, &sums, 1);
        most_sums = size_max(most_sums, sums.count);
        sums.count = 0;
    }

    Place place = params_master_place(params);
    if (stats->amax.cols > 0) {
        const char *name = "decoded state";
        for (Tensor *x = stats->decoded; x < stats->decoded + MOMENTS; x++)
            memory_tensor(memory, x, name, place, USE_OTHER, DTYPE_F32, 1, x->cols);
        memory_tensor(memory, &stats->amax, name, place, USE_OTHER, DTYPE_F32, 1, stats->amax.cols);
        int64_t size = params_staging_bytes(params, tensor_bytes(stats->amax));
        if (size) memory_reserve(memory, &stats->amax_staging, name, PLACE_DEVICE, USE_OTHER, size);
    }
    if (most_sums > 0) {
        const char *name = "Adafactor's statistics";
        int64_t sum_bytes = most_sums * (int64_t)sizeof(double);
        memory_reserve(memory, &stats->sums, name, place, USE_OTHER, sum_bytes);
        memory_reserve(memory, &stats->previous, name, place, USE_OTHER,
                       most_sums * (int64_t)sizeof(float));
        int64_t size = params_staging_bytes(params, sum_bytes);
        if (size) memory_reserve(memory, &stats->sums_staging, name, PLACE_DEVICE, USE_OTHER, size);
    }
}

/* Each rank sums over its own shards, and one all-reduce adds the ranks' sums. Only the first rank
 * of the process group counts a replicated tensor. */
static bool find_adafactor_sums(const TensorStats *stats, Params *params, TensorList list,
                                const AdamStep *step, Error *err) {
    Stream *s = params->master_stream;
    CommBuffer all = {stats->sums, .elements = OF_F64};
    for (int64_t i = 0; i < list.count; i++) all.count += count_sums(&list.tensors[i]);
    if (all.count == 0) return true;
    s->device->zero(s, stats->sums, all.count * (int64_t)sizeof(double));
    for (int64_t i = 0, offset = 0; i < list.count; i++) {
        AdamTensor *t = &list.tensors[i];
        if (t->v.format != STATE_FACTORED) continue;
        t->factored.sums = stats->sums + offset;
        t->factored.previous = stats->previous + offset;
        offset += count_sums(t);
        if (t->grad.cols > 0 && !(list.owners[i]->replicated && params->mesh.shards.rank > 0))
            s->run->sum_factored_stats(s, t->factored, t->grad, t->first, step->grad_squares);
    }
    return params_all_reduce(params, ALL_REDUCE_SUM, all, stats->sums_staging, err);
}

/* A shard of a matrix is up to three rectangles: the end of a row, some whole rows, and the start
 * of a row. Rank-1 scales list the amax of each column, and then of each row. */
static void find_shard_amax(Stream *s, float *amax, const TensorScaledMoment *shard, int64_t cols) {
    s->device->zero(s, amax, tensor_bytes(shard->moment.scales));
    for (int64_t done = 0; done < shard->x.cols;) {
        int64_t row = (shard->first + done) / cols, col = (shard->first + done) % cols;
        int64_t left = shard->x.cols - done, rows = col == 0 ? size_max(left / cols, 1) : 1;
        Tensor piece =
            tensor_make(tensor_at(shard->x, 0, done), DTYPE_F32, rows, size_min(cols - col, left));
        for (int64_t c = 0; c < piece.cols; c += MIN_AMAX_COLS) {
            Amax out = {amax};
            if (shard->cols > 0) out = (Amax){NULL, amax + cols + row, amax + col + c};
            s->run->find_amax(s, out,
                              tensor_cols(piece, c, size_min(MIN_AMAX_COLS, piece.cols - c)));
        }
        done += tensor_count(piece);
    }
}

/* Decodes, runs the kernel on fp32 moments, and encodes. A skipped step leaves the codes alone. */
static bool update_decoded(const TensorStats *stats, Params *params, AdamTensor t, const Param *p,
                           UpdateKernel *kernel, const AdamStep *step, Error *err) {
    Stream *s = params->master_stream;
    Moment *moments[MOMENTS] = {&t.m, &t.v, &t.v_max};
    TensorScaledMoment shards[MOMENTS];
    int count = 0;
    for (int k = 0; k < MOMENTS; k++) {
        if (!is_tensor_scaled(moments[k])) continue;
        Tensor decoded = tensor_cols(stats->decoded[k], 0, p->master.cols);
        shards[count] = (TensorScaledMoment){*moments[k], decoded, p->first,
                                             moments[k]->scales.cols > 1 ? param_cols(p) : 0};
        s->run->tensor_scaled_decode(s, &shards[count++]);
        *moments[k] = (Moment){STATE_F32, .values = decoded};
    }
    kernel(s, &t, 1, step);
    for (int i = 0; i < count; i++) {
        CommBuffer amax = {stats->amax.data, NULL, shards[i].moment.scales.cols, OF_F32};
        find_shard_amax(s, stats->amax.data, &shards[i], param_cols(p));
        if (!p->replicated &&
            !params_all_reduce(params, ALL_REDUCE_MAX, amax, stats->amax_staging, err))
            return false;
        s->run->tensor_scaled_encode(s, &shards[i], stats->amax.data, step->grad_squares);
    }
    return true;
}

bool tensor_stats_update(const TensorStats *stats, Params *params, TensorList *list,
                         UpdateKernel *kernel, const AdamStep *step, Error *err) {
    if (!find_adafactor_sums(stats, params, *list, step, err)) return false;
    int64_t kept = 0;
    for (int64_t i = 0; i < list->count; i++) {
        const AdamTensor *t = &list->tensors[i];
        const Param *p = list->owners[i];
        if (is_tensor_scaled(&t->m) || is_tensor_scaled(&t->v) || is_tensor_scaled(&t->v_max)) {
            if (!update_decoded(stats, params, *t, p, kernel, step, err)) return false;
        } else {
            list->tensors[kept] = *t;
            list->owners[kept++] = p;
        }
    }
    list->count = kept;
    return true;
}
