#include "data/tokenizer.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "data/bpe/learn.h"
#include "data/bpe/pipeline.h"
#include "data/own_files.h"

enum { RULES, SETTINGS, SPECIAL_TOKENS, ADDED_TOKENS, FILES_READ };

typedef struct Parsed {
    const char *path; /* of the rules, which need not exist */
    const Pipeline *pipeline;
    Settings settings;
    bool is_misnamed; /* its class does not suit it, and was passed over */
    Arena arena;
} Parsed;

/* The next tokenizer_load reads the files again. */
static void tokenizer_unload(Tokenizer *tokenizer) {
    if (tokenizer->parsed) tokenizer->parsed->pipeline = NULL;
}

static const char *const TOKENIZER_FILE_NAMES[TOKENIZER_FILES] = {
    "tokenizer.json",    "tokenizer_config.json", "special_tokens_map.json",
    "added_tokens.json", "tokenizer.model",       "vocab.json",
    "merges.txt",        "chat_template.jinja"};

enum { MAX_TOKENIZER_FILE_BYTES = 256 << 20 };

/* Raise this whenever the same files and text would give other ids, to invalidate token caches. */
static const char RULES_VERSION[] = "3";

static void release_parsed(void *parsed) {
    arena_free(&((Parsed *)parsed)->arena);
}

/* Starts a Hugging Face tokenizer that has no files yet. */
static bool tokenizer_start_foreign(Tokenizer *tokenizer, const char *path, Arena *arena,
                                    Error *err) {
    Parsed *parsed = arena_array(arena, 1, sizeof *parsed, err);
    *tokenizer = (Tokenizer){TOKENIZER_FOREIGN, .parsed = parsed};
    return parsed && (parsed->path = arena_format(arena, err, "%s", path)) &&
           arena_adopt(arena, release_parsed, parsed, err);
}

bool tokenizer_read(Tokenizer *tokenizer, const char *folder, Arena *arena, Error *err) {
    Path path;
    if (!path_join(&path, folder, TOKENIZER_FILE_NAMES[RULES], err) ||
        !tokenizer_start_foreign(tokenizer, path.text, arena, err))
        return false;
    tokenizer->kind = TOKENIZER_NONE;
    for (int i = 0; i < TOKENIZER_FILES; i++) {
        if (!path_join(&path, folder, TOKENIZER_FILE_NAMES[i], err)) return false;
        if (!folder_names(folder, TOKENIZER_FILE_NAMES[i])) continue;
        if (!own_file_read(&tokenizer->files[i], path.text, MAX_TOKENIZER_FILE_BYTES, arena, err))
            return false;
        tokenizer->kind = TOKENIZER_FOREIGN;
    }
    return true;
}

bool tokenizer_read_file(Tokenizer *tokenizer, const char *path, Arena *arena, Error *err) {
    return tokenizer_start_foreign(tokenizer, path, arena, err) &&
           file_read(&tokenizer->files[RULES], path, MAX_TOKENIZER_FILE_BYTES, arena, err);
}

bool tokenizer_adopt(Tokenizer *tokenizer, Arena *arena, Error *err) {
    Tokenizer fresh = {0};
    bool ok = tokenizer->kind != TOKENIZER_FOREIGN ||
              tokenizer_start_foreign(&fresh, TOKENIZER_FILE_NAMES[RULES], arena, err);
    tokenizer->parsed = fresh.parsed;
    return ok;
}

const char *tokenizer_name(const Tokenizer *tokenizer) {
    static const char *const names[] = {"none", "bytes", "its own"};
    return names[tokenizer->kind];
}

void tokenizer_bind(Tokenizer *tokenizer, const char *usual_class, bool is_forced,
                    const json_t *config, bool has_first_rules) {
    const char *name = usual_class ? usual_class : GENERAL_CLASS;
    tokenizer->has_first_rules = has_first_rules;
    tokenizer->is_class_forced = is_forced && !has_first_rules;
    if (!tokenizer->is_class_forced) name = json_get_text(config, "tokenizer_class", name);
    snprintf(tokenizer->model_class, sizeof tokenizer->model_class, "%s", name);
    tokenizer_unload(tokenizer);
}

/* A file that the tokenizer lacks parses as an empty object. */
static json_t *tokenizer_parse_file(const Tokenizer *tokenizer, int file, Arena *arena,
                                    Error *err) {
    const char *rules = tokenizer->parsed->path;
    const char *path = arena_format(arena, err, "%.*s%s", (int)(path_base_name(rules) - rules),
                                    rules, TOKENIZER_FILE_NAMES[file]);
    Bytes text = tokenizer->files[file];
    Vector mended = {0};
    /* transformers writes the integer 10^30 for "no model_max_length". */
    json_t *object =
        path && json_rewrite(&mended, text.data ? text : literal("{}"), HUGE_INTEGERS_TO_REALS, err)
            ? json_parse_object(vector_text(&mended), path, arena, err)
            : NULL;
    free(mended.data);
    return object;
}

static bool read_settings(const Tokenizer *tokenizer, Error *err) {
    Parsed *parsed = tokenizer->parsed;
    Settings *s = &parsed->settings;
    json_t *files[FILES_READ];
    for (int i = SETTINGS; i < FILES_READ; i++)
        if (!(files[i] = tokenizer_parse_file(tokenizer, i, &parsed->arena, err))) return false;
    if (!settings_merge(s, files[SETTINGS], files[SPECIAL_TOKENS], files[ADDED_TOKENS], err))
        return false;
    if (json_is_true(json_get(s->values, "fix_mistral_regex")) ||
        json_array_size(json_get(s->values, "fast_tokenizer_files")) > 0)
        return fail(err,
                    "nibble cannot run %s with the fix_mistral_regex or fast_tokenizer_files of "
                    "%s; remove that setting",
                    parsed->path, TOKENIZER_FILE_NAMES[SETTINGS]);
    const char *name = *tokenizer->model_class ? tokenizer->model_class : GENERAL_CLASS;
    if (!tokenizer->is_class_forced) name = json_get_text(s->values, "tokenizer_class", name);
    return (s->type = class_find(name)) ||
           fail(err,
                "nibble cannot run the tokenizer_class %s; give `--tokenizer %s` to follow that "
                "file's own stages",
                name, parsed->path);
}

static bool parse(const Tokenizer *tokenizer, Error *err) {
    Parsed *parsed = tokenizer->parsed;
    Settings *settings = tokenizer->has_first_rules ? NULL : &parsed->settings;
    if (!settings) { /* --data-rules 1 takes only the end token, and skips a damaged file */
        Error ignored;
        json_t *config = NULL;
        for (int i = SETTINGS; i <= SPECIAL_TOKENS && !json_get(config, ROLE_KEYS[EOS_TOKEN]); i++)
            config =
                json_parse_object(tokenizer->files[i].data ? tokenizer->files[i] : literal("{}"),
                                  "", &parsed->arena, &ignored);
        parsed->settings = (Settings){config, .type = class_find(GENERAL_CLASS)};
    }
    if (settings && !read_settings(tokenizer, err)) return false;
    const TokenizerClass *named = parsed->settings.type;
    const Pipeline *pipeline =
        pipeline_read(tokenizer->files[RULES], settings, parsed->path, &parsed->arena, err);
    parsed->is_misnamed = parsed->settings.type != named;
    if (pipeline && parsed->is_misnamed && tokenizer->is_class_forced)
        return fail(err,
                    "transformers runs any tokenizer of a Qwen2 model as a byte-level one, which "
                    "%s is not",
                    parsed->path);
    return (parsed->pipeline = pipeline) != NULL;
}

bool tokenizer_load(const Tokenizer *tokenizer, Error *err) {
    if (tokenizer->kind != TOKENIZER_FOREIGN)
        return tokenizer->kind == TOKENIZER_BYTES || fail(err, "the model has no tokenizer");
    Parsed *parsed = tokenizer->parsed;
    if (!tokenizer->files[RULES].data) {
        int other = FILES_READ;
        while (other < TOKENIZER_FILES && !tokenizer->files[other].data) other++;
        return fail(err, "%s is missing, and nibble cannot run a tokenizer from %s", parsed->path,
                    other < TOKENIZER_FILES ? TOKENIZER_FILE_NAMES[other] : "its settings alone");
    }
    return parsed->pipeline || parse(tokenizer, err);
}

const Pipeline *tokenizer_pipeline(const Tokenizer *tokenizer) {
    if (tokenizer->kind == TOKENIZER_BYTES) return NULL;
    assert(tokenizer->parsed && tokenizer->parsed->pipeline);
    return tokenizer->parsed->pipeline;
}

const Settings *tokenizer_settings(const Tokenizer *tokenizer) {
    return tokenizer_pipeline(tokenizer) ? &tokenizer->parsed->settings : NULL;
}

int64_t tokenizer_size(const Tokenizer *tokenizer) {
    const Pipeline *p = tokenizer_pipeline(tokenizer);
    return p ? p->size : BYTE_TOKENS;
}

/* A class's default says nothing about a vocabulary that lacks the token. */
int32_t tokenizer_role_token(const Tokenizer *tokenizer, int role) {
    const Pipeline *p = tokenizer_pipeline(tokenizer);
    if (!p) return NO_TOKEN;
    const Settings *settings = &tokenizer->parsed->settings;
    Bytes name = settings_token(settings, role);
    int32_t id = name.size > 0 ? pipeline_find(p, name) : NO_TOKEN;
    return id < p->listed_size || json_get(settings->values, ROLE_KEYS[role]) ? id : NO_TOKEN;
}

int32_t tokenizer_end_token(const Tokenizer *tokenizer) {
    static const char *const customary[] = {LEARNT_END_TOKEN, "<|end_of_text|>", "</s>", "<eos>",
                                            "[EOS]"};
    const Pipeline *p = tokenizer_pipeline(tokenizer);
    int32_t id = tokenizer_role_token(tokenizer, EOS_TOKEN);
    for (int64_t i = 0; p && i < COUNT(customary) && id == NO_TOKEN; i++) {
        id = pipeline_find(p, literal(customary[i]));
        if (id >= p->listed_size) id = NO_TOKEN;
    }
    return id;
}

int32_t tokenizer_opening_token(const Tokenizer *tokenizer) {
    const Pipeline *p = tokenizer_pipeline(tokenizer);
    return p && p->opening.count > 0 ? p->opening.ids[0] : NO_TOKEN;
}

static void add_part(Checksum *sum, Bytes part) {
    checksum_add(sum, &part.size, sizeof part.size);
    if (part.size > 0) checksum_add(sum, part.data, part.size);
}

Checksum tokenizer_checksum(const Tokenizer *tokenizer) {
    Checksum sum = {0};
    const bool switches[] = {tokenizer->has_first_rules, tokenizer->is_class_forced};
    add_part(&sum, literal(RULES_VERSION));
    checksum_add(&sum, switches, sizeof switches);
    if (tokenizer->kind == TOKENIZER_BYTES) return sum;
    add_part(&sum, literal(tokenizer->model_class));
    for (int i = 0; i < FILES_READ; i++) add_part(&sum, tokenizer->files[i]);
    return sum;
}

uint32_t tokenizer_vocabulary_checksum(const Tokenizer *tokenizer) {
    const Pipeline *p = tokenizer_pipeline(tokenizer);
    Checksum sum = {0};
    for (int32_t id = 0; id < (p ? p->listed_size : BYTE_TOKENS); id++)
        add_part(&sum, tokenizer_decode(tokenizer, id, false));
    return sum.crc32 ? sum.crc32 : 1;
}

Encoder *encoder_create(const Tokenizer *tokenizer, Arena *arena, Error *err) {
    return tokenizer_load(tokenizer, err)
               ? encoder_for_pipeline(tokenizer_pipeline(tokenizer), arena, err)
               : NULL;
}

#define FOUR(n) n, (n) + 1, (n) + 2, (n) + 3
#define SIXTEEN(n) FOUR(n), FOUR((n) + 4), FOUR((n) + 8), FOUR((n) + 12)
#define SIXTY_FOUR(n) SIXTEEN(n), SIXTEEN((n) + 16), SIXTEEN((n) + 32), SIXTEEN((n) + 48)

Bytes tokenizer_decode(const Tokenizer *tokenizer, int32_t id, bool first) {
    static const uint8_t bytes[] = {SIXTY_FOUR(0), SIXTY_FOUR(64), SIXTY_FOUR(128),
                                    SIXTY_FOUR(192)};
    if (id < 0 || id >= tokenizer_size(tokenizer)) return (Bytes){0};
    const Pipeline *p = tokenizer_pipeline(tokenizer);
    if (!p) return (Bytes){(char *)&bytes[id], 1};
    Bytes text = p->texts[id];
    return first && p->drops_first_space && bytes_start_with(text, " ") ? slice(text, 1, text.size)
                                                                        : text;
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id) {
    const Pipeline *p = tokenizer_pipeline(tokenizer);
    Bytes text = tokenizer_decode(tokenizer, id, false);
    const AddedToken *added = p && text.size > 0 ? added_lookup(&p->all_added, text) : NULL;
    return added && added->id == id && added->special;
}

/* The rest of this file creates, amends and writes a tokenizer's files. */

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

bool tokenizer_learn(Tokenizer *tokenizer, const Strings *files, const struct RecordRules *records,
                     int64_t size, Arena *arena, Error *err) {
    Arena scratch = {0};
    const json_t *rules = learn_rules(files, records, size, &scratch, err);
    bool ok = rules && tokenizer_start_foreign(tokenizer, "the learnt tokenizer", arena, err) &&
              set_file(&tokenizer->files[RULES], rules, arena, err);
    arena_free(&scratch);
    return ok && tokenizer_make_portable(tokenizer, arena, err) && tokenizer_load(tokenizer, err);
}

bool tokenizer_write(const Tokenizer *tokenizer, const char *folder, Arena *arena, Error *err) {
    if (tokenizer->kind == TOKENIZER_BYTES) {
        const json_t *rules = byte_rules(arena, err);
        const json_t *settings = rules ? json_in_arena(general_settings(), arena, err) : NULL;
        if (!settings || !json_write_file(folder, TOKENIZER_FILE_NAMES[RULES], rules, err) ||
            !json_write_file(folder, TOKENIZER_FILE_NAMES[SETTINGS], settings, err))
            return false;
    }
    for (int i = 0; i < TOKENIZER_FILES; i++) {
        Bytes file = tokenizer->files[i];
        Path path;
        if (file.data && (!path_join(&path, folder, TOKENIZER_FILE_NAMES[i], err) ||
                          !file_write(path.text, file.data, file.size, err)))
            return false;
    }
    return true;
}

/* Merges `changes` into a file and steals the reference. NULL means that memory ran out. */
static bool update_file(Tokenizer *tokenizer, int file, json_t *changes, Arena *arena, Error *err) {
    json_t *own = json_in_arena(changes, arena, err)
                      ? tokenizer_parse_file(tokenizer, file, arena, err)
                      : NULL;
    return own && json_built(json_object_update(own, changes), err) &&
           set_file(&tokenizer->files[file], own, arena, err);
}

bool tokenizer_set_chat_template(Tokenizer *tokenizer, Bytes source, Arena *arena, Error *err) {
    tokenizer->files[CHAT_TEMPLATE_FILE] = source;
    if (!tokenizer->files[SETTINGS].data) return true;
    json_t *settings = tokenizer_parse_file(tokenizer, SETTINGS, arena, err);
    return settings && (json_object_del(settings, CHAT_TEMPLATE_KEY) != 0 ||
                        set_file(&tokenizer->files[SETTINGS], settings, arena, err));
}

bool tokenizer_make_portable(Tokenizer *tokenizer, Arena *arena, Error *err) {
    const json_t *own = tokenizer_parse_file(tokenizer, SETTINGS, arena, err);
    if (!own) return false;
    const TokenizerClass *named = class_find(json_get_text(own, "tokenizer_class", ""));
    const TokenizerClass *of_model = class_find(tokenizer->model_class);
    if (named && (named == of_model || !tokenizer->is_class_forced)) return true;
    json_t *changes = general_settings();
    if (of_model && (tokenizer->is_class_forced || !json_get(own, "tokenizer_class")))
        json_set_or_drop(&changes, "tokenizer_class", json_string(tokenizer->model_class));
    tokenizer_unload(tokenizer);
    return update_file(tokenizer, SETTINGS, changes, arena, err);
}

bool tokenizer_take_forced_class(Tokenizer *tokenizer, Arena *arena, Error *err) {
    if (!tokenizer->is_class_forced) return true;
    if (text_is(tokenizer->model_class, GENERAL_CLASS)) /* it has no stages of its own */
        return tokenizer->kind == TOKENIZER_BYTES || tokenizer_make_portable(tokenizer, arena, err);
    if (tokenizer->kind == TOKENIZER_BYTES) {
        const json_t *bytes = byte_rules(arena, err);
        tokenizer->kind = TOKENIZER_FOREIGN;
        if (!bytes || !tokenizer_adopt(tokenizer, arena, err) ||
            !set_file(&tokenizer->files[RULES], bytes, arena, err) ||
            !update_file(tokenizer, SETTINGS, general_settings(), arena, err))
            return false;
    }
    if (!tokenizer_load(tokenizer, err)) return false;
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

bool tokenizer_record_use(Tokenizer *tokenizer, int32_t id, Arena *arena, Error *err) {
    if (tokenizer->kind != TOKENIZER_FOREIGN) return true;
    if (tokenizer->parsed->is_misnamed &&
        !update_file(tokenizer, SETTINGS, general_settings(), arena, err))
        return false;
    if (id == NO_TOKEN) return true;
    /* Only an added token can be named as eos_token. Naming any other token would make it an added
     * one, and change the ids of text that spells it. The model's config still gives its id. */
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
