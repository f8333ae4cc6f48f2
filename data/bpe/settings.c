#include "data/bpe/settings.h"

#include <stdlib.h>

#include "data/bpe/stages.h"

#define DECODER "added_tokens_decoder"
#define EXTRA "extra_special_tokens"
#define ADDITIONAL "additional_special_tokens" /* the name of EXTRA before transformers 5 */

const char *const ROLE_KEYS[TOKEN_ROLES] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                            "pad_token", "cls_token", "mask_token"};

static bool built(bool ok, Error *err) {
    return ok || fail(err, "out of memory while building JSON");
}

/* The two older files count only if tokenizer_config.json does not list the added tokens itself. */
bool settings_merge(Settings *s, json_t *config, json_t *special_tokens, const json_t *added_tokens,
                    Error *err) {
    *s = (Settings){config, .type = class_find(GENERAL_CLASS)};
    json_t *additional = json_object_get(config, ADDITIONAL);
    if (additional && !json_object_get(config, EXTRA) &&
        !built(json_object_set(config, EXTRA, additional) == 0, err))
        return false;
    json_object_del(config, ADDITIONAL);
    if (json_object_get(config, DECODER)) return true;
    s->listed = added_tokens;
    json_t *extra = json_object_get(config, EXTRA), *more = json_object_get(special_tokens, EXTRA);
    if (json_is_array(extra) && json_is_array(more)) {
        if (!built(json_array_extend(extra, more) == 0, err)) return false;
        json_object_del(special_tokens, EXTRA);
    }
    return !special_tokens || built(json_object_update(config, special_tokens) == 0, err);
}

/* A token is given as a string, or as an object with its flags. */
static Bytes content_of(const json_t *token) {
    if (!json_is_string(token)) return member_text(token, "content");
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

static json_t *new_entry(Bytes content, const json_t *flags, bool is_special) {
    is_special |= member_flag(flags, "special", false);
    return json_pack(
        "{s:s%, s:b, s:b, s:b, s:b, s:b}", "content", content.data, (size_t)content.size, "special",
        is_special, "normalized", member_flag(flags, "normalized", !is_special), "single_word",
        member_flag(flags, "single_word", false), "lstrip", member_flag(flags, "lstrip", false),
        "rstrip", member_flag(flags, "rstrip", false));
}

static json_t *find_entry(const TokenList *list, Bytes content) {
    json_t *entry = json_object_get(list->by_content, content.data);
    return same_bytes(member_text(entry, "content"), content) ? entry : NULL;
}

/* A token that is there already keeps its place and stays special, but takes the other flags. */
static bool put_token(TokenList *list, Bytes content, const json_t *flags, bool is_special,
                      Error *err) {
    if (!content.data) return fail(err, "an added token with no content");
    json_t *entry = new_entry(content, flags, is_special), *known = find_entry(list, content);
    if (member_flag(known, "special", false)) json_set_or_drop(&entry, "special", json_true());
    bool ok = known ? json_object_update(known, entry) == 0
                    : json_array_append(list->entries, entry) == 0 &&
                          json_object_set(list->by_content, content.data, entry) == 0;
    json_decref(entry);
    return built(ok, err);
}

/* A token of one of the files, which say what id it should have. */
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

/* What tokenizer_config.json lists, or else what added_tokens.json and tokenizer.json do. */
static int64_t gather_numbered(Numbered *all, const Settings *s, const json_t *own) {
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
    return count;
}

/* The ids only give the order. Of several tokens with one id, the last counts. */
static bool put_numbered(TokenList *list, const Settings *s, const json_t *own, Arena *arena,
                         Error *err) {
    size_t most = json_object_size(json_object_get(s->values, DECODER)) +
                  json_object_size(s->listed) + json_array_size(own);
    Numbered *all = arena_array(arena, (int64_t)most, sizeof *all, err);
    if (!all) return false;
    int64_t count = gather_numbered(all, s, own);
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

static bool is_role_key(const char *key) {
    for (int role = 0; role < TOKEN_ROLES; role++)
        if (text_is(key, ROLE_KEYS[role])) return true;
    return false;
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
        if (ends_with(key, "_token") && !is_role_key(key) &&
            !put_special(list, content_of(token), token, err))
            return false;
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
            ok = built(json_object_set_new(token, "normalized", json_false()) == 0, err);
        if (ok && s->type->stages == STAGES_OF_FILE)
            ok = put_token(&list, content_of(token), token, false, err);
    }
    ok = ok && put_numbered(&list, s, own, arena, err);
    *listed = (int64_t)json_array_size(list.entries);
    return ok && put_specials(&list, s, err) ? list.entries : NULL;
}
