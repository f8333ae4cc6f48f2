/* What --data and --val refer to for a language model: which files, how they are tokenised, and
 * which part is held out for validation. */
#include "train/load/load.h"

#include <inttypes.h>

#include "base/machine.h"
#include "data/hold_out.h"
#include "kernels/comm/ranks.h"
#include "train/checkpoint/run_folder.h"

enum { USUAL_HELD_OUT_PERCENT = 5, USUAL_MOST_HELD_OUT = 1 << 18 };

static int thread_count(int64_t setting) {
    return setting == AUTO ? machine_threads(THIS_MACHINE, 1) : (int)setting;
}

static bool choose_tokenizer(TextRules *rules, const Strings *files, const ModelMetadata *meta,
                             Error *err) {
    bool has_json = false;
    for (int64_t i = 0; i < files->count; i++) {
        const char *path = files->items[i];
        has_json |= name_kind(path) != NAMED_TEXT;
        if (name_kind(path) != NAMED_TEXT || is_token_file(path)) continue;
        rules->tokenizer = &meta->tokenizer;
        return check_reads_text(meta, path, err);
    }
    /* Records may turn out to hold ids, which need no tokenizer. */
    if (has_json && check_reads_text(meta, "the data", &rules->no_tokenizer))
        rules->tokenizer = &meta->tokenizer;
    return true;
}

/* A token file that names its tokenizer is held to the model's, if that is one that we can run. */
bool text_rules_for(TextRules *rules, const Strings *files, const Config *config,
                    const ModelMetadata *meta, Arena *arena, Error *err) {
    *rules = (TextRules){.end_token = meta->end_tokens[0],
                         .vocab = meta->shape.vocab,
                         .threads = thread_count(config->threads),
                         .by_first_rules = config_has_first_data_rules(config),
                         .vocabulary_checksum = arena_array(arena, 1, sizeof(uint32_t), err)};
    if (!rules->vocabulary_checksum || !choose_tokenizer(rules, files, meta, err)) return false;
    rules->records.by_first_rules = rules->by_first_rules;
    bool has_records = false;
    for (int64_t i = 0; i < files->count; i++)
        has_records |= name_kind(files->items[i]) != NAMED_TEXT;
    if (config->fields && !has_records && config_asks_for(config, "fields"))
        return fail_usage(err, "--fields has no effect here: %s holds no records; leave it out",
                          files->items[0]);
    if (!record_rules_set_fields(&rules->records, config->fields, arena, err) ||
        (has_records && rules->tokenizer && !rules->by_first_rules &&
         !chat_rules_for(rules, config, meta->chat_date, arena, err)))
        return false;
    bool asks = config->command->writes_tokens;
    for (int64_t i = 0; i < files->count; i++) asks |= is_token_file(files->items[i]);
    Error cannot_run;
    if (asks && check_reads_text(meta, "the data", &cannot_run))
        *rules->vocabulary_checksum = tokenizer_vocabulary_checksum(&meta->tokenizer);
    return true;
}

static bool open_files(Dataset *data, const Strings *files, const Config *config,
                       const ModelMetadata *meta, Arena *arena, Error *err) {
    TextRules rules;
    Corpus corpus;
    if (!text_rules_for(&rules, files, config, meta, arena, err) ||
        !corpus_open(&corpus, files, &rules, arena, err))
        return false;
    for (int64_t i = 0; i < corpus.caches.count; i++)
        notice("cache      %s", corpus.caches.items[i]);
    warn_of_left_out_text(&corpus.records);
    *data = (Dataset){.corpus = corpus,
                      .checksum = corpus.checksum,
                      .tokens = corpus.tokens,
                      .samples = corpus.samples.count,
                      .length = config->seq_len};
    return true;
}

/* Ranks open text in turns, so that it is tokenised once for each cache: rank 0, then the first on
 * every other host, and then the rest. */
enum { LAST_TURN = 2 };

static int turn_for(const Strings *files) {
    for (int64_t i = 0; i < files->count; i++)
        if (!is_token_file(files->items[i]))
            return ranks()->local_rank > 0 ? LAST_TURN : ranks()->rank > 0;
    return 0;
}

/* With no files, a rank only waits with the others. */
static bool open_in_turn(Dataset *data, const Strings *files, const Config *config,
                         const ModelMetadata *meta, Arena *arena, Error *err) {
    for (int turn = 0, own = turn_for(files); turn <= LAST_TURN; turn++)
        if ((turn == own && files->count > 0 &&
             !open_files(data, files, config, meta, arena, err)) ||
            !ranks_agree_patiently(true, err))
            return false;
    return true;
}

static bool open_sets(Dataset *data, Dataset *validation, const Strings *files,
                      const Strings *held_out, const Config *config, ModelMetadata *meta,
                      Arena *arena, Error *err) {
    for (bool must_open = true; must_open;)
        if (!open_in_turn(data, files, config, meta, arena, err) ||
            !open_in_turn(validation, held_out, config, meta, arena, err) ||
            !adopt_chat_template(&must_open, meta, data, validation, config, arena, err))
            return false;
    return true;
}

/* Runs may lie in their data's folder, as with `--data . --out run`, and so may the settings. */
static bool is_own(const char *path, const void *settings) {
    const Config *config = settings;
    if (!config->command->trains)
        return path_is_folder(path) && folder_holds_run(path) &&
               !config_has_first_data_rules(config);
    if (config_has_first_data_rules(config))
        return !path_is_folder(path) && is_part_of_run(path, config->out);
    return is_part_of_run(path, config->out) || (path_is_folder(path) && folder_holds_run(path));
}

bool find_data(DataFiles *files, const Config *config, Arena *arena, Error *err) {
    if (config->data.count == 0)
        return fail_usage(err, "--data is missing; give text, JSONL or token files");
    DataSearch search = {&config->data, &config->val, config_has_first_data_rules(config), is_own,
                         config};
    return data_files_find(files, &search, arena, err) &&
           (files->training.count > 0 ||
            fail(err,
                 "all of --data %s is held out for validation, which leaves nothing to train on; "
                 "give other files to --val, or --val-fraction in its place",
                 config->data.items[0]));
}

static void announce_split(const char *label, const Strings *files, const char *remark) {
    if (files->count > 1)
        notice("%-10s %s and %s more%s", label, files->items[0], show_count(files->count - 1).text,
               remark);
    if (files->count == 1) notice("%-10s %s%s", label, files->items[0], remark);
}

void announce_files(const DataFiles *files, bool validates) {
    for (int64_t i = 0; i < files->remarks.count; i++)
        notice("left out   %s", files->remarks.items[i]);
    if (files->validation.count + files->unused.count == 0) return;
    announce_split("train on", &files->training, "");
    announce_split(validates ? "validate" : "left out", &files->validation,
                   validates ? "" : " (held out)");
    announce_split("left out", &files->unused, " (held out)");
}

/* Under --seq-len auto no sample is cut. A preset has as many positions as it is asked for. */
static bool fit_length(Dataset *data, Dataset *validation, Config *config, ModelMetadata *meta,
                       Error *err) {
    SampleSurvey training, held;
    if (config_is_set(config, "seq-len") || config_has_first_data_rules(config)) return true;
    if (!dataset_survey(&training, data, err) || !dataset_survey(&held, validation, err))
        return false;
    int64_t longest = size_max(training.longest, held.longest);
    if (longest <= config->seq_len) return true;
    int64_t most = meta->folder || config->from_scratch ? meta->shape.max_seq_len : MAX_CONTEXT;
    if (longest > most)
        return fail(
            err,
            "%s has a sample of %s tokens, but the model has %s positions; shorten or remove "
            "such samples, or give --seq-len %" PRId64 " to cut off their ends",
            training.longest > most ? config->data.items[0] : "the validation data",
            show_count(longest + 1).text, show_count(most).text, most);
    config->seq_len = data->length = validation->length = longest;
    meta->shape.max_seq_len = size_max(meta->shape.max_seq_len, longest);
    meta->trained_length = size_max(meta->trained_length, longest);
    return true;
}

/* Also counts the samples' tokens, and says what a --seq-len that was given cuts off. */
static bool check_samples(Dataset *data, const char *what, const Config *config, Error *err) {
    SampleSurvey s;
    if (!dataset_survey(&s, data, err)) return false;
    Shown all = show_count(data->samples);
    data->tokens = s.tokens;
    if (s.unscored == data->samples && s.cut > 0)
        return fail(err,
                    "%s has no scored token in any of its %s samples: --seq-len %" PRId64
                    " ends before the answers begin; raise it (%" PRId64 " cuts none)",
                    what, all.text, data->length, s.longest);
    if (s.unscored == data->samples)
        return fail(err,
                    "%s has no scored token in any of its %s samples; give answers, or labels "
                    "other than -100 after the first token",
                    what, all.text);
    if (2 * s.shifted > data->samples && !config_has_first_data_rules(config))
        return fail(err,
                    "%s has labels that are its input_ids shifted by one, and nibble would shift "
                    "them again; make label i that of token i, as transformers does",
                    what);
    if (s.cut > 0)
        notice("warning: %s: %s of %s samples are cut to --seq-len %" PRId64 "; %" PRId64
               " would cut none",
               what, show_count(s.cut).text, all.text, data->length, s.longest);
    if (s.unscored > 0)
        notice("warning: %s: %s of %s samples have no scored token, and add nothing", what,
               show_count(s.unscored).text, all.text);
    if (s.with_labels > 0)
        notice("%s: %s of %s samples have labels that differ from their input_ids", what,
               show_count(s.with_labels).text, all.text);
    return true;
}

static bool check_scorable(Dataset *data, const char *what, const Config *config, Error *err) {
    if (data->samples > 0) return check_samples(data, what, config, err);
    return dataset_samples(data) > 0 ||
           fail(err, "%s has %" PRId64 " tokens, but scoring needs at least 2; give more", what,
                data->tokens);
}

bool open_all_data(Dataset *data, Config *config, ModelMetadata *meta, Arena *arena, Error *err) {
    DataFiles found;
    Strings files;
    if (config->data.count == 0)
        return fail_usage(err, "--data is missing; give text, JSONL or token files");
    DataSearch search = {&config->data, NULL, config_has_first_data_rules(config), is_own, config};
    if (!data_files_find(&found, &search, arena, err) ||
        !data_files_join(&files, &found, arena, err))
        return false;
    announce_files(&(DataFiles){.remarks = found.remarks}, false);
    if (found.training.count > 0 && found.validation.count > 0)
        notice("all splits are scored together; give --data %s for the held-out one alone",
               found.validation.items[0]);
    return open_sets(data, &(Dataset){0}, &files, &(Strings){0}, config, meta, arena, err) &&
           agree_on_data(data, NULL, arena, err) &&
           fit_length(data, &(Dataset){0}, config, meta, err) &&
           check_scorable(data, config->data.items[0], config, err);
}

#define HELD_OUT "the part that --val-fraction holds out"

static bool split_tokens(Dataset *data, Dataset *validation, const Config *config, Arena *arena,
                         Error *err) {
    double fraction = config->val_fraction;
    int64_t held = (int64_t)((double)data->tokens * fraction);
    if (fraction == AUTO)
        held = size_min(data->tokens * USUAL_HELD_OUT_PERCENT / 100, USUAL_MOST_HELD_OUT);
    if (fraction == AUTO && held < 2) held = 0;
    if (config_has_first_data_rules(config) || held == 0)
        hold_out_end(data, validation, held);
    else if (!hold_out_tokens(data, validation, held, arena, err))
        return false;
    return fraction <= 0 || check_scorable(validation, HELD_OUT, config, err);
}

static bool split_samples(Dataset *data, Dataset *validation, const Config *config, Error *err) {
    double fraction = config->val_fraction;
    /* Decimals are inexact in binary: 0.29 of 100 comes to a hair less than 29. */
    int64_t held = (int64_t)((double)data->samples * fraction * (1 + 1e-14));
    if (fraction == AUTO)
        held = size_min(data->samples * USUAL_HELD_OUT_PERCENT / 100,
                        ceil_div(USUAL_MOST_HELD_OUT, data->length));
    held = size_min(held, data->samples - 1);
    if (fraction > 0 && held == 0)
        return fail(err, "--val-fraction %g of %s samples is none of them; raise it, or make it 0",
                    fraction, show_count(data->samples).text);
    Dataset whole = *data;
    SampleSurvey survey;
    (config_has_first_data_rules(config) ? hold_out_end : hold_out_samples)(data, validation, held);
    if (!dataset_survey(&survey, validation, err)) return false;
    if (fraction == AUTO && survey.unscored == held) *data = whole, *validation = (Dataset){0};
    return true;
}

/* A batch that nobody chose shrinks to a small set of samples. */
static void fit_batch(const Dataset *data, Config *config) {
    int64_t rank_batch = data->samples / config->ranks;
    if (rank_batch == 0 || rank_batch >= config_rank_batch(config) ||
        config_is_set(config, "batch-size") || config_is_set(config, "grad-accum") ||
        config_is_set(config, "global-batch"))
        return;
    while (rank_batch % config->batch_size != 0) config->batch_size--;
    config->global_batch = rank_batch * config->ranks;
    config->grad_accum = AUTO;
}

static bool check_fills_a_step(const Dataset *data, const Config *config, Error *err) {
    int64_t batch = config_global_batch(config), needed = batch * config->seq_len + 1;
    if (data->samples > 0)
        return data->samples >= batch ||
               fail(err,
                    "%s gives %" PRId64 " samples to train on, but one step needs %" PRId64
                    "; lower --batch-size or --grad-accum, or give more data",
                    config->data.items[0], data->samples, batch);
    return data->tokens >= needed ||
           fail(err,
                "%s gives %" PRId64 " tokens to train on, but one step needs %" PRId64
                "; lower --batch-size, --grad-accum or --seq-len, or give more data",
                config->data.items[0], data->tokens, needed);
}

bool check_no_fraction_given(const Config *config, const char *held_out, Error *err) {
    return config->val_fraction <= 0 || config->val.count > 0 ||
           !config_asks_for(config, "val-fraction") || config_has_first_data_rules(config) ||
           fail_usage(
               err,
               "--val-fraction has no effect here: %s is held out by its name; give --data only "
               "the training split, rename what is no split, or leave the option out",
               held_out);
}

bool open_split_data(Dataset *data, Dataset *validation, Config *config, ModelMetadata *meta,
                     Arena *arena, Error *err) {
    DataFiles files;
    const Strings *own = &files.validation; /* the validation set may have files of its own */
    *data = *validation = (Dataset){.length = config->seq_len};
    if (!find_data(&files, config, arena, err)) return false;
    if (own->count > 0 && !check_no_fraction_given(config, own->items[0], err)) return false;
    announce_files(&files, true);
    if (!open_sets(data, validation, &files.training, own, config, meta, arena, err) ||
        !agree_on_data(data, validation, arena, err) ||
        !fit_length(data, validation, config, meta, err))
        return false;
    bool has_samples = data->samples > 0;
    bool split =
        own->count > 0 || (has_samples ? split_samples(data, validation, config, err)
                                       : split_tokens(data, validation, config, arena, err));
    if (!split || (has_samples && !check_samples(data, config->data.items[0], config, err)))
        return false;
    if ((own->count > 0 || validation->samples > 0) &&
        !check_scorable(validation, own->count > 0 ? own->items[0] : HELD_OUT, config, err))
        return false;
    if (config->val_fraction == AUTO && dataset_samples(validation) == 0)
        notice(
            "the data is too small to hold any out; give --val or --val-fraction for a validation");
    fit_batch(data, config);
    return check_fills_a_step(data, config, err);
}

typedef struct {
    int64_t tokens, largest_id, documents, samples, unscored, longest;
    RecordCounts records;
    json_t *shown;
    int64_t to_show;
} Tally;

/* A chat is shown whole, though training stops at its last scored token. */
static json_t *show_tokens(const Tokens *t) {
    json_t *ids = json_array(), *scored = json_array();
    for (int64_t i = 0; i < t->count + t->trailing; i++) {
        json_append_or_drop(&ids, json_integer(t->ids[i]));
        json_append_or_drop(&scored,
                            json_boolean(i > 0 && (!t->labels || t->labels[i] != NO_LABEL)));
    }
    return json_pack("{s:o, s:o}", "ids", ids, "scored", scored);
}

static bool add_to_tally(void *tally, const Tokens *t, Error *err) {
    Tally *sum = tally;
    int32_t largest = 0;
    for (int64_t i = 0; i < t->count; i++) largest = t->ids[i] > largest ? t->ids[i] : largest;
    sum->largest_id = size_max(sum->largest_id, largest);
    sum->tokens += t->count;
    sum->documents += t->kind == TOKENS_OPENING;
    record_counts_add(&sum->records, t);
    if ((t->kind == TOKENS_SAMPLE || t->kind == TOKENS_OPENING) && sum->to_show-- > 0 &&
        !json_built(json_array_append_new(sum->shown, show_tokens(t)), err))
        return false;
    if (t->kind != TOKENS_SAMPLE) return true;
    sum->samples++;
    sum->unscored += t->count < 2;
    sum->longest = size_max(sum->longest, t->count);
    return true;
}

bool describe_text(json_t **facts, const char *path, const Config *config,
                   const ModelMetadata *meta, Arena *arena, Error *err) {
    Strings files, paths = {&path, 1};
    DataFiles found;
    DataSearch search = {&paths, .is_own = is_own, .context = config};
    const ModelMetadata bytes = {.shape.vocab = MAX_VOCAB, .tokenizer = {TOKENIZER_BYTES}};
    TextRules rules;
    Tally sum = {.shown = json_in_arena(json_array(), arena, err), .to_show = config->show};
    if (!sum.shown || !data_files_find(&found, &search, arena, err)) return false;
    announce_files(&found, true);
    if (!data_files_join(&files, &found, arena, err) ||
        !text_rules_for(&rules, &files, config, meta ? meta : &bytes, arena, err))
        return false;
    if (!meta) rules.warns_of_bad_utf8 = true, rules.vocabulary_checksum = NULL;
    if (!tokens_visit(&files, &rules, add_to_tally, &sum, err)) return false;
    warn_of_left_out_text(&sum.records);
    if (sum.samples > 0 && sum.unscored == sum.samples)
        return fail(err, "%s has no scored token; give answers, or labels other than -100", path);
    int64_t text_files = 0;
    for (int64_t i = 0; i < files.count; i++) text_files += !is_token_file(files.items[i]);
    json_set_or_drop(facts, "files", json_integer(files.count));
    json_set_or_drop(facts, "text_files", json_integer(text_files));
    json_set_or_drop(facts, "tokens", json_integer(sum.tokens));
    json_set_or_drop(facts, "largest_id", json_integer(sum.largest_id));
    if (sum.documents > 0) json_set_or_drop(facts, "documents", json_integer(sum.documents));
    if (config->show > 0) json_set_or_drop(facts, "shown", json_incref(sum.shown));
    if (sum.samples == 0) return true;
    json_set_or_drop(facts, "samples", json_integer(sum.samples));
    json_set_or_drop(facts, "unscored", json_integer(sum.unscored));
    json_set_or_drop(facts, "longest", json_integer(sum.longest));
    return true;
}
