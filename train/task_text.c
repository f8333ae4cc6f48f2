/* Language modelling. The inputs are tokens, and each position's target is the token after it:
 *
 *     text       T  o  _  b  e
 *     inputs     T  o  _  b
 *     targets    o  _  b  e
 *
 * A target of IGNORE_INDEX, such as a prompt's or the padding's, is not scored. */
#include "train/load/load.h"
#include "train/trainer.h"

static bool read_text(RankBatch *samples, const Spec *spec, BatchRequest request, Error *err) {
    int64_t T = spec->data.seq_len;
    samples->length = 1;
    for (int64_t i = 0; i < request.count; i++) {
        Row row = {.inputs = samples->tokens.host + i * T,
                   .targets = samples->targets.host + i * T,
                   .padding = IGNORE_INDEX};
        if (!dataset_read(&row, request.data, sample_at(spec, request, i), err)) return false;
        /* No token attends to a later one, so what follows the last scored target is not needed. */
        samples->length = size_max(samples->length, row.needed);
    }
    return true;
}

static bool score_text(double *loss, int64_t *correct, Trainer *t, const Batch *batch, Error *err) {
    t->device->zero(&t->device->compute, t->loss, sizeof *t->loss);
    model_evaluate(&t->model, batch, t->loss);
    if (!trainer_fetch_loss(t, err)) return false;
    *loss = *t->host_loss;
    *correct = 0;
    return true;
}

static double perplexity(const Score *score) {
    return exp(score->loss);
}

const Task TEXT_TASK = {
    .unit = "tokens",
    .open_training = open_split_data,
    .open_scored = open_all_data,
    .read = read_text,
    .score = score_text,
    .metric_name = "perplexity",
    .metric = perplexity,
    .metric_decimals = 2,
};
