#include "train/load/tokenizer.h"

#include <inttypes.h>

#include "data/text/encode_job.h"
#include "data/text/files.h"
#include "model/hf/special_tokens.h"
#include "train/load/load.h"

/* For random weights. Whatever the model's own files said of ids was about another vocabulary. */
static void resize_vocabulary(ModelCard *card, int64_t size) {
    card->shape.vocab = size;
    card->shape.padding = NO_ID;
    card->end_token_count = 0;
    card->generation = (Bytes){0};
    card->original = NULL;
}

static void bind_tokenizer(ModelCard *card, const Config *config) {
    tokenizer_bind(&card->tokenizer, family_of(&card->shape)->type, card->original,
                   config_has_first_data_rules(config));
}

/* For a tokenizer that did not come with the model. */
static bool fit_tokenizer(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    bind_tokenizer(card, config);
    return tokenizer_take_forced_class(&card->tokenizer, pool, err) &&
           tokenizer_load(&card->tokenizer, err);
}

static bool use_bytes(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    card->tokenizer = (Tokenizer){TOKENIZER_BYTES};
    if (card->shape.vocab >= BYTE_TOKENS) return fit_tokenizer(card, config, pool, err);
    return fail_usage(err, "--tokenizer bytes needs a model of at least 256 tokens, not %" PRId64,
                      card->shape.vocab);
}

/* The tokenizer keeps the class that it had beside its own model, if that says. */
static void bind_to_own_model(Tokenizer *tokenizer, const char *folder, Pool *pool) {
    Path path;
    Error ignored; /* a tokenizer needs no config.json */
    const json_t *config = path_join(&path, folder, "config.json", &ignored)
                               ? json_read_object(path.text, pool, &ignored)
                               : NULL;
    tokenizer_bind(tokenizer, json_get_text(config, "model_type", ""), config, false);
}

static bool find_tokenizer(Tokenizer *tokenizer, const char *name, Pool *pool, Error *err) {
    const char *folder;
    if (path_exists(name) && !path_is_folder(name)) {
        if (!text_is(path_base_name(name), "tokenizer.json"))
            return tokenizer_read_file(tokenizer, name, pool, err);
        /* The files beside it name its end token. */
        int length = (int)(path_base_name(name) - name);
        folder = length > 0 ? pool_format(pool, err, "%.*s", length - (length > 1), name) : ".";
    } else if (!find_model_folder(&folder, name, pool, err)) {
        return false;
    }
    if (!folder || !tokenizer_read(tokenizer, folder, pool, err)) return false;
    bind_to_own_model(tokenizer, folder, pool);
    return tokenizer->kind != TOKENIZER_NONE ||
           fail(err,
                "--tokenizer %s holds no tokenizer.json; give a model that has one, or the file",
                name);
}

static bool use_named(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    const char *name = config->tokenizer;
    Tokenizer *tokenizer = &card->tokenizer;
    if (!find_tokenizer(tokenizer, name, pool, err)) return false;
    if (!tokenizer_make_portable(tokenizer, pool, err) || !fit_tokenizer(card, config, pool, err))
        return fail(err, "--tokenizer %s: %s; give another, or work with token files (.bin)", name,
                    err->message);
    int64_t size = tokenizer_size(tokenizer), most = card->folder ? card->shape.vocab : MAX_VOCAB;
    if (size > most)
        return fail_usage(err, "--tokenizer %s has %s tokens, but the model has room for %s; %s",
                          name, show_count(size).text, show_count(most).text,
                          card->folder ? "give its own, or add --from-scratch"
                                       : "give a smaller one");
    if (!card->folder) resize_vocabulary(card, size);
    return true;
}

/* Without --val, the end of this text will be held out: its words are counted too. */
static bool find_training_text(Strings *files, const Config *config, Pool *pool, Error *err) {
    DataFiles found;
    if (!find_data(&found, config, pool, err)) return false;
    *files = found.training;
    for (int64_t i = 0; i < files->count; i++)
        if (is_token_file(files->items[i]))
            return fail_usage(err,
                              "--vocab-size learns from text, but %s holds tokens; give the "
                              "--tokenizer that made them",
                              files->items[i]);
    return true;
}

static bool use_learnt(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    if (!text_is(config->tokenizer, "auto"))
        return fail_usage(
            err,
            "--vocab-size learns a tokenizer, and --tokenizer names one; give only one of them");
    if (card->folder)
        return fail_usage(err,
                          "--vocab-size needs random weights, but those of %s are trained for "
                          "their own tokens; add --from-scratch",
                          config->model);
    int64_t size = config->vocab_size;
    resize_vocabulary(card, size);
    card->tokenizer = (Tokenizer){TOKENIZER_BYTES}; /* stands in for it in a plan */
    if (config->command == PLAN) return true;

    Strings files = {0};
    if (!find_training_text(&files, config, pool, err)) return false;
    notice("tokenizer  learning %s tokens from the data", show_count(size).text);
    if (!tokenizer_learn(&card->tokenizer, &files, size, pool, err) ||
        !fit_tokenizer(card, config, pool, err))
        return false;
    int64_t learnt = tokenizer_size(&card->tokenizer);
    if (learnt < size)
        notice("warning: the text has too few pairs for --vocab-size %" PRId64 ", so only %" PRId64
               " tokens are in use; lower it, or give more text",
               size, learnt);
    return true;
}

static bool choose_tokenizer(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    if (config->vocab_size != AUTO) return use_learnt(card, config, pool, err);
    bool is_own = text_is(config->tokenizer, "auto");
    if (text_is(config->tokenizer, "bytes") || (is_own && card->tokenizer.kind == TOKENIZER_BYTES))
        return use_bytes(card, config, pool, err);
    if (!is_own) return use_named(card, config, pool, err);
    bind_tokenizer(card, config);
    return true;
}

bool settle_tokenizer(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    return choose_tokenizer(card, config, pool, err) && special_tokens_resolve(card, pool, err) &&
           (config->command != TRAIN || card->end_tokens[0] == NO_ID ||
            check_end_token(card->end_tokens[0], card->shape.vocab, err));
}

bool settle_saved_tokenizer(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    bind_tokenizer(card, config);
    return special_tokens_resolve(card, pool, err);
}

bool check_reads_text(const ModelCard *card, const char *what, Error *err) {
    if (card->tokenizer.kind == TOKENIZER_NONE)
        return fail(err,
                    "%s is text, but this model of %s tokens has no tokenizer; name one with "
                    "--tokenizer, work with token files (.bin), or read text as bytes with "
                    "--tokenizer bytes",
                    what, show_count(card->shape.vocab).text);
    return tokenizer_load(&card->tokenizer, err) ||
           fail(err,
                "%s is text, but %s; work with token files (.bin), or read text as bytes with "
                "--tokenizer bytes",
                what, err->message);
}
