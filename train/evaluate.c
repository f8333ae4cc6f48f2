#include "train/evaluate.h"

#include "base/status.h"
#include "kernels/comm/ranks.h"
#include "train/progress.h"
#include "train/signals.h"

/* The ranks take consecutive micro-batches. A rank that is left without one must still serve its
 * shards to the others, so it runs a sample that does not count. */
bool evaluate_batch(Score *score, Trainer *t, const Dataset *data, Error *err) {
    int64_t size = t->spec.data.micro_batch, first = score->samples + ranks()->rank * size;
    int64_t rows = size_min(size, dataset_samples(data) - first), correct = 0;
    BatchRequest request = {data, rows > 0 ? first : 0, size_max(rows, 1)};
    double loss = 0;
    if (!dataloader_read(&t->loader, request, err)) return false;
    Batch batch = dataloader_micro_batch(&t->loader, 0, request.count);
    if (!t->task->score(&loss, &correct, t, &batch, err)) return false;

    const RankBatch *samples = &t->loader.current;
    double sums[] = {loss, (double)samples->scored, (double)correct, samples->work.units};
    if (rows <= 0) memset(sums, 0, sizeof sums);
    if (!ranks_sum(sums, COUNT(sums), err)) return false;
    int64_t scored = score->scored + (int64_t)sums[1];
    if (scored > 0) score->loss = (score->loss * (double)score->scored + sums[0]) / (double)scored;
    score->samples = size_min(score->samples + ranks()->count * size, dataset_samples(data));
    score->scored = scored;
    score->correct += (int64_t)sums[2];
    score->computed += sums[3];
    return true;
}

/* The bytes of text in the scored targets of the first `rows` current samples. NaN if the tokenizer
 * does not know one of them. */
static double scored_bytes(const Trainer *t, int64_t rows) {
    const RankBatch *samples = &t->loader.current;
    const ModelMetadata *meta = t->spec.meta;
    double bytes = 0;
    for (int64_t i = 0; i < rows * samples->length; i++) {
        int32_t id = samples->targets.host[i];
        if (id == IGNORE_INDEX || tokenizer_is_special(&meta->tokenizer, id)) continue;
        /* The byte tokenizer has no special tokens, and so ends documents with a byte. */
        if (meta->tokenizer.kind == TOKENIZER_BYTES && metadata_is_end_token(meta, id)) continue;
        Bytes text = tokenizer_decode(&meta->tokenizer, id, false);
        bytes += text.data ? (double)text.size : NAN;
    }
    return bytes;
}

bool evaluate(Score *score, Trainer *t, const Dataset *data, Error *err) {
    Error unusable; /* images and token files are scored without a tokenizer */
    bool counts_bytes = tokenizer_load(&t->spec.meta->tokenizer, &unusable);
    int64_t size = t->spec.data.micro_batch, total = dataset_samples(data);
    Progress progress = progress_start("scoring", t->task->unit, 0, total, true);
    for (*score = (Score){0}; score->samples < total;) {
        double computed_before = score->computed;
        int64_t own_rows = size_min(size, total - score->samples - ranks()->rank * size);
        int signal_number;
        if (!signals_poll(&signal_number, err)) return false;
        if (signal_number) break;
        if (!evaluate_batch(score, t, data, err)) return false;
        score->bytes += counts_bytes ? scored_bytes(t, own_rows) : NAN;
        progress_update(&progress, score->samples, score->computed - computed_before, 0,
                        score->loss);
    }
    status_clear();
    if (score->scored == 0) score->loss = NAN;
    if (!ranks_sum(&score->bytes, 1, err)) return false;
    if (isnan(score->bytes)) score->bytes = 0;
    return true;
}

/* Unlike the loss per token, this can be compared between tokenizers. */
static double bits_per_byte(const Score *score) {
    return score->loss * (double)score->scored / score->bytes / M_LN2;
}

void score_add_to_json(json_t **object, const Score *score, const Task *task) {
    json_set_or_drop(object, "loss", json_float(score->loss));
    json_set_or_drop(object, task->metric_name, json_float(task->metric(score)));
    if (score->bytes > 0)
        json_set_or_drop(object, "bits_per_byte", json_float(bits_per_byte(score)));
}

ScoreSummary describe_score(const Score *score, const Task *task) {
    ScoreSummary s;
    int used = snprintf(s.text, sizeof s.text, "loss %.4f, %s %.*f", score->loss, task->metric_name,
                        task->metric_decimals, task->metric(score));
    if (score->bytes > 0)
        snprintf(s.text + used, sizeof s.text - (size_t)used, ", %.4f bits per byte",
                 bits_per_byte(score));
    return s;
}
