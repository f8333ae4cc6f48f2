#include "train/dataloader.h"

#include "kernels/comm/ranks.h"

enum {
    LENGTH_MULTIPLE = 16, /* batches then have few shapes, each of which suits the kernels */
    MOST_UNREADABLE_IN_A_ROW = 16,
};

void dataloader_reserve(DataLoader *loader, const Spec *spec, Memory *memory) {
    *loader = (DataLoader){spec, task_of(spec->meta)};
    bool trains = spec->model.workload.trains;
    int64_t rows = trains ? spec->data.rank_batch : spec->data.micro_batch;
    for (int set = 0; set < (trains ? 2 : 1); set++) {
        RankBatch *samples = set ? &loader->next : &loader->current;
        Ids *ids[] = {&samples->tokens, &samples->positions, &samples->targets};
        for (int64_t i = 0; i < COUNT(ids); i++) {
            memory_tensor(memory, &ids[i]->device, "a step's tokens", PLACE_DEVICE, USE_OTHER,
                          DTYPE_I32, rows * spec->data.seq_len, 1);
            memory_reserve(memory, &ids[i]->host, "a step's tokens", PLACE_PINNED, USE_OTHER,
                           tensor_bytes(ids[i]->device));
        }
        if (loader->task->reserve) loader->task->reserve(samples, spec, rows, memory);
    }
}

bool dataloader_start(DataLoader *loader, Arena *arena, Error *err) {
    Device *device = loader->spec->device;
    return (loader->current.uploaded = device->create_event(device, arena, err)) &&
           (loader->next.uploaded = device->create_event(device, arena, err));
}

static int64_t targets_in_sample(const DataLoader *loader, const RankBatch *samples) {
    return loader->task->has_one_target ? 1 : samples->length;
}

void dataloader_upload(const DataLoader *loader, RankBatch *samples, int64_t rows, int64_t length,
                       int64_t first_position) {
    Device *d = loader->spec->device;
    int64_t N = rows * length;
    samples->length = length;
    samples->scored = 0;
    for (int64_t n = 0; n < N; n++)
        samples->positions.host[n] = (int32_t)(first_position + n % length);
    for (int64_t n = 0; n < rows * targets_in_sample(loader, samples); n++)
        samples->scored += samples->targets.host[n] != IGNORE_INDEX;

    if (samples->patches.data)
        d->copy(&d->upload, samples->patches.data, samples->host_patches.data,
                tensor_bytes(tensor_rows(samples->patches, 0, N)));
    const Ids *ids[] = {&samples->tokens, &samples->positions, &samples->targets};
    for (int64_t i = 0; i < COUNT(ids); i++)
        d->copy(&d->upload, ids[i]->device.data, ids[i]->host, N * (int64_t)sizeof(int32_t));
    d->record(&d->upload, samples->uploaded);
}

/* The task reads rows of seq_len tokens. Padding that every row ends in is then cut off. In a step,
 * all ranks keep the same length, so that the results do not depend on the number of ranks. */
static bool read_and_upload(DataLoader *loader, RankBatch *samples, BatchRequest request,
                            Error *err) {
    bool is_read = loader->task->read(samples, loader->spec, request, err);
    double most[] = {(double)samples->length, !is_read};
    if (!ranks_max(most, COUNT(most), err)) return false;
    if (most[1] > 0) return loader->has_lost_data = true, ranks_agree(is_read, err);

    int64_t T = loader->spec->data.seq_len;
    int64_t needed = request.is_step ? (int64_t)most[0] : samples->length;
    int64_t kept = size_min(T, round_up(needed, LENGTH_MULTIPLE));
    size_t bytes = (size_t)kept * sizeof(int32_t);
    for (int64_t row = 1; row < request.count && kept < T; row++) {
        memmove(samples->tokens.host + row * kept, samples->tokens.host + row * T, bytes);
        memmove(samples->targets.host + row * kept, samples->targets.host + row * T, bytes);
    }
    dataloader_upload(loader, samples, request.count, kept, 0);
    return true;
}

bool dataloader_read(DataLoader *loader, BatchRequest request, Error *err) {
    return read_and_upload(loader, &loader->current, request, err);
}

/* With a global batch of G, step s takes places (s - 1) G to s G - 1 in an endless sequence of
 * epochs. The ranks take equal parts of those, in order. */
bool dataloader_prefetch(DataLoader *loader, int64_t step, Error *err) {
    if (step > loader->last_step) return true;
    const DataSpec *sizes = &loader->spec->data;
    int64_t first = (step - 1) * sizes->global_batch + ranks()->rank * sizes->rank_batch;
    BatchRequest request = {loader->data, first, sizes->rank_batch, .is_step = true};
    if (!read_and_upload(loader, &loader->next, request, err)) {
        /* If a file has changed, the step in flight is still sound, and is seen through. */
        loader->is_next_lost = loader->has_lost_data;
        loader->has_lost_data = false;
        loader->prefetch_error = *err;
        return loader->is_next_lost;
    }
    double scored = (double)loader->next.scored; /* the step's loss is a mean over all the ranks */
    if (!ranks_sum(&scored, 1, err)) return false;
    loader->next.scored = (int64_t)scored;
    return true;
}

const RankBatch *dataloader_advance(DataLoader *loader) {
    RankBatch used = loader->current;
    loader->current = loader->next;
    loader->next = used;
    return &loader->current;
}

/* One bad image costs a sample. When a rank can read nothing, its data has gone, and the run must
 * stop while it can still be resumed. */
bool dataloader_check(DataLoader *loader, Error *err) {
    if (loader->is_next_lost) {
        *err = loader->prefetch_error;
        return loader->has_lost_data = true, false;
    }
    int64_t batch = loader->spec->data.rank_batch;
    loader->unreadable_in_a_row =
        loader->current.unreadable == batch ? loader->unreadable_in_a_row + batch : 0;
    double most = (double)loader->unreadable_in_a_row;
    if (!ranks_max(&most, 1, err)) return false;
    loader->has_lost_data = most >= MOST_UNREADABLE_IN_A_ROW;
    return !loader->has_lost_data ||
           fail(err, "%s last %.0f %s of --data could not be read",
                ranks()->count > 1 ? "one rank's" : "the", most, loader->task->unit);
}

Batch dataloader_micro_batch(const DataLoader *loader, int64_t first, int64_t rows) {
    const RankBatch *s = &loader->current;
    Device *device = loader->spec->device;
    device->wait(&device->compute, s->uploaded);
    int64_t at = first * s->length, N = rows * s->length, each = targets_in_sample(loader, s);
    return (Batch){.size = rows,
                   .length = s->length,
                   .tokens = tensor_rows(s->tokens.device, at, N),
                   .positions = tensor_rows(s->positions.device, at, N),
                   .patches = s->patches.data ? tensor_rows(s->patches, at, N) : NO_TENSOR,
                   .targets = tensor_rows(s->targets.device, first * each, rows * each)};
}
