/* The passes that only go forward: predicting, and scoring a batch. */
#include "train/trainer.h"

#include "kernels/comm/ranks.h"

bool trainer_predict(Trainer *t, const Batch *batch, Error *err) {
    Stream *s = &t->device->compute;
    Tensor logits = tensor_rows(t->next_logits, 0, batch->size);
    model_predict(&t->model, batch, logits);
    t->device->copy(s, t->seen_logits, logits.data, tensor_bytes(logits));
    return t->device->synchronize(s, err);
}

bool trainer_classify(Trainer *t, const float *pixels, Error *err) {
    dataloader_put_image(&t->feed, 0, pixels);
    dataloader_upload(&t->feed, t->device, 1, t->model.shape.max_seq_len, 0);
    Batch batch = dataloader_micro_batch(&t->feed, &t->device->compute, 0, 1);
    return trainer_predict(t, &batch, err);
}

static bool score_tokens(Trainer *t, const Batch *batch, double *loss, Error *err) {
    t->device->zero(&t->device->compute, t->loss, sizeof *t->loss);
    model_evaluate(&t->model, batch, t->loss);
    if (!trainer_fetch_loss(t, err)) return false;
    *loss = *t->seen_loss;
    return true;
}

/* An image has one row of logits, few enough for the host to judge. */
static bool score_images(Trainer *t, const Batch *batch, double *loss, int64_t *right, Error *err) {
    if (!trainer_predict(t, batch, err)) return false;
    for (int64_t row = 0; row < batch->size; row++) {
        const float *logits = t->seen_logits + row * t->next_logits.cols;
        int64_t target = t->feed.targets.host[row], best = 0;
        double sum = 0;
        if (target == IGNORE_INDEX) continue;
        for (int64_t v = 0; v < t->model.shape.vocab; v++)
            best = logits[v] > logits[best] ? v : best;
        for (int64_t v = 0; v < t->model.shape.vocab; v++)
            sum += exp((double)logits[v] - logits[best]);
        *loss += log(sum) + logits[best] - logits[target];
        *right += best == target;
    }
    return true;
}

/* Ranks take the batches that one would, in turn. A rank that is left without must still serve its
 * shards to the others, so it scores a sample that does not count. */
bool trainer_score_batch(Trainer *t, const Dataset *data, Score *score, Error *err) {
    int64_t size = t->config->batch_size, first = score->samples + ranks()->rank * size;
    int64_t rows = size_min(size, dataset_samples(data) - first), right = 0;
    BatchRequest draw = rows > 0 ? (BatchRequest){first, rows} : (BatchRequest){0, 1};
    double loss = 0;
    if (!dataloader_next_batch(&t->feed, t->device, data, draw, err)) return false;
    Batch batch = dataloader_micro_batch(&t->feed, &t->device->compute, 0, draw.count);
    if (!(data->images ? score_images(t, &batch, &loss, &right, err)
                       : score_tokens(t, &batch, &loss, err)))
        return false;

    double sums[] = {loss, (double)t->feed.scored, (double)right};
    if (rows <= 0) memset(sums, 0, sizeof sums);
    if (!ranks_sum(sums, COUNT(sums), err)) return false;
    int64_t tokens = score->tokens + (int64_t)sums[1];
    if (tokens > 0) score->loss = (score->loss * (double)score->tokens + sums[0]) / (double)tokens;
    score->samples = size_min(score->samples + ranks()->count * size, dataset_samples(data));
    score->tokens = tokens;
    score->right += (int64_t)sums[2];
    return true;
}
