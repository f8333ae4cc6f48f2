#include "model/hf/special_tokens.h"

#define EOS_KEY "eos_token_id"
#define BOS_KEY "bos_token_id"
#define PAD_KEY "pad_token_id"

static bool has_row(const ModelMetadata *meta, int64_t token) {
    return token >= 0 && token < meta->shape.vocab;
}

static void add_end_token(ModelMetadata *meta, int32_t token) {
    if (token != NO_ID && !metadata_is_end_token(meta, token))
        meta->end_tokens[meta->end_token_count++] = token;
}

/* One id or a list. An id beyond the vocabulary, which small test models often have, ends nothing.
 */
static bool add_listed(ModelMetadata *meta, const json_t *config, const char *file, Error *err) {
    const json_t *ids = json_get(config, EOS_KEY);
    for (size_t i = 0; ids && i < (json_is_array(ids) ? json_array_size(ids) : 1); i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        if (!json_is_integer(id) || meta->end_token_count == MAX_END_TOKENS)
            return fail(err,
                        EOS_KEY
                        " in the model's %s must be a whole number, or a list of under %d; mend it",
                        file, MAX_END_TOKENS);
        if (has_row(meta, json_integer_value(id)))
            add_end_token(meta, (int32_t)json_integer_value(id));
    }
    return true;
}

/* A chat model often lists more of them for generation than in its config. */
static bool add_those_of_model(ModelMetadata *meta, Arena *arena, Error *err) {
    static const int32_t if_silent[FAMILY_COUNT] = {50256, 2, NO_ID, NO_ID};
    int32_t usual = if_silent[meta->shape.family];
    if (meta->original && !json_object_get(meta->original, EOS_KEY) && has_row(meta, usual))
        add_end_token(meta, usual);
    if (!add_listed(meta, meta->original, "config.json", err)) return false;
    if (!meta->generation.data) return true;
    const json_t *generation =
        json_parse_object(meta->generation, "the model's " GENERATION_FILE, arena, err);
    return generation && add_listed(meta, generation, GENERATION_FILE, err);
}

/* The first rules take the model's end token before the tokenizer's, and token 0 for want of any.
 */
static void resolve_by_first_rules(ModelMetadata *meta, bool is_loaded, Arena *arena) {
    Error ignored; /* a damaged file names no token */
    add_those_of_model(meta, arena, &ignored);
    if (meta->end_token_count > 0 || !is_loaded) return;
    int32_t end = tokenizer_end_token(&meta->tokenizer);
    add_end_token(meta, has_row(meta, end) ? end : 0);
}

static int32_t with_row(const ModelMetadata *meta, int32_t token) {
    return has_row(meta, token) ? token : NO_ID;
}

bool special_tokens_resolve(ModelMetadata *meta, Arena *arena, Error *err) {
    Tokenizer *tokenizer = &meta->tokenizer;
    Error later; /* whoever needs the tokenizer will hear of it */
    bool is_loaded = tokenizer_load(tokenizer, &later);
    int32_t of_preset = meta->end_token_count > 0 ? meta->end_tokens[0] : NO_ID;
    meta->end_token_count = 0;
    meta->end_tokens[0] = NO_ID;
    if (is_loaded && !tokenizer->has_first_rules)
        add_end_token(meta, tokenizer_role_token(tokenizer, EOS_TOKEN));
    add_end_token(meta, of_preset);
    if (tokenizer->has_first_rules)
        resolve_by_first_rules(meta, is_loaded, arena);
    else if (!add_those_of_model(meta, arena, err))
        return false;
    if (!is_loaded) return true;

    /* No file names one, so custom decides. Bytes end with NUL, which no text holds. */
    if (meta->end_token_count == 0) add_end_token(meta, tokenizer_end_token(tokenizer));
    if (meta->end_token_count == 0 && tokenizer_size(tokenizer) == BYTE_TOKENS)
        add_end_token(meta, 0);
    meta->begin_token = with_row(meta, tokenizer_role_token(tokenizer, BOS_TOKEN));
    if (meta->begin_token == NO_ID)
        meta->begin_token = with_row(meta, tokenizer_opening_token(tokenizer));
    meta->pad_token = with_row(meta, tokenizer_role_token(tokenizer, PAD_TOKEN));
    /* The first rules go on past a damaged file, which then stays as it is. */
    return tokenizer_record_use(tokenizer, meta->end_tokens[0], arena, err) ||
           tokenizer->has_first_rules;
}

/* Without a token of the tokenizer's, the file keeps its own, unless that has no embedding. */
static void set_token(json_t **config, const char *key, int32_t token, const ModelMetadata *meta) {
    if (token != NO_ID)
        json_set_or_drop(config, key, json_integer(token));
    else if (json_get_integer(*config, key, 0) >= meta->shape.vocab)
        json_set_or_drop(config, key, json_null());
}

/* A rotary model does not train the embedding of its pad_token_id, so a checkpoint keeps the one
 * that its run began with. */
static void set_begin_and_pad(json_t **config, const ModelMetadata *meta) {
    set_token(config, BOS_KEY, meta->begin_token, meta);
    if (meta->is_export) set_token(config, PAD_KEY, meta->pad_token, meta);
}

void special_tokens_set_config(json_t **config, const ModelMetadata *meta) {
    set_begin_and_pad(config, meta);
    const json_t *first = json_array_get(json_get(*config, EOS_KEY), 0);
    if (json_is_integer(first) && json_integer_value(first) == meta->end_tokens[0]) return;
    if (meta->end_token_count > 0)
        json_set_or_drop(config, EOS_KEY, json_integer(meta->end_tokens[0]));
    else if (!meta->original)
        json_set_or_drop(config, EOS_KEY, json_null()); /* or the family's default would count */
}

static json_t *all_end_tokens(const ModelMetadata *meta) {
    if (meta->end_token_count == 1) return json_integer(meta->end_tokens[0]);
    json_t *list = json_array();
    for (int i = 0; i < meta->end_token_count; i++)
        json_append_or_drop(&list, json_integer(meta->end_tokens[i]));
    return list;
}

bool special_tokens_write_generation(const ModelMetadata *meta, const char *folder, Arena *arena,
                                     Error *err) {
    Bytes file = meta->generation;
    if (!file.data && meta->end_token_count <= 1) return true;
    Error ignored; /* only the first rules let a damaged file come this far, and it is replaced */
    const json_t *own =
        file.data ? json_parse_object(file, GENERATION_FILE, arena, &ignored) : NULL;
    json_t *generation = own ? json_deep_copy(own) : json_object();
    set_begin_and_pad(&generation, meta);
    if (meta->end_token_count > 0) json_set_or_drop(&generation, EOS_KEY, all_end_tokens(meta));
    if (!json_in_arena(generation, arena, err)) return false;
    if (!json_equal(generation, own))
        return json_write_file(folder, GENERATION_FILE, generation, err);
    Path path;
    return path_join(&path, folder, GENERATION_FILE, err) &&
           file_write(path.text, file.data, file.size, err);
}
