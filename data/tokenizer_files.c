/* Makes, amends and writes a tokenizer's files. */
#include "data/tokenizer.h"

#include "data/bpe/learn.h"
#include "data/tokenizer_parts.h"

static bool set_file(Bytes *file, const json_t *value, Arena *arena, Error *err) {
    const char *text = json_to_text(value, JSON_INDENT(2), arena, err);
    if (text) *file = literal(text);
    return text != NULL;
}

/* Unless the inputs are named, transformers 4 adds token_type_ids, which GPT-2 would embed. */
static json_t *general_settings(void) {
    return json_pack("{s:s, s:b, s:[ss]}", "tokenizer_class", GENERAL_CLASS,
                     "clean_up_tokenization_spaces", false, "model_input_names", "input_ids",
                     "attention_mask");
}

bool tokenizer_learn(Tokenizer *tokenizer, const Strings *files, int64_t size, Arena *arena,
                     Error *err) {
    Arena scratch = {0};
    const json_t *rules = learn_rules(files, size, &scratch, err);
    bool ok = rules && tokenizer_start_foreign(tokenizer, "the learnt tokenizer", arena, err) &&
              set_file(&tokenizer->files[RULES], rules, arena, err);
    arena_free(&scratch);
    return ok && tokenizer_make_portable(tokenizer, arena, err) && tokenizer_load(tokenizer, err);
}

static bool write_byte_tokenizer(const char *folder, Arena *arena, Error *err) {
    const json_t *rules = byte_rules(arena, err);
    const json_t *settings = rules ? json_in_arena(general_settings(), arena, err) : NULL;
    return settings && json_write_file(folder, TOKENIZER_FILE_NAMES[RULES], rules, err) &&
           json_write_file(folder, TOKENIZER_FILE_NAMES[SETTINGS], settings, err);
}

bool tokenizer_write(const Tokenizer *tokenizer, const char *folder, Arena *arena, Error *err) {
    if (tokenizer->kind == TOKENIZER_BYTES) return write_byte_tokenizer(folder, arena, err);
    for (int i = 0; i < TOKENIZER_FILES; i++) {
        Bytes file = tokenizer->files[i];
        Path path;
        if (file.data && (!path_join(&path, folder, TOKENIZER_FILE_NAMES[i], err) ||
                          !file_write(path.text, file.data, file.size, err)))
            return false;
    }
    return true;
}

/* Takes over `changes`, which may be NULL for want of memory. */
static bool update_file(Tokenizer *tokenizer, int file, json_t *changes, Arena *arena, Error *err) {
    json_t *own = json_in_arena(changes, arena, err)
                      ? tokenizer_parse_file(tokenizer, file, arena, err)
                      : NULL;
    return own &&
           (json_object_update(own, changes) == 0 ||
            fail(err, "out of memory while building JSON")) &&
           set_file(&tokenizer->files[file], own, arena, err);
}

bool tokenizer_make_portable(Tokenizer *tokenizer, Arena *arena, Error *err) {
    const json_t *own = tokenizer_parse_file(tokenizer, SETTINGS, arena, err);
    if (!own) return false;
    if (class_find(json_get_text(own, "tokenizer_class", ""))) return true;
    json_t *changes = general_settings();
    if (!json_get(own, "tokenizer_class") && class_find(tokenizer->model_class))
        json_set_or_drop(&changes, "tokenizer_class", json_string(tokenizer->model_class));
    tokenizer_unload(tokenizer);
    return update_file(tokenizer, SETTINGS, changes, arena, err);
}

static bool spell_out_bytes(Tokenizer *tokenizer, Arena *arena, Error *err) {
    Tokenizer fresh;
    const json_t *rules = byte_rules(arena, err);
    if (!rules || !tokenizer_start_foreign(&fresh, TOKENIZER_FILE_NAMES[RULES], arena, err))
        return false;
    tokenizer->kind = TOKENIZER_FOREIGN;
    tokenizer->parsed = fresh.parsed;
    return set_file(&tokenizer->files[RULES], rules, arena, err) &&
           update_file(tokenizer, SETTINGS, general_settings(), arena, err);
}

bool tokenizer_take_forced_class(Tokenizer *tokenizer, Arena *arena, Error *err) {
    if (!tokenizer->is_class_forced) return true;
    if ((tokenizer->kind == TOKENIZER_BYTES && !spell_out_bytes(tokenizer, arena, err)) ||
        !tokenizer_load(tokenizer, err))
        return false;
    const Settings *s = &tokenizer->parsed->settings;
    if (class_find(json_get_text(s->values, "tokenizer_class", "")) == s->type) return true;
    json_t *rules = tokenizer_parse_file(tokenizer, RULES, arena, err);
    if (!rules || !class_set_stages(rules, s->type, s->values, err) ||
        !set_file(&tokenizer->files[RULES], rules, arena, err))
        return false;
    /* A role that is left out would bring in the class's own token, which has no embedding. */
    json_t *changes = json_pack("{s:s}", "tokenizer_class", s->type->name);
    for (int role = 0; role < TOKEN_ROLES; role++)
        if (tokenizer_role_token(tokenizer, role) == NO_TOKEN)
            json_set_or_drop(&changes, ROLE_KEYS[role], json_null());
    tokenizer_unload(tokenizer);
    return update_file(tokenizer, SETTINGS, changes, arena, err) && tokenizer_load(tokenizer, err);
}

/* Only an added token can be named: the name would make any other one an added token, and so
 * change the ids of text that spells it. The model's own files still give its id. */
static bool name_end_token(Tokenizer *tokenizer, int32_t id, Arena *arena, Error *err) {
    Bytes name = tokenizer_decode(tokenizer, id, false);
    const AddedToken *added = added_lookup(&tokenizer_pipeline(tokenizer)->all_added, name);
    bool can_name = added && added->id == id;
    int32_t named = tokenizer_role_token(tokenizer, EOS_TOKEN);
    if (named == id || (named == NO_TOKEN && !can_name)) return true;
    for (int file = SETTINGS; file <= SPECIAL_TOKENS; file++) {
        if (file == SPECIAL_TOKENS && !tokenizer->files[file].data) continue;
        json_t *token = can_name ? json_stringn(name.data, (size_t)name.size) : json_null();
        if (!update_file(tokenizer, file, json_pack("{s:o}", ROLE_KEYS[EOS_TOKEN], token), arena,
                         err))
            return false;
    }
    return true;
}

bool tokenizer_record_use(Tokenizer *tokenizer, int32_t end_token, Arena *arena, Error *err) {
    return tokenizer->kind != TOKENIZER_FOREIGN ||
           ((!tokenizer->parsed->is_misnamed ||
             update_file(tokenizer, SETTINGS, general_settings(), arena, err)) &&
            (end_token == NO_TOKEN || name_end_token(tokenizer, end_token, arena, err)));
}
