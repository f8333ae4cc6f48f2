#include "train/dataloader.h"

#include "kernels/comm/ranks.h"
#include "train/packing.h"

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
        for (int64_t i = 0; i < COUNT(ids); i++)
            ids_reserve(ids[i], rows * spec->data.seq_len, memory);
        if (spec->model.workload.packs) packing_reserve(samples, spec, rows, memory);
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

/* Counts the scored targets and the work of `rows` padded samples. */
static void count_work(const DataLoader *loader, RankBatch *samples, int64_t rows) {
    const ModelShape *shape = &loader->spec->meta->shape;
    int64_t each = targets_in_sample(loader, samples);
    bool is_text = !loader->task->has_one_target;
    double head_flops = 6 * (double)shape->d_model * (double)shape->vocab; /* for one token */
    samples->scored = 0;
    samples->work = (Work){0};
    for (int64_t row = 0; row < rows; row++) {
        const int32_t *targets = samples->targets.host + row * each;
        int64_t needed = needed_length(targets, each), scored = 0;
        int64_t T = is_text ? needed : needed * samples->length;
        for (int64_t t = 0; t < needed; t++) scored += targets[t] != IGNORE_INDEX;
        samples->scored += scored;
        samples->work.units += (double)needed;
        samples->work.flops +=
            (double)T * model_flops_per_token(shape, T) - (double)(needed - scored) * head_flops;
    }
}

static void upload(const DataLoader *loader, RankBatch *samples, int64_t rows) {
    Device *d = loader->spec->device;
    int64_t N = rows * samples->length;
    if (samples->patches.data)
        d->copy(&d->upload, samples->patches.data, samples->host_patches.data,
                tensor_bytes(tensor_rows(samples->patches, 0, N)));
    const Ids *ids[] = {&samples->tokens, &samples->positions, &samples->targets};
    for (int64_t i = 0; i < COUNT(ids); i++) ids_upload(d, ids[i], N);
    d->record(&d->upload, samples->uploaded);
}

void dataloader_upload(const DataLoader *loader, RankBatch *samples, int64_t rows, int64_t length,
                       int64_t first_position) {
    samples->length = length;
    samples->is_packed = false;
    count_work(loader, samples, rows);
    for (int64_t n = 0; n < rows * length; n++)
        samples->positions.host[n] = (int32_t)(first_position + n % length);
    upload(loader, samples, rows);
}

/* Only records differ in length: running text fills every row.
 *
 * Packing must not change the loss. A tensorwise float8 scale follows the amax of all rows, the
 * padding's too, so without the padding every value would be rounded otherwise. The rowwise scales
 * that span several tokens are powers of two, whose change moves no bit of a normal number. */
static bool will_pack(DataLoader *loader, const Dataset *data) {
    const ModelSpec *model = &loader->spec->model;
    if (!model->workload.packs || data->samples == 0) return false;
    if (model->float8 != &FLOAT8_RECIPES[TENSORWISE]) return true;
    if (!loader->has_refused_packing)
        notice("the samples are not packed, since the scales of --float8 tensorwise depend on the "
               "padding; --float8 rowwise can pack them");
    loader->has_refused_packing = true;
    return false;
}

static void pack_and_upload(const DataLoader *loader, RankBatch *samples, int64_t rows,
                            int64_t length) {
    samples->length = length;
    samples->is_packed = true;
    count_work(loader, samples, rows);
    packing_pack(samples, loader->spec, rows);
    upload(loader, samples, rows);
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
    if (will_pack(loader, request.data))
        pack_and_upload(loader, samples, request.count, kept);
    else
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
        /* A file that has changed is no error yet, since the step in flight is still sound.
         * dataloader_check reports it before the next step. */
        loader->is_next_lost = loader->has_lost_data;
        loader->has_lost_data = false;
        loader->prefetch_error = *err;
        return loader->is_next_lost;
    }
    RankBatch *next = &loader->next; /* the step's loss is a mean over all the ranks */
    double sums[] = {(double)next->scored, next->work.units, next->work.flops};
    if (!ranks_sum(sums, COUNT(sums), err)) return false;
    next->scored = (int64_t)sums[0];
    next->work = (Work){sums[1], sums[2]};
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
    Batch batch = {.size = rows,
                   .length = s->length,
                   .tokens = tensor_rows(s->tokens.device, at, N),
                   .positions = tensor_rows(s->positions.device, at, N),
                   .patches = s->patches.data ? tensor_rows(s->patches, at, N) : NO_TENSOR,
                   .targets = tensor_rows(s->targets.device, first * each, rows * each)};
    if (s->is_packed) packing_view(&batch, s, loader->spec, first);
    return batch;
}
