#include "train/evaluate.h"

#include "base/status.h"
#include "kernels/comm/ranks.h"
#include "train/progress.h"
#include "train/signals.h"

const Tokenizer *score_tokenizer(const ModelMetadata *meta) {
    Error unusable; /* token files can be scored without one */
    return tokenizer_load(&meta->tokenizer, &unusable) ? &meta->tokenizer : NULL;
}

/* Of the scored targets in the feed's first rows. NaN if one is no token of the tokenizer's. */
static double scored_bytes(const Trainer *t, int64_t rows, const Tokenizer *tokenizer) {
    double bytes = 0;
    for (int64_t i = 0; i < rows * t->feed.length; i++) {
        int32_t id = t->feed.targets.host[i];
        if (id == IGNORE_INDEX || tokenizer_is_special(tokenizer, id)) continue;
        /* The byte tokenizer has no special tokens, and so ends documents with a byte. */
        if (tokenizer->kind == TOKENIZER_BYTES && metadata_is_end_token(t->meta, id)) continue;
        Bytes text = tokenizer_decode(tokenizer, id, false);
        bytes += text.data ? (double)text.size : NAN;
    }
    return bytes;
}

bool score_dataset(Score *score, Trainer *t, const Dataset *data, const Tokenizer *tokenizer,
                   Error *err) {
    Progress progress = progress_start("scoring", 0, dataset_samples(data), true);
    if (data->images) progress.counts = "images";
    for (*score = (Score){0}; score->samples < progress.total;) {
        int64_t tokens_before = score->tokens;
        int64_t size = t->config->batch_size;
        int64_t own_rows = size_min(size, progress.total - score->samples - ranks()->rank * size);
        int signal_number;
        if (!stop_poll(&signal_number, err)) return false;
        if (signal_number) break;
        if (!trainer_score_batch(t, data, score, err)) return false;
        score->bytes += tokenizer ? scored_bytes(t, own_rows, tokenizer) : NAN;
        progress_update(&progress, score->samples, score->tokens - tokens_before, score->loss);
    }
    status_clear();
    if (score->tokens == 0) score->loss = NAN;
    if (!ranks_sum(&score->bytes, 1, err)) return false;
    if (isnan(score->bytes)) score->bytes = 0;
    return true;
}

static double accuracy(const Score *score) {
    return (double)score->right / (double)score->tokens;
}

/* Unlike the loss of a token, this can be compared between tokenizers. */
static double bits_per_byte(const Score *score) {
    return score->loss * (double)score->tokens / score->bytes / M_LN2;
}

void score_add_to_json(json_t **object, const Score *score, const Dataset *data) {
    json_set_or_drop(object, "loss", json_float(score->loss));
    if (data->images)
        json_set_or_drop(object, "accuracy", json_float(accuracy(score)));
    else
        json_set_or_drop(object, "perplexity", json_float(exp(score->loss)));
    if (score->bytes > 0)
        json_set_or_drop(object, "bits_per_byte", json_float(bits_per_byte(score)));
}

ScoreSummary describe_score(const Score *score, const Dataset *data) {
    ScoreSummary s;
    int used = data->images ? snprintf(s.text, sizeof s.text, "loss %.4f, accuracy %.4f",
                                       score->loss, accuracy(score))
                            : snprintf(s.text, sizeof s.text, "loss %.4f, perplexity %.2f",
                                       score->loss, exp(score->loss));
    if (score->bytes > 0)
        snprintf(s.text + used, sizeof s.text - (size_t)used, ", %.4f bits per byte",
                 bits_per_byte(score));
    return s;
}
