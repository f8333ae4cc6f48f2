/* The training step, and its forward-only twin. */
#include "train/trainer.h"

/* The one place where the host waits for the device, unless it has the optimizer to run. */
static bool fetch_loss(Trainer *t, Error *err) {
    t->device->copy(&t->device->compute, t->seen_loss, t->loss, sizeof *t->loss);
    return t->device->synchronize(&t->device->compute, err);
}

void trainer_begin_step(Trainer *t, int64_t step) {
    const Config *config = t->config;
    Stream *s = &t->device->compute;
    int64_t samples = config_global_batch(config), size = config->batch_size;
    assert(t->feed.scored > 0);

    t->device->zero(s, t->loss, sizeof *t->loss);
    optimizer_begin(&t->optimizer);
    for (int64_t first = 0; first < samples; first += size) {
        Batch batch = feed_batch(&t->feed, s, first, size);
        batch.dropout = (float)config->dropout;
        batch.dropout_key = random_fold(random_key(config->seed, RANDOM_DROPOUT), (uint64_t)step);
        params_begin_micro_batch(&t->params, first == 0, first + size == samples);
        /* Dividing by the whole step's count makes the gradient the same however it is split. */
        model_train(&t->model, &batch, t->loss, 1 / (float)t->feed.scored);
    }
}

bool trainer_finish_step(Trainer *t, double lr, StepResult *result, Error *err) {
    if (!optimizer_update(&t->optimizer, lr, err) || !fetch_loss(t, err)) return false;
    *result =
        (StepResult){.loss = *t->seen_loss / (double)t->feed.scored, .tokens = t->feed.scored};
    result->skipped = !optimizer_finish(&t->optimizer, &result->grad_norm);
    return true;
}

bool trainer_score_batch(Trainer *t, const Dataset *data, Score *score, Error *err) {
    Stream *s = &t->device->compute;
    int64_t rows = size_min(t->config->batch_size, dataset_samples(data) - score->samples);
    for (int64_t row = 0; row < rows; row++) feed_sample(&t->feed, row, data, score->samples + row);
    feed_upload(&t->feed, t->device, rows, data->length, 0);
    Batch batch = feed_batch(&t->feed, s, 0, rows);
    t->device->zero(s, t->loss, sizeof *t->loss);
    model_evaluate(&t->model, &batch, t->loss);
    if (!fetch_loss(t, err)) return false;
    int64_t tokens = score->tokens + t->feed.scored;
    score->loss = (score->loss * (double)score->tokens + *t->seen_loss) / (double)tokens;
    score->samples += rows;
    score->tokens = tokens;
    return true;
}
