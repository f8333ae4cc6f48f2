#include "model/hf/special_tokens.h"

#define EOS_KEY "eos_token_id"
#define BOS_KEY "bos_token_id"
#define PAD_KEY "pad_token_id"

static bool has_row(const ModelCard *card, int64_t token) {
    return token >= 0 && token < card->shape.vocab;
}

static void add_end_token(ModelCard *card, int32_t token) {
    if (token != NO_ID && !card_is_end_token(card, token))
        card->end_tokens[card->end_token_count++] = token;
}

/* One id or a list. An id beyond the vocabulary, which small test models often have, ends nothing.
 */
static bool add_listed(ModelCard *card, const json_t *config, const char *file, Error *err) {
    const json_t *ids = json_get(config, EOS_KEY);
    for (size_t i = 0; ids && i < (json_is_array(ids) ? json_array_size(ids) : 1); i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        if (!json_is_integer(id) || card->end_token_count == MAX_END_TOKENS)
            return fail(err,
                        EOS_KEY
                        " in the model's %s must be a whole number, or a list of under %d; mend it",
                        file, MAX_END_TOKENS);
        if (has_row(card, json_integer_value(id)))
            add_end_token(card, (int32_t)json_integer_value(id));
    }
    return true;
}

/* A chat model often lists more of them for generation than in its config. */
static bool add_those_of_model(ModelCard *card, Pool *pool, Error *err) {
    static const int32_t if_silent[FAMILY_COUNT] = {50256, 2, NO_ID, NO_ID};
    int32_t usual = if_silent[card->shape.family];
    if (card->original && !json_object_get(card->original, EOS_KEY) && has_row(card, usual))
        add_end_token(card, usual);
    if (!add_listed(card, card->original, "config.json", err)) return false;
    if (!card->generation.data) return true;
    const json_t *generation =
        json_parse_object(card->generation, "the model's " GENERATION_FILE, pool, err);
    return generation && add_listed(card, generation, GENERATION_FILE, err);
}

/* The first rules take the model's end token before the tokenizer's, and token 0 for want of any.
 */
static void resolve_by_first_rules(ModelCard *card, bool is_loaded, Pool *pool) {
    Error ignored; /* a damaged file names no token */
    add_those_of_model(card, pool, &ignored);
    if (card->end_token_count > 0 || !is_loaded) return;
    int32_t end = tokenizer_end_token(&card->tokenizer);
    add_end_token(card, has_row(card, end) ? end : 0);
}

static int32_t with_row(const ModelCard *card, int32_t token) {
    return has_row(card, token) ? token : NO_ID;
}

bool special_tokens_resolve(ModelCard *card, Pool *pool, Error *err) {
    Tokenizer *tokenizer = &card->tokenizer;
    Error later; /* whoever needs the tokenizer will hear of it */
    bool is_loaded = tokenizer_load(tokenizer, &later);
    int32_t of_preset = card->end_token_count > 0 ? card->end_tokens[0] : NO_ID;
    card->end_token_count = 0;
    card->end_tokens[0] = NO_ID;
    if (is_loaded && !tokenizer->has_first_rules)
        add_end_token(card, tokenizer_role_token(tokenizer, EOS_TOKEN));
    add_end_token(card, of_preset);
    if (tokenizer->has_first_rules)
        resolve_by_first_rules(card, is_loaded, pool);
    else if (!add_those_of_model(card, pool, err))
        return false;
    if (!is_loaded) return true;

    /* No file names one, so custom decides. Bytes end with NUL, which no text holds. */
    if (card->end_token_count == 0) add_end_token(card, tokenizer_end_token(tokenizer));
    if (card->end_token_count == 0 && tokenizer_size(tokenizer) == BYTE_TOKENS)
        add_end_token(card, 0);
    card->begin_token = with_row(card, tokenizer_role_token(tokenizer, BOS_TOKEN));
    if (card->begin_token == NO_ID)
        card->begin_token = with_row(card, tokenizer_opening_token(tokenizer));
    card->pad_token = with_row(card, tokenizer_role_token(tokenizer, PAD_TOKEN));
    /* The first rules go on past a damaged file, which then stays as it is. */
    return tokenizer_record_use(tokenizer, card->end_tokens[0], pool, err) ||
           tokenizer->has_first_rules;
}

/* Without a token of the tokenizer's, the file keeps its own, unless that has no embedding. */
static void set_token(json_t **config, const char *key, int32_t token, const ModelCard *card) {
    if (token != NO_ID)
        json_set_or_drop(config, key, json_integer(token));
    else if (json_get_integer(*config, key, 0) >= card->shape.vocab)
        json_set_or_drop(config, key, json_null());
}

/* A rotary model does not train the embedding of its pad_token_id, so a checkpoint keeps the one
 * that its run began with. */
static void set_begin_and_pad(json_t **config, const ModelCard *card) {
    set_token(config, BOS_KEY, card->begin_token, card);
    if (card->is_export) set_token(config, PAD_KEY, card->pad_token, card);
}

void special_tokens_set_config(json_t **config, const ModelCard *card) {
    set_begin_and_pad(config, card);
    const json_t *first = json_array_get(json_get(*config, EOS_KEY), 0);
    if (json_is_integer(first) && json_integer_value(first) == card->end_tokens[0]) return;
    if (card->end_token_count > 0)
        json_set_or_drop(config, EOS_KEY, json_integer(card->end_tokens[0]));
    else if (!card->original)
        json_set_or_drop(config, EOS_KEY, json_null()); /* or the family's default would count */
}

static json_t *all_end_tokens(const ModelCard *card) {
    if (card->end_token_count == 1) return json_integer(card->end_tokens[0]);
    json_t *list = json_array();
    for (int i = 0; i < card->end_token_count; i++)
        json_append_or_drop(&list, json_integer(card->end_tokens[i]));
    return list;
}

bool special_tokens_write_generation(const ModelCard *card, const char *folder, Pool *pool,
                                     Error *err) {
    Bytes file = card->generation;
    if (!file.data && card->end_token_count <= 1) return true;
    Error ignored; /* only the first rules let a damaged file come this far, and it is replaced */
    const json_t *own = file.data ? json_parse_object(file, GENERATION_FILE, pool, &ignored) : NULL;
    json_t *generation = own ? json_deep_copy(own) : json_object();
    set_begin_and_pad(&generation, card);
    if (card->end_token_count > 0) json_set_or_drop(&generation, EOS_KEY, all_end_tokens(card));
    if (!json_in_pool(generation, pool, err)) return false;
    if (!json_equal(generation, own))
        return json_write_file(folder, GENERATION_FILE, generation, err);
    Path path;
    return path_join(&path, folder, GENERATION_FILE, err) &&
           file_write(path.text, file.data, file.size, err);
}
