/* What --tokenizer and --vocab-size do to a language model. */
#include "train/load/load.h"

#include <inttypes.h>

#include "data/hub/hub.h"
#include "data/text/encode_job.h"
#include "data/text/files.h"
#include "model/hf/metadata.h"
#include "train/checkpoint/run_folder.h"

/* For random weights. Whatever the model's own files said of ids was about another vocabulary. */
static void resize_vocabulary(ModelMetadata *meta, int64_t size) {
    meta->shape.vocab = size;
    meta->shape.padding = NO_ID;
    meta->end_token_count = 0;
    meta->generation = (Bytes){0};
    meta->original = NULL;
}

static void bind_tokenizer(ModelMetadata *meta, const Config *config) {
    const Family *family = family_of(&meta->shape);
    tokenizer_bind(&meta->tokenizer, family->tokenizer_class, family->forces_tokenizer_class,
                   meta->original, config_has_first_data_rules(config));
}

/* For a tokenizer that did not come with the model. */
static bool fit_tokenizer(ModelMetadata *meta, const Config *config, Arena *arena, Error *err) {
    bind_tokenizer(meta, config);
    return tokenizer_take_forced_class(&meta->tokenizer, arena, err) &&
           tokenizer_load(&meta->tokenizer, err);
}

static bool use_bytes(ModelMetadata *meta, const Config *config, Arena *arena, Error *err) {
    if (meta->tokenizer.kind != TOKENIZER_BYTES) meta->tokenizer = (Tokenizer){TOKENIZER_BYTES};
    if (meta->shape.vocab >= BYTE_TOKENS) return fit_tokenizer(meta, config, arena, err);
    return fail_usage(err, "--tokenizer bytes needs a model of at least 256 tokens, not %" PRId64,
                      meta->shape.vocab);
}

/* The tokenizer keeps the class that it had beside its own model, if that says. */
static void bind_to_own_model(Tokenizer *tokenizer, const char *folder, Arena *arena) {
    Path path;
    Error ignored; /* a tokenizer needs no config.json */
    const json_t *config = path_join(&path, folder, "config.json", &ignored)
                               ? json_read_object(path.text, arena, &ignored)
                               : NULL;
    const Family *family = family_find(json_get_text(config, "model_type", ""));
    tokenizer_bind(tokenizer, family ? family->tokenizer_class : NULL,
                   family && family->forces_tokenizer_class, config, false);
}

static bool find_tokenizer(Tokenizer *tokenizer, const char *name, Arena *arena, Error *err) {
    const char *folder;
    if (path_exists(name) && !path_is_folder(name)) {
        if (!text_is(path_base_name(name), "tokenizer.json"))
            return tokenizer_read_file(tokenizer, name, arena, err);
        /* The files beside it name its end token. */
        int length = (int)(path_base_name(name) - name);
        folder = length > 0 ? arena_format(arena, err, "%.*s", length - (length > 1), name) : ".";
    } else if (!path_exists(name) && !hub_is_name(name)) {
        return fail(err,
                    "--tokenizer %s is neither a file nor a folder, nor a name on the hub such as "
                    "openai-community/gpt2; presets have no tokenizer",
                    name);
    } else if (!(path_exists(name) ? run_folder_find_model(&folder, name, arena, err)
                                   : hub_find(&folder, name, false, arena, err))) {
        return false;
    }
    if (!folder || !tokenizer_read(tokenizer, folder, arena, err)) return false;
    bind_to_own_model(tokenizer, folder, arena);
    return tokenizer->kind != TOKENIZER_NONE ||
           fail(err,
                "--tokenizer %s holds no tokenizer.json; give a model that has one, or the file",
                name);
}

static bool use_named(ModelMetadata *meta, const Config *config, Arena *arena, Error *err) {
    const char *name = config->tokenizer;
    Tokenizer *tokenizer = &meta->tokenizer;
    if (!find_tokenizer(tokenizer, name, arena, err)) return false;
    if (!tokenizer_make_portable(tokenizer, arena, err) || !fit_tokenizer(meta, config, arena, err))
        return fail(err, "--tokenizer %s: %s; give another, or work with token files (.bin)", name,
                    err->message);
    int64_t size = tokenizer_size(tokenizer), most = meta->folder ? meta->shape.vocab : MAX_VOCAB;
    if (size > most)
        return fail_usage(err, "--tokenizer %s has %s tokens, but the model has rows for %s; %s",
                          name, show_count(size).text, show_count(most).text,
                          meta->folder ? "give its own, or add --from-scratch"
                                       : "give a smaller one");
    if (!meta->folder) resize_vocabulary(meta, size);
    return true;
}

/* Without --val, the end of this text will be held out: its words are counted too. */
static bool find_training_text(Strings *files, const Config *config, Arena *arena, Error *err) {
    DataFiles found;
    if (!find_data(&found, config, arena, err)) return false;
    *files = found.training;
    for (int64_t i = 0; i < files->count; i++)
        if (is_token_file(files->items[i]))
            return fail_usage(err,
                              "--vocab-size learns from text, but %s holds tokens; give the "
                              "--tokenizer that made them",
                              files->items[i]);
    return true;
}

static bool use_learnt(ModelMetadata *meta, const Config *config, Arena *arena, Error *err) {
    if (!text_is(config->tokenizer, "auto"))
        return fail_usage(
            err,
            "--vocab-size learns a tokenizer, and --tokenizer names one; give only one of them");
    if (meta->folder)
        return fail_usage(err,
                          "--vocab-size needs random weights, but those of %s are trained for "
                          "their own tokens; add --from-scratch",
                          config->model);
    int64_t size = config->vocab_size;
    resize_vocabulary(meta, size);
    meta->tokenizer = (Tokenizer){TOKENIZER_BYTES}; /* stands in for it in a plan */
    if (config->command->is_dry_run) return true;

    Strings files = {0};
    RecordRules records = {.by_first_rules = config_has_first_data_rules(config)};
    if (!record_rules_set_fields(&records, config->fields, arena, err) ||
        !find_training_text(&files, config, arena, err))
        return false;
    notice("tokenizer  learning %s tokens from the data", show_count(size).text);
    if (!tokenizer_learn(&meta->tokenizer, &files, &records, size, arena, err) ||
        !fit_tokenizer(meta, config, arena, err))
        return false;
    int64_t learnt = tokenizer_size(&meta->tokenizer);
    if (learnt < size)
        notice("warning: the text has too few pairs for --vocab-size %" PRId64 ", so only %" PRId64
               " tokens are in use; lower it, or give more text",
               size, learnt);
    return true;
}

static bool choose_tokenizer(ModelMetadata *meta, const Config *config, Arena *arena, Error *err) {
    if (config->vocab_size != AUTO) return use_learnt(meta, config, arena, err);
    bool is_own = text_is(config->tokenizer, "auto");
    if (text_is(config->tokenizer, "bytes") || (is_own && meta->tokenizer.kind == TOKENIZER_BYTES))
        return use_bytes(meta, config, arena, err);
    if (!is_own) return use_named(meta, config, arena, err);
    bind_tokenizer(meta, config);
    return true;
}

bool settle_tokenizer(ModelMetadata *meta, const Config *config, Arena *arena, Error *err) {
    return choose_tokenizer(meta, config, arena, err) && special_tokens_resolve(meta, arena, err) &&
           (!config->command->starts_run || meta->end_tokens[0] == NO_ID ||
            check_end_token(meta->end_tokens[0], meta->shape.vocab, err));
}

bool settle_saved_tokenizer(ModelMetadata *meta, const Config *config, Arena *arena, Error *err) {
    bind_tokenizer(meta, config);
    return special_tokens_resolve(meta, arena, err);
}

bool check_reads_text(const ModelMetadata *meta, const char *what, Error *err) {
    if (meta->tokenizer.kind == TOKENIZER_NONE)
        return fail(err,
                    "%s is text, but this model of %s tokens has no tokenizer; name one with "
                    "--tokenizer, work with token files (.bin), or read text as bytes with "
                    "--tokenizer bytes",
                    what, show_count(meta->shape.vocab).text);
    return tokenizer_load(&meta->tokenizer, err) ||
           fail(err,
                "%s is text, but %s; work with token files (.bin), or read text as bytes with "
                "--tokenizer bytes",
                what, err->message);
}
