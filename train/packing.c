#include "train/packing.h"

enum { ROW_MULTIPLE = 16, SHAPES_PER_DOUBLING = 8 };

/* cuBLASLt searches for an algorithm whenever it meets a new shape, so a GPU gets few shapes, at
 * the price of up to an eighth more rows. */
static int64_t rounded_rows(const Spec *spec, int64_t rows, int64_t limit) {
    int64_t multiple = ROW_MULTIPLE;
    while (!spec->device->is_host && 2 * multiple * SHAPES_PER_DOUBLING <= rows) multiple *= 2;
    return size_min(round_up(size_max(rows, 1), multiple), limit);
}

/* A micro-batch of B samples has B + 1 starts. */
static int64_t starts_before(const Spec *spec, int64_t sample) {
    return sample + sample / spec->data.micro_batch;
}

void packing_reserve(RankBatch *samples, const Spec *spec, int64_t rows, Memory *memory) {
    Packing *p = &samples->packing;
    ids_reserve(&p->starts, starts_before(spec, rows), memory);
    ids_reserve(&p->scored_rows, rows * spec->data.seq_len, memory);
    if (spec->model.workload.drops) ids_reserve(&p->padded_rows, rows * spec->data.seq_len, memory);
}

/* In place: a row only ever moves towards the start. */
static void pack_micro_batch(RankBatch *samples, const Spec *spec, int64_t first, int64_t B) {
    const Packing *p = &samples->packing;
    int64_t T = samples->length, at = first * T;
    int32_t *tokens = samples->tokens.host + at, *targets = samples->targets.host + at;
    int32_t *positions = samples->positions.host + at, *scored_rows = p->scored_rows.host + at;
    int32_t *starts = p->starts.host + starts_before(spec, first);

    /* 1. Each sample keeps at least one row. To round the total up, some keep padding too. */
    int64_t needed = 0;
    for (int64_t b = 0; b < B; b++) needed += size_max(needed_length(targets + b * T, T), 1);
    int64_t N = rounded_rows(spec, needed, B * T);
    starts[0] = 0;
    for (int64_t b = 0, spare = N - needed; b < B; b++) {
        int64_t length = size_max(needed_length(targets + b * T, T), 1);
        int64_t padding = size_min(spare, T - length);
        starts[b + 1] = starts[b] + (int32_t)(length + padding);
        spare -= padding;
    }

    /* 2. Move the tokens together, and list the rows that have a target. */
    int64_t scored = 0;
    for (int64_t b = 0; b < B; b++) {
        for (int32_t n = starts[b], t = 0; n < starts[b + 1]; n++, t++) {
            int64_t from = b * T + t;
            tokens[n] = tokens[from];
            positions[n] = t;
            if (p->padded_rows.host) p->padded_rows.host[at + n] = (int32_t)from;
            if (targets[from] == IGNORE_INDEX) continue;
            scored_rows[scored] = n;
            targets[scored++] = targets[from];
        }
    }

    /* 3. The list is rounded up too, with rows that add nothing to the loss or the gradient. */
    for (int64_t i = scored; i < B * T; i++) scored_rows[i] = 0, targets[i] = IGNORE_INDEX;
}

void packing_pack(RankBatch *samples, const Spec *spec, int64_t count) {
    const Packing *p = &samples->packing;
    int64_t size = spec->data.micro_batch;
    for (int64_t first = 0; first < count; first += size)
        pack_micro_batch(samples, spec, first, size_min(size, count - first));
    ids_upload(spec->device, &p->starts, count + ceil_div(count, size));
    ids_upload(spec->device, &p->scored_rows, count * samples->length);
    if (p->padded_rows.host) ids_upload(spec->device, &p->padded_rows, count * samples->length);
}

void packing_view(Batch *batch, const RankBatch *samples, const Spec *spec, int64_t first) {
    const Packing *p = &samples->packing;
    int64_t at = first * samples->length, starts = starts_before(spec, first);
    int64_t N = p->starts.host[starts + batch->size];
    int64_t scored = rounded_rows(spec, needed_length(samples->targets.host + at, N), N);
    batch->tokens.rows = batch->positions.rows = N;
    batch->targets.rows = scored;
    batch->starts = tensor_rows(p->starts.device, starts, batch->size + 1);
    batch->scored_rows = tensor_rows(p->scored_rows.device, at, scored);
    if (p->padded_rows.host) batch->padded_rows = tensor_rows(p->padded_rows.device, at, N);
}
