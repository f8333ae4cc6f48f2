/* The training step: the passes over each micro-batch, and then the update. */
#include "train/trainer.h"

#include "train/float8.h"

static struct Traffic traffic_so_far(const Trainer *t) {
    const Mesh *mesh = &t->params.mesh;
    return (struct Traffic){mesh->bytes_sent,
                            mesh->all.size > 1 ? t->device->collectives->seconds_waited(t->device)
                                               : 0};
}

void trainer_begin_step(Trainer *t, int64_t step, double lr) {
    const Config *config = t->config;
    Stream *s = &t->device->compute;
    Mesh *mesh = &t->params.mesh;
    int64_t samples = config_rank_batch(config), size = config->batch_size;
    if (t->feed.scored == 0) return;

    t->before_step = traffic_so_far(t);
    t->device->zero(s, t->loss, sizeof *t->loss);
    float8_clear_tally(t);
    optimizer_begin(&t->optimizer, lr);
    for (int64_t first = 0; first < samples; first += size) {
        Batch batch = dataloader_micro_batch(&t->feed, s, first, size);
        batch.dropout = (float)config->dropout;
        batch.dropout_key = random_fold(random_key(config->seed, RANDOM_DROPOUT), (uint64_t)step);
        batch.first_sample = mesh->all.rank * samples + first;
        params_begin_micro_batch(&t->params, first == 0, first + size == samples);
        /* Forward and backward. Dividing by the whole step's count makes the gradient the same
         * however it is split. */
        model_train(&t->model, &batch, t->loss, 1 / (float)t->feed.scored);
        params_end_micro_batch(&t->params);
    }
    float8_fetch_tally(t);
    /* With one norm, all ranks clip alike, and skip together if any gradient is not finite. */
    CommBuffer totals[] = {{t->loss, NULL, 1, OF_F64},
                           {t->optimizer.grad_squares, NULL, 1, OF_F64}};
    mesh_collective_now(mesh, s, &mesh->all, ALL_REDUCE_SUM, totals, COUNT(totals));
}

bool trainer_finish_step(Trainer *t, StepResult *result, Error *err) {
    if (t->feed.scored == 0) {
        *result = (StepResult){.loss = NAN, .grad_norm = NAN, .skipped = true};
        /* The feed is about to be refilled. */
        return t->device->await(t->device, t->feed.uploaded, err);
    }
    if (!t->params.update_in_backward && !optimizer_update(&t->optimizer, err)) return false;
    if (!trainer_fetch_loss(t, err) || !float8_total_tally(t, err)) return false;
    struct Traffic now = traffic_so_far(t);
    UpdateResult outcome = optimizer_finish(&t->optimizer);
    *result = (StepResult){.loss = *t->seen_loss / (double)t->feed.scored,
                           .grad_norm = outcome.grad_norm,
                           .tokens = t->feed.scored,
                           .skipped = outcome.skipped,
                           .skipped_units = outcome.skipped_units,
                           .bytes_sent = now.bytes_sent - t->before_step.bytes_sent,
                           .seconds_waited = now.seconds_waited - t->before_step.seconds_waited};
    return true;
}

/* The one place where the host waits for the device, unless it has the optimizer to run. */
bool trainer_fetch_loss(Trainer *t, Error *err) {
    t->device->copy(&t->device->compute, t->seen_loss, t->loss, sizeof *t->loss);
    return t->device->synchronize(&t->device->compute, err);
}

int64_t trainer_step_traffic(Trainer *t) {
    CommBuffer totals = {.count = 2, .elements = OF_F64};
    return size_add(params_step_traffic(&t->params, config_micro_batches(t->config)),
                    optimizer_traffic(&t->optimizer) +
                        collective_bytes(&t->params.mesh.all, ALL_REDUCE_SUM, &totals, 1));
}
