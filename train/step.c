/* One training step. In PyTorch it would read:
 *
 *     for batch in micro_batches:  (model(batch).sum() / scored).backward()
 *     all_reduce(loss, squared_grad_norm)
 *     clip_grad_norm_(...);  optimizer.step()
 *
 * On a GPU, each call below only queues work. So the host is free to prefetch the next step's
 * samples while the GPU computes, and waits only once, at the end, for the loss. */
#include "train/trainer.h"

#include "base/machine.h"

/* The counters that a step reports are running totals, so the step subtracts their start. */
static StepResult read_counters(const Trainer *t) {
    const Mesh *mesh = &t->params.mesh;
    bool has_peers = mesh->all.size > 1;
    return (StepResult){.seconds = machine_seconds(),
                        .bytes_sent = mesh->bytes_sent,
                        .seconds_waited =
                            has_peers ? t->device->collectives->seconds_waited(t->device) : 0};
}

static StepResult begin_telemetry(Trainer *t, double lr) {
    StepResult start = read_counters(t);
    start.lr = lr;
    t->device->zero(&t->device->compute, t->loss, sizeof *t->loss);
    float8_tally_clear(&t->device->compute, &t->model.float8);
    return start;
}

/* Waits for the device, and turns what begin_telemetry gave into the step's result. */
static bool finish_telemetry(Trainer *t, StepResult *result, Error *err) {
    float8_tally_download(&t->device->compute, &t->model.float8);
    if (!trainer_fetch_loss(t, err) || !float8_tally_all_reduce(&t->model.float8, err))
        return false;
    UpdateResult update = optimizer_finish(&t->optimizer);
    StepResult start = *result, end = read_counters(t);
    *result = (StepResult){.lr = start.lr,
                           .loss = *t->host_loss / (double)t->loader.current.scored,
                           .grad_norm = update.grad_norm,
                           .scored = t->loader.current.scored,
                           .skipped = update.skipped,
                           .skipped_units = update.skipped_units,
                           .seconds = end.seconds - start.seconds,
                           .bytes_sent = end.bytes_sent - start.bytes_sent,
                           .seconds_waited = end.seconds_waited - start.seconds_waited};
    return true;
}

/* A batch with no scored target has no gradient. Its buffers will be refilled, so the host must
 * still wait for their upload. */
static bool skip_step(Trainer *t, int64_t step, double lr, StepResult *result, Error *err) {
    double began = machine_seconds();
    if (!dataloader_prefetch(&t->loader, step + 1, err) ||
        !t->device->await(t->device, t->loader.current.uploaded, err))
        return false;
    *result = (StepResult){lr, NAN, NAN, .skipped = true, .seconds = machine_seconds() - began};
    return true;
}

/* A dropout mask depends on the step and on the sample's place in the global batch, so it is the
 * same however the batch is divided. */
static Batch micro_batch(const Trainer *t, int64_t step, int64_t first) {
    const Spec *spec = &t->spec;
    Batch batch = dataloader_micro_batch(&t->loader, first, spec->data.micro_batch);
    batch.dropout = spec->model.dropout;
    batch.dropout_key = random_fold(random_key(spec->seed, RANDOM_DROPOUT), (uint64_t)step);
    batch.first_sample = spec->parallel.mesh.all.rank * spec->data.rank_batch + first;
    return batch;
}

bool train_step(Trainer *t, int64_t step, double lr, StepResult *result, Error *err) {
    const RankBatch *samples = dataloader_advance(&t->loader);
    if (samples->scored == 0) return skip_step(t, step, lr, result, err);
    *result = begin_telemetry(t, lr);
    optimizer_begin(&t->optimizer, lr);

    /* 1. Forward and backward, a micro-batch at a time. The gradients accumulate, and dividing each
     *    loss by the whole step's count of targets makes their sum the gradient of the mean. */
    int64_t count = t->spec.data.rank_batch, size = t->spec.data.micro_batch;
    for (int64_t first = 0; first < count; first += size) {
        Batch batch = micro_batch(t, step, first);
        params_begin_micro_batch(&t->params, first == 0, first + size == count);
        model_train(&t->model, &batch, t->loss, 1 / (float)samples->scored);
        params_end_micro_batch(&t->params);
    }

    /* 2. Prefetch the next step's samples. */
    if (!dataloader_prefetch(&t->loader, step + 1, err)) return false;

    /* 3. All-reduce the loss and the squared gradient norm, so that all ranks clip alike. The
     *    gradients were reduced during the backward pass. A single process has nothing to send. */
    Mesh *mesh = &t->params.mesh;
    CommBuffer sums[] = {{t->loss, NULL, 1, OF_F64}, {t->optimizer.grad_squares, NULL, 1, OF_F64}};
    mesh_collective_now(mesh, &t->device->compute, &mesh->all, ALL_REDUCE_SUM, sums, COUNT(sums));

    /* 4. Clip the gradient and update the weights, unless the backward pass has done so. */
    if (!t->params.update_in_backward && !optimizer_update(&t->optimizer, err)) return false;

    return finish_telemetry(t, result, err);
}

int64_t train_step_traffic(Trainer *t) {
    CommBuffer sums = {.count = 2, .elements = OF_F64};
    int64_t micro_batches = t->spec.data.rank_batch / t->spec.data.micro_batch;
    return size_add(params_step_traffic(&t->params, micro_batches),
                    optimizer_traffic(&t->optimizer) +
                        collective_bytes(&t->params.mesh.all, ALL_REDUCE_SUM, &sums, 1));
}
