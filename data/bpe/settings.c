#include "data/bpe/settings.h"

#include <stdlib.h>

#include "data/bpe/pattern.h"

#define END_OF_TEXT "<|endoftext|>"

// clang-format off
static const TokenizerClass CLASSES[] = {
    {"PreTrainedTokenizer"},
    {"TokenizersBackend"},
    {"BloomTokenizer"},
    {"GPT2Tokenizer",      STAGES_OF_GPT2,  {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {"CodeGenTokenizer",   STAGES_OF_GPT2,  {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {"GPTNeoXTokenizer",   STAGES_OF_GPT2,  {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, NULL, "<|padding|>"},
                           FRAME_NONE, .normalizes = true},
    {"RobertaTokenizer",   STAGES_OF_GPT2,  {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"},
                           FRAME_CLS_SEP},
    {"Qwen2Tokenizer",     STAGES_OF_QWEN2, {NULL, END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT},
                           .normalizes = true, .resets_special_tokens = true},
    {"LlamaTokenizer",     STAGES_OF_LLAMA, {"<s>", "</s>", "<unk>"}, .reads_legacy = true},
    {"CodeLlamaTokenizer", STAGES_OF_LLAMA, {"<s>", "</s>", "<unk>"}},
    {"GemmaTokenizer",     STAGES_OF_GEMMA, {"<bos>", "<eos>", "<unk>", NULL, "<pad>", NULL, "<mask>"}},
};
// clang-format on

const TokenizerClass *class_find(const char *name) {
    for (const TokenizerClass *type = CLASSES; type < CLASSES + COUNT(CLASSES); type++) {
        if (!starts_with(name, type->name)) continue;
        const char *rest = name + strlen(type->name);
        if (!*rest || text_is(rest, "Fast")) return type;
    }
    return NULL;
}

static bool has_byte_level(const json_t *stage) {
    const json_t *members = json_object_get(stage, "pretokenizers");
    for (size_t i = 0; i < json_array_size(members); i++)
        if (has_byte_level(json_array_get(members, i))) return true;
    return text_is(json_get_text(stage, "type", ""), "ByteLevel");
}

static bool spells_characters(const TokenizerClass *type) {
    return type->stages == STAGES_OF_LLAMA || type->stages == STAGES_OF_GEMMA;
}

bool class_suits(const TokenizerClass *type, const json_t *root) {
    return type->stages == STAGES_OF_FILE ||
           has_byte_level(json_object_get(root, "pre_tokenizer")) != spells_characters(type);
}

static json_t *byte_level(bool adds_space, bool splits) {
    return json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space", adds_space,
                     "trim_offsets", true, "use_regex", splits);
}

static json_t *metaspace(const char *scheme) {
    return json_pack("{s:s, s:s, s:s, s:b}", "type", "Metaspace", "replacement", "▁",
                     "prepend_scheme", scheme, "split", false);
}

static json_t *split(const char *kind, const char *pattern, const char *behavior) {
    return json_pack("{s:s, s:{s:s}, s:s, s:b}", "type", "Split", "pattern", kind, pattern,
                     "behavior", behavior, "invert", false);
}

static json_t *replace(const char *from, const char *to) {
    return json_pack("{s:s, s:{s:s}, s:s}", "type", "Replace", "pattern", "String", from, "content",
                     to);
}

static json_t *stage_named(const char *name) {
    return json_pack("{s:s}", "type", name);
}

static json_t *sequence(const char *key, json_t *first, json_t *second) {
    return json_pack("{s:s, s:[oo]}", "type", "Sequence", key, first, second);
}

/* The normalizer, the pre-tokenizer and the decoder. */
static json_t *stages_of(const TokenizerClass *type, const json_t *settings) {
    bool adds_space = json_get_flag(settings, "add_prefix_space", type->stages == STAGES_OF_LLAMA);
    json_t *normalizer = type->normalizes ? stage_named("NFC") : json_null();
    json_t *pre_tokenizer, *decoder;
    if (type->stages == STAGES_OF_LLAMA) {
        bool is_legacy = type->reads_legacy && json_get_flag(settings, "legacy", false);
        const char *scheme = !adds_space ? "never" : is_legacy ? "always" : "first";
        pre_tokenizer = metaspace(scheme);
        decoder = sequence("decoders", stage_named("ByteFallback"), metaspace(scheme));
    } else if (type->stages == STAGES_OF_GEMMA) {
        normalizer = replace(" ", "▁"); /* which leaves the pre-tokenizer no space to split at */
        pre_tokenizer = split("String", " ", "MergedWithPrevious");
        decoder = sequence("decoders", replace("▁", " "), stage_named("ByteFallback"));
    } else {
        pre_tokenizer = byte_level(adds_space, type->stages == STAGES_OF_GPT2);
        if (type->stages == STAGES_OF_QWEN2)
            pre_tokenizer =
                sequence("pretokenizers", split("Regex", QWEN2_PATTERN, "Isolated"), pre_tokenizer);
        decoder = byte_level(true, true);
    }
    return json_pack("{s:o, s:o, s:o}", "normalizer", normalizer, "pre_tokenizer", pre_tokenizer,
                     "decoder", decoder);
}

bool class_set_stages(json_t *root, const TokenizerClass *type, const json_t *settings,
                      Error *err) {
    if (type->stages == STAGES_OF_FILE) return true;
    json_t *stages = stages_of(type, settings);
    Settings roles = {(json_t *)settings, .type = type};
    const char *unknown =
        type->stages == STAGES_OF_GEMMA ? settings_token(&roles, UNK_TOKEN).data : NULL;
    bool falls_back = spells_characters(type);
    json_t *model =
        json_pack("{s:n, s:s?, s:b, s:b, s:b}", "dropout", "unk_token", unknown, "fuse_unk",
                  falls_back, "byte_fallback", falls_back, "ignore_merges", false);
    json_t *own_model = json_object_get(root, "model");
    bool ok = json_object_update(root, stages) == 0 &&
              (!json_is_object(own_model) || json_object_update(own_model, model) == 0);
    json_decref(stages);
    json_decref(model);
    return json_built(!ok, err);
}

#define DECODER "added_tokens_decoder"
#define EXTRA "extra_special_tokens"
#define ADDITIONAL "additional_special_tokens" /* the name of EXTRA before transformers 5 */

const char *const ROLE_KEYS[TOKEN_ROLES] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                            "pad_token", "cls_token", "mask_token"};

/* The two older files count only if tokenizer_config.json does not list the added tokens itself. */
bool settings_merge(Settings *s, json_t *config, json_t *special_tokens, const json_t *added_tokens,
                    Error *err) {
    *s = (Settings){config, .type = class_find(GENERAL_CLASS)};
    json_t *additional = json_object_get(config, ADDITIONAL);
    if (additional && !json_object_get(config, EXTRA) &&
        !json_built(json_object_set(config, EXTRA, additional), err))
        return false;
    json_object_del(config, ADDITIONAL);
    if (json_object_get(config, DECODER)) return true;
    s->listed = added_tokens;
    json_t *extra = json_object_get(config, EXTRA), *more = json_object_get(special_tokens, EXTRA);
    if (json_is_array(extra) && json_is_array(more)) {
        if (!json_built(json_array_extend(extra, more), err)) return false;
        json_object_del(special_tokens, EXTRA);
    }
    return !special_tokens || json_built(json_object_update(config, special_tokens), err);
}

/* A token is given as a string, or as an object with its flags. */
static Bytes content_of(const json_t *token) {
    if (!json_is_string(token)) return json_get_bytes(token, "content");
    return (Bytes){(char *)json_string_value(token), (int64_t)json_string_length(token)};
}

Bytes settings_token(const Settings *s, int role) {
    const json_t *token = json_object_get(s->values, ROLE_KEYS[role]);
    const char *usual = s->type->tokens[role];
    return token ? content_of(token) : usual ? literal(usual) : (Bytes){0};
}

/* Added tokens so far, and the same entries by their contents. */
typedef struct {
    json_t *entries, *by_content;
    const TokenizerClass *type;
} TokenList;

static json_t *find_entry(const TokenList *list, Bytes content) {
    json_t *entry = json_object_get(list->by_content, content.data);
    return same_bytes(json_get_bytes(entry, "content"), content) ? entry : NULL;
}

/* An existing token keeps its position and stays special, but takes the other new flags. */
static bool put_token(TokenList *list, Bytes content, const json_t *flags, bool is_special,
                      Error *err) {
    if (!content.data) return fail(err, "an added token with no content");
    is_special |= json_get_flag(flags, "special", false);
    json_t *entry = json_pack(
        "{s:s%, s:b, s:b, s:b, s:b, s:b}", "content", content.data, (size_t)content.size, "special",
        is_special, "normalized", json_get_flag(flags, "normalized", !is_special), "single_word",
        json_get_flag(flags, "single_word", false), "lstrip", json_get_flag(flags, "lstrip", false),
        "rstrip", json_get_flag(flags, "rstrip", false));
    json_t *known = find_entry(list, content);
    if (json_get_flag(known, "special", false)) json_set_or_drop(&entry, "special", json_true());
    bool ok = known ? json_object_update(known, entry) == 0
                    : json_array_append(list->entries, entry) == 0 &&
                          json_object_set(list->by_content, content.data, entry) == 0;
    json_decref(entry);
    return json_built(!ok, err);
}

/* An added token, with the id that its file gives it. */
typedef struct {
    int64_t id, order;
    Bytes content;
    const json_t *flags;
    bool is_special;
} Numbered;

static int compare_numbered(const void *left, const void *right) {
    const Numbered *a = left, *b = right;
    return a->id != b->id ? (a->id > b->id) - (a->id < b->id)
                          : (a->order > b->order) - (a->order < b->order);
}

static bool has_role(const Settings *s, Bytes content) {
    for (int role = 0; role < TOKEN_ROLES; role++)
        if (same_bytes(settings_token(s, role), content)) return true;
    return false;
}

/* The ids only give the order. Of several tokens with one id, the last counts. */
static bool put_numbered(TokenList *list, const Settings *s, const json_t *own, Arena *arena,
                         Error *err) {
    size_t most = json_object_size(json_object_get(s->values, DECODER)) +
                  json_object_size(s->listed) + json_array_size(own);
    Numbered *all = arena_array(arena, (int64_t)most, sizeof *all, err);
    if (!all) return false;
    /* Take tokenizer_config.json's list, or else those of added_tokens.json and tokenizer.json. */
    json_t *decoder = json_object_get(s->values, DECODER), *token;
    const char *key;
    int64_t count = 0;
    json_object_foreach(decoder, key, token) {
        all[count] = (Numbered){strtoll(key, NULL, 10), count, content_of(token), token};
        count++;
    }
    json_object_foreach((json_t *)s->listed, key, token) {
        all[count] = (Numbered){json_integer_value(token), count, literal(key),
                                .is_special = has_role(s, literal(key))};
        const json_t *extra = json_object_get(s->values, EXTRA);
        for (size_t i = 0; i < json_array_size(extra); i++)
            all[count].is_special |= same_bytes(content_of(json_array_get(extra, i)), literal(key));
        count++;
    }
    for (size_t i = 0; !decoder && i < json_array_size(own); i++, count++) {
        token = json_array_get(own, i);
        all[count] = (Numbered){json_get_integer(token, "id", INT32_MAX + count), count,
                                content_of(token), token};
    }
    qsort(all, (size_t)count, sizeof *all, compare_numbered);
    for (const Numbered *n = all; n < all + count; n++) {
        if (n + 1 < all + count && n[1].id == n->id) continue;
        bool is_new = n->content.data && !find_entry(list, n->content);
        bool is_special = n->is_special || (is_new && has_role(s, n->content));
        if (!put_token(list, n->content, n->flags, is_special, err)) return false;
    }
    return true;
}

static bool put_special(TokenList *list, Bytes content, const json_t *flags, Error *err) {
    if (content.size == 0) return true;
    if (list->type->resets_special_tokens) return put_token(list, content, NULL, true, err);
    return find_entry(list, content) || put_token(list, content, flags, true, err);
}

/* The usual roles, then a model's own such as image_token, and then the tokens with no name. */
static bool put_specials(TokenList *list, const Settings *s, Error *err) {
    for (int role = 0; role < TOKEN_ROLES; role++)
        if (!put_special(list, settings_token(s, role), json_object_get(s->values, ROLE_KEYS[role]),
                         err))
            return false;
    json_t *extra = json_object_get(s->values, EXTRA), *token;
    const char *key;
    json_object_foreach(s->values, key, token) {
        bool is_extra = ends_with(key, "_token");
        for (int role = 0; role < TOKEN_ROLES; role++) is_extra &= !text_is(key, ROLE_KEYS[role]);
        if (is_extra && !put_special(list, content_of(token), token, err)) return false;
    }
    json_object_foreach(extra, key, token) {
        if (!put_special(list, content_of(token), token, err)) return false;
    }
    if (!json_is_array(extra)) extra = json_object_get(s->values, ADDITIONAL);
    for (size_t i = 0; i < json_array_size(extra); i++) {
        token = json_array_get(extra, i);
        if (!put_special(list, content_of(token), token, err)) return false;
    }
    return true;
}

const json_t *settings_added_tokens(int64_t *listed, const Settings *s, const json_t *own,
                                    Arena *arena, Error *err) {
    TokenList list = {json_in_arena(json_array(), arena, err),
                      json_in_arena(json_object(), arena, err), s->type};
    bool ok = list.entries && list.by_content;
    for (size_t i = 0; ok && i < json_array_size(own); i++) {
        json_t *token = json_array_get(own, i);
        /* In tokenizer.json, unlike the other files, every flag that is missing is false. */
        if (json_is_object(token) && !json_get(token, "normalized"))
            ok = json_built(json_object_set_new(token, "normalized", json_false()), err);
        if (ok && s->type->stages == STAGES_OF_FILE)
            ok = put_token(&list, content_of(token), token, false, err);
    }
    ok = ok && put_numbered(&list, s, own, arena, err);
    *listed = (int64_t)json_array_size(list.entries);
    return ok && put_specials(&list, s, err) ? list.entries : NULL;
}
