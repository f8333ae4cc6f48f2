#include "data/tokenizer.h"

#include <assert.h>

#include "data/bpe/encoder.h"
#include "data/bpe/learn.h"
#include "data/bpe/stages.h"
#include "data/own_files.h"

enum { RULES, SETTINGS, SPECIAL_TOKENS }; /* the files that we read */

static const char *const FILE_NAMES[TOKENIZER_FILES] = {"tokenizer.json",
                                                        "tokenizer_config.json",
                                                        "special_tokens_map.json",
                                                        "tokenizer.model",
                                                        "vocab.json",
                                                        "merges.txt",
                                                        "added_tokens.json",
                                                        "chat_template.jinja"};

enum { LARGEST_TOKENIZER_FILE = 256 << 20 };

/* Raise it whenever the same files and text come to give other ids: cached ones are
 * then dropped. */
static const char RULES_VERSION[] = "1";

typedef struct Parsed {
    const char *path; /* of the rules, which need not exist */
    const Pipeline *pipeline;
    Pool pool;
} Parsed;

static void release_parsed(void *parsed) {
    pool_free(&((Parsed *)parsed)->pool);
}

static bool start_foreign(Tokenizer *tokenizer, const char *path, Pool *pool, Error *err) {
    Parsed *parsed = pool_array(pool, 1, sizeof *parsed, err);
    *tokenizer = (Tokenizer){TOKENIZER_FOREIGN, .parsed = parsed};
    return parsed && (parsed->path = pool_format(pool, err, "%s", path)) &&
           pool_adopt(pool, release_parsed, parsed, err);
}

bool tokenizer_read(Tokenizer *tokenizer, const char *folder, Pool *pool, Error *err) {
    Path path;
    if (!path_join(&path, folder, FILE_NAMES[RULES], err) ||
        !start_foreign(tokenizer, path.text, pool, err))
        return false;
    tokenizer->kind = TOKENIZER_NONE;
    for (int i = 0; i < TOKENIZER_FILES; i++) {
        if (!path_join(&path, folder, FILE_NAMES[i], err)) return false;
        if (!folder_names(folder, FILE_NAMES[i])) continue;
        if (!own_file_read(&tokenizer->files[i], path.text, LARGEST_TOKENIZER_FILE, pool, err))
            return false;
        tokenizer->kind = TOKENIZER_FOREIGN;
    }
    return true;
}

bool tokenizer_read_file(Tokenizer *tokenizer, const char *path, Pool *pool, Error *err) {
    return start_foreign(tokenizer, path, pool, err) &&
           file_read(&tokenizer->files[RULES], path, LARGEST_TOKENIZER_FILE, pool, err);
}

bool tokenizer_adopt(Tokenizer *tokenizer, Pool *pool, Error *err) {
    Tokenizer fresh = {0};
    bool ok =
        tokenizer->kind != TOKENIZER_FOREIGN || start_foreign(&fresh, FILE_NAMES[RULES], pool, err);
    tokenizer->parsed = fresh.parsed;
    return ok;
}

static bool set_file(Bytes *file, const json_t *value, Pool *pool, Error *err) {
    const char *text = json_to_text(value, JSON_INDENT(2), pool, err);
    if (text) *file = literal(text);
    return text != NULL;
}

/* Unless the inputs are named, transformers 4 adds token_type_ids, which GPT-2 would embed. */
static json_t *general_settings(void) {
    return json_pack("{s:s, s:b, s:[ss]}", "tokenizer_class", "PreTrainedTokenizerFast",
                     "clean_up_tokenization_spaces", false, "model_input_names", "input_ids",
                     "attention_mask");
}

bool tokenizer_learn(Tokenizer *tokenizer, const Strings *files, int64_t size, Pool *pool,
                     Error *err) {
    Pool scratch = {0};
    const json_t *rules = learn_rules(files, size, &scratch, err);
    bool ok = rules && start_foreign(tokenizer, "the learnt tokenizer", pool, err) &&
              set_file(&tokenizer->files[RULES], rules, pool, err);
    pool_free(&scratch);
    return ok && tokenizer_load(tokenizer, err) && tokenizer_make_portable(tokenizer, pool, err);
}

static bool write_byte_tokenizer(const char *folder, Pool *pool, Error *err) {
    const json_t *rules = byte_rules(pool, err);
    const json_t *settings = rules ? json_in_pool(general_settings(), pool, err) : NULL;
    return settings && json_write_file(folder, FILE_NAMES[RULES], rules, err) &&
           json_write_file(folder, FILE_NAMES[SETTINGS], settings, err);
}

bool tokenizer_write(const Tokenizer *tokenizer, const char *folder, Pool *pool, Error *err) {
    if (tokenizer->kind == TOKENIZER_BYTES) return write_byte_tokenizer(folder, pool, err);
    for (int i = 0; i < TOKENIZER_FILES; i++) {
        Bytes file = tokenizer->files[i];
        Path path;
        if (file.data && (!path_join(&path, folder, FILE_NAMES[i], err) ||
                          !file_write(path.text, file.data, file.size, err)))
            return false;
    }
    return true;
}

const char *tokenizer_name(const Tokenizer *tokenizer) {
    static const char *const names[] = {"none", "bytes", "its own"};
    return names[tokenizer->kind];
}

bool tokenizer_load(const Tokenizer *tokenizer, Error *err) {
    if (tokenizer->kind != TOKENIZER_FOREIGN)
        return tokenizer->kind == TOKENIZER_BYTES || fail(err, "the model has no tokenizer");
    Parsed *parsed = tokenizer->parsed;
    if (!tokenizer->files[RULES].data) {
        int other = SPECIAL_TOKENS + 1;
        while (other < TOKENIZER_FILES && !tokenizer->files[other].data) other++;
        return fail(err, "%s is missing, and nibble cannot run a tokenizer from %s", parsed->path,
                    other < TOKENIZER_FILES ? FILE_NAMES[other] : "its settings alone");
    }
    if (!parsed->pipeline)
        parsed->pipeline = pipeline_read(tokenizer->files[RULES], parsed->path, &parsed->pool, err);
    return parsed->pipeline != NULL;
}

/* NULL for the byte tokenizer. */
static const Pipeline *pipeline_of(const Tokenizer *tokenizer) {
    if (tokenizer->kind == TOKENIZER_BYTES) return NULL;
    assert(tokenizer->parsed && tokenizer->parsed->pipeline);
    return tokenizer->parsed->pipeline;
}

int64_t tokenizer_size(const Tokenizer *tokenizer) {
    const Pipeline *p = pipeline_of(tokenizer);
    return p ? p->size : BYTE_TOKENS;
}

/* A file that cannot be read names nothing. */
static int32_t end_token_named_in(Bytes file, const Pipeline *p) {
    Pool pool = {0};
    Error ignored;
    const json_t *root = file.data ? json_parse_object(file, "", &pool, &ignored) : NULL;
    Bytes name = member_text(root, "eos_token");
    if (!name.data) name = member_text(json_object_get(root, "eos_token"), "content");
    int32_t id = name.size > 0 ? pipeline_find(p, name) : NO_TOKEN;
    pool_free(&pool);
    return id;
}

int32_t tokenizer_end_token(const Tokenizer *tokenizer) {
    static const char *const customary[] = {LEARNT_END_TOKEN, "<|end_of_text|>", "</s>", "<eos>",
                                            "[EOS]"};
    const Pipeline *p = pipeline_of(tokenizer);
    if (!p) return NO_TOKEN;
    int32_t id = end_token_named_in(tokenizer->files[SETTINGS], p);
    if (id == NO_TOKEN) id = end_token_named_in(tokenizer->files[SPECIAL_TOKENS], p);
    for (int64_t i = 0; i < COUNT(customary) && id == NO_TOKEN; i++)
        id = pipeline_find(p, literal(customary[i]));
    return id;
}

bool tokenizer_make_portable(Tokenizer *tokenizer, Pool *pool, Error *err) {
    Bytes *file = &tokenizer->files[SETTINGS];
    json_t *own =
        json_parse_object(file->data ? *file : literal("{}"), FILE_NAMES[SETTINGS], pool, err);
    if (!own) return false;
    if (json_get_text(own, "tokenizer_class", NULL)) return true;
    json_object_del(own, "tokenizer_class");
    json_t *settings = general_settings();
    Bytes end = tokenizer_decode(tokenizer, tokenizer_end_token(tokenizer), false);
    json_t *name = end.data ? json_stringn(end.data, (size_t)end.size) : NULL;
    if (name) json_set_or_drop(&settings, "eos_token", name);
    return json_in_pool(settings, pool, err) &&
           (json_object_update(settings, own) == 0 ||
            fail(err, "out of memory while building JSON")) &&
           set_file(file, settings, pool, err);
}

Checksum tokenizer_checksum(const Tokenizer *tokenizer) {
    Checksum sum = {0};
    if (tokenizer->kind == TOKENIZER_BYTES) return sum;
    checksum_add(&sum, RULES_VERSION, sizeof RULES_VERSION);
    checksum_add(&sum, tokenizer->files[RULES].data, tokenizer->files[RULES].size);
    return sum;
}

Encoder *encoder_create(const Tokenizer *tokenizer, Pool *pool, Error *err) {
    return tokenizer_load(tokenizer, err) ? encoder_for_pipeline(pipeline_of(tokenizer), pool, err)
                                          : NULL;
}

#define FOUR(n) n, (n) + 1, (n) + 2, (n) + 3
#define SIXTEEN(n) FOUR(n), FOUR((n) + 4), FOUR((n) + 8), FOUR((n) + 12)
#define SIXTY_FOUR(n) SIXTEEN(n), SIXTEEN((n) + 16), SIXTEEN((n) + 32), SIXTEEN((n) + 48)

Bytes tokenizer_decode(const Tokenizer *tokenizer, int32_t id, bool first) {
    static const uint8_t bytes[] = {SIXTY_FOUR(0), SIXTY_FOUR(64), SIXTY_FOUR(128),
                                    SIXTY_FOUR(192)};
    if (id < 0 || id >= tokenizer_size(tokenizer)) return (Bytes){0};
    const Pipeline *p = pipeline_of(tokenizer);
    if (!p) return (Bytes){(char *)&bytes[id], 1};
    Bytes text = p->texts[id];
    return first && p->drops_first_space && bytes_start_with(text, " ") ? slice(text, 1, text.size)
                                                                        : text;
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id) {
    const Pipeline *p = pipeline_of(tokenizer);
    Bytes text = tokenizer_decode(tokenizer, id, false);
    const AddedToken *added = p && text.size > 0 ? added_lookup(&p->all_added, text) : NULL;
    return added && added->id == id && added->special;
}
