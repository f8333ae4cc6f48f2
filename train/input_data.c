#include "train/inputs.h"

#include <inttypes.h>

#include "data/files.h"
#include "train/run_folder.h"

enum { USUAL_HELD_OUT_PERCENT = 5, USUAL_MOST_HELD_OUT = 1 << 18 };

static bool open_files(Dataset *data, const Strings *files, const Config *config,
                       const ModelCard *card, Pool *pool, Error *err) {
    *data = (Dataset){.length = config->seq_len};
    for (int64_t i = 0; i < files->count; i++)
        if (!is_token_file(files->items[i]) && !check_reads_text(card, files->items[i], err))
            return false;
    CorpusSummary summary;
    if (!corpus_open(&data->corpus, files, card->end_tokens[0], pool, err) ||
        !corpus_scan(&summary, &data->corpus, card->shape.vocab, err))
        return false;
    data->checksum = summary.checksum;
    data->tokens = data->corpus.tokens;
    return true;
}

/* A run's folder may lie in its data's, as with `--data . --out run`. */
static void drop_own_files(Strings *files, const char *run) {
    int64_t kept = 0;
    for (int64_t i = 0; i < files->count; i++)
        if (!is_part_of_run(files->items[i], run)) files->items[kept++] = files->items[i];
    files->count = kept;
}

static bool find_data(Strings *files, Strings *validation, const Config *config, Pool *pool,
                      Error *err) {
    if (config->data.count == 0)
        return fail_usage(err, "--data is missing; give text or token files");
    return data_files_find(files, validation, &config->data, pool, err);
}

static bool check_scorable(const Dataset *data, const char *what, Error *err) {
    return dataset_samples(data) > 0 ||
           fail(err, "%s has %" PRId64 " tokens, but scoring needs at least 2; give more", what,
                data->tokens);
}

bool open_all_data(Dataset *data, const Config *config, const ModelCard *card, Pool *pool,
                   Error *err) {
    Strings files = {0};
    return find_data(&files, NULL, config, pool, err) &&
           open_files(data, &files, config, card, pool, err) &&
           check_scorable(data, config->data.items[0], err);
}

static bool hold_out(Dataset *data, Dataset *validation, double fraction, Error *err) {
    int64_t held = (int64_t)((double)data->tokens * fraction);
    if (fraction == AUTO)
        held = size_min(data->tokens * USUAL_HELD_OUT_PERCENT / 100, USUAL_MOST_HELD_OUT);
    if (fraction == AUTO && held < 2) held = 0;
    *validation = *data;
    validation->first = data->tokens -= held;
    validation->tokens = held;
    return fraction <= 0 ||
           check_scorable(validation, "the part that --val-fraction holds out", err);
}

bool open_split_data(Dataset *data, Dataset *validation, const Config *config,
                     const ModelCard *card, Pool *pool, Error *err) {
    Strings files = {0}, validation_files = {0};
    if (!find_data(&files, &validation_files, config, pool, err)) return false;
    if (config->val.count > 0) validation_files = (Strings){0};
    if (!data_files_find(&validation_files, NULL, &config->val, pool, err)) return false;
    drop_own_files(&files, config->out);
    drop_own_files(&validation_files, config->out);
    if (!open_files(data, &files, config, card, pool, err)) return false;
    bool split = validation_files.count == 0
                     ? hold_out(data, validation, config->val_fraction, err)
                     : open_files(validation, &validation_files, config, card, pool, err) &&
                           check_scorable(validation, validation_files.items[0], err);
    if (!split) return false;
    int64_t needed = config_global_batch(config) * config->seq_len + 1;
    return data->tokens >= needed ||
           fail(err,
                "%s gives %" PRId64 " tokens to train on, but one step needs %" PRId64
                "; lower --batch-size, --grad-accum or --seq-len, or give more data",
                config->data.items[0], data->tokens, needed);
}

bool describe_text(json_t **facts, const char *path, Pool *pool, Error *err) {
    Strings files = {0}, paths = {&path, 1};
    Corpus corpus;
    CorpusSummary summary;
    if (!data_files_find(&files, NULL, &paths, pool, err) ||
        !corpus_open(&corpus, &files, 0, pool, err) ||
        !corpus_scan(&summary, &corpus, MAX_VOCAB, err))
        return false;
    json_set_or_drop(facts, "files", json_integer(corpus.files));
    json_set_or_drop(facts, "text_files", json_integer(corpus.text_files));
    json_set_or_drop(facts, "tokens", json_integer(corpus.tokens));
    json_set_or_drop(facts, "largest_id", json_integer(summary.largest_id));
    return true;
}
