/* The training step, and its forward-only twin. */
#include "train/trainer.h"

void trainer_feed(Trainer *t, int64_t row, const Dataset *data, int64_t sample) {
    int64_t at = row * data->length;
    dataset_read(data, sample, t->tokens.host + at, t->targets.host + at, UNSCORED);
}

void trainer_upload(Trainer *t, int64_t rows, int64_t length, int64_t first_position) {
    Device *d = t->device;
    for (int64_t n = 0; n < rows * length; n++)
        t->positions.host[n] = (int32_t)(first_position + n % length);
    const Feed *feeds[] = {&t->tokens, &t->positions, &t->targets};
    for (int64_t i = 0; i < COUNT(feeds); i++) {
        Tensor used = tensor_rows(feeds[i]->device, 0, rows * length);
        d->copy(&d->upload, used.data, feeds[i]->host, tensor_bytes(used));
    }
    d->record(&d->upload, t->uploaded);
    d->wait(&d->compute, t->uploaded);
}

Batch trainer_batch(const Trainer *t, int64_t first, int64_t rows, int64_t length) {
    return (Batch){.size = rows,
                   .length = length,
                   .tokens = tensor_rows(t->tokens.device, first * length, rows * length),
                   .positions = tensor_rows(t->positions.device, first * length, rows * length),
                   .targets = tensor_rows(t->targets.device, first * length, rows * length),
                   .first_sample = first};
}

/* Uploads the fed samples, clears the loss, and returns how many of their tokens are scored. */
static int64_t begin(Trainer *t, int64_t rows) {
    int64_t scored = 0;
    for (int64_t n = 0; n < rows * t->config->seq_len; n++)
        scored += t->targets.host[n] != UNSCORED;
    trainer_upload(t, rows, t->config->seq_len, 0);
    t->device->zero(&t->device->compute, t->loss, sizeof *t->loss);
    return scored;
}

/* The one place in a step where the host waits for the device. */
static bool fetch_loss(Trainer *t, Error *err) {
    t->device->copy(&t->device->compute, t->seen_loss, t->loss, sizeof *t->loss);
    return t->device->synchronize(&t->device->compute, err);
}

bool trainer_step(Trainer *t, int64_t step, double lr, StepResult *result, Error *err) {
    const Config *config = t->config;
    int64_t samples = config_global_batch(config), size = config->batch_size;
    int64_t scored = begin(t, samples);
    assert(scored > 0);

    optimizer_begin(&t->optimizer);
    for (int64_t first = 0; first < samples; first += size) {
        Batch batch = trainer_batch(t, first, size, config->seq_len);
        batch.dropout = (float)config->dropout;
        batch.dropout_key = random_fold(random_key(config->seed, RANDOM_DROPOUT), (uint64_t)step);
        params_begin_micro_batch(&t->params, first == 0, first + size == samples);
        /* Dividing by the whole step's count makes the gradient the same however it is split. */
        model_train(&t->model, &batch, t->loss, 1 / (float)scored);
    }
    optimizer_update(&t->optimizer, lr);

    if (!fetch_loss(t, err)) return false;
    *result = (StepResult){.loss = *t->seen_loss / (double)scored, .tokens = scored};
    result->skipped = !optimizer_finish(&t->optimizer, &result->grad_norm);
    return true;
}

bool trainer_score_batch(Trainer *t, const Dataset *data, Score *score, Error *err) {
    int64_t rows = size_min(t->config->batch_size, dataset_samples(data) - score->samples);
    for (int64_t row = 0; row < rows; row++) trainer_feed(t, row, data, score->samples + row);
    int64_t scored = begin(t, rows);
    Batch batch = trainer_batch(t, 0, rows, data->length);
    model_evaluate(&t->model, &batch, t->loss);
    if (!fetch_loss(t, err)) return false;
    score->loss =
        (score->loss * (double)score->tokens + *t->seen_loss) / (double)(score->tokens + scored);
    score->samples += rows;
    score->tokens += scored;
    return true;
}
