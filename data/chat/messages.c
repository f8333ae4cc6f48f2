#include "data/chat/messages.h"

#include <stdlib.h>
#include <strings.h>

json_t *json_load_record(Bytes text, json_error_t *problem) {
    json_t *value = json_loadb(text.data, (size_t)text.size, JSON_ALLOW_NUL, problem);
    if (value || json_error_code(problem) != json_error_numeric_overflow) return value;
    Vector mended = {0};
    Error no_memory;
    if (json_rewrite(&mended, text, HUGE_INTEGERS_TO_REALS, &no_memory))
        value = json_loadb(mended.data, (size_t)mended.size, JSON_ALLOW_NUL, problem);
    free(mended.data);
    return value;
}

bool json_is_blank(const json_t *value) {
    return !json_is_number(value) && !json_is_boolean(value) &&
           json_string_length(value) + json_array_size(value) + json_object_size(value) == 0;
}

/* The list or object that a string spells, or else the value itself. NULL if memory runs out. */
static json_t *parse_if_json(const json_t *value, Arena *arena, Error *err) {
    Bytes text = json_bytes(value);
    JsonScan scan = {0};
    json_error_t problem;
    for (int64_t i = 0; i < text.size; i++) json_scan(&scan, text.data[i]);
    json_t *parsed = text.size > 0 && json_check_size(&scan, JSON_PARSER_MAX_DEPTH, err)
                         ? json_load_record(text, &problem)
                         : NULL;
    return parsed ? json_in_arena(parsed, arena, err) : (json_t *)value;
}

static json_t *get_list(const json_t *value, const char *field, Arena *arena, Error *err) {
    json_t *list = parse_if_json(value, arena, err);
    if (!list || json_is_array(list)) return list;
    error_set(err, ERROR_FAILURE, "`%s` must be a list, or a list written as JSON text", field);
    return NULL;
}

bool chat_start(Chat *chat, Arena *arena, Error *err) {
    *chat = (Chat){json_in_arena(json_array(), arena, err)};
    return chat->messages != NULL;
}

bool chat_add(Chat *chat, const char *role, Bytes content, Error *err) {
    json_t *message =
        json_pack("{s:s, s:s%}", "role", role, "content", content.data, (size_t)content.size);
    return json_built(json_array_append_new(chat->messages, message), err);
}

bool chat_set_tools(Chat *chat, const json_t *list, const char *field, Arena *arena, Error *err) {
    if (json_is_blank(list)) return true;
    if (!(list = get_list(list, field, arena, err))) return false;
    chat->tools = json_array_size(list) > 0 ? list : NULL;
    return true;
}

static const char *usual_role(const char *given) {
    static const char *const ROLES[][2] = {
        {"system", "system"},  {"developer", "developer"}, {"user", "user"},
        {"human", "user"},     {"assistant", "assistant"}, {"gpt", "assistant"},
        {"bot", "assistant"},  {"model", "assistant"},     {"function_call", "assistant"},
        {"tool", "tool"},      {"observation", "tool"},    {"function", "tool"},
        {"ipython", "ipython"}};
    for (int64_t i = 0; i < COUNT(ROLES); i++)
        if (strcasecmp(given, ROLES[i][0]) == 0) return ROLES[i][1];
    return NULL;
}

static bool is_either(const char *key, const char *a, const char *b) {
    return strcasecmp(key, a) == 0 || strcasecmp(key, b) == 0;
}

static bool set_content(json_t *message, const json_t *content, Error *err) {
    if (json_is_string(content))
        return json_built(json_object_set(message, "content", (json_t *)content), err);
    if (content && !json_is_array(content))
        return fail(err, "has content that is not text; make it a string");
    Vector text = {0};
    bool ok = vector_reserve(&text, 1, err);
    for (size_t i = 0; ok && i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        Bytes words = json_is_string(part) ? json_bytes(part) : json_get_bytes(part, "text");
        const char *type = json_get_text(part, "type", "text");
        ok = words.data && ends_with(type, "text")
                 ? vector_add_text(&text, words, err)
                 : fail(err, "has a part that is not text (%.40s); remove such chats", type);
    }
    ok = ok && json_built(json_object_set_new(message, "content",
                                              json_stringn(text.data, (size_t)text.size)),
                          err);
    free(text.data);
    return ok;
}

/* OpenAI writes a call's arguments as JSON text, which a template would quote a second time. */
static bool set_tool_calls(json_t *message, const json_t *given, Arena *arena, Error *err) {
    json_t *calls = parse_if_json(given, arena, err);
    if (calls && !json_is_array(calls)) calls = json_in_arena(json_pack("[O]", calls), arena, err);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i), *inner = json_object_get(call, "function");
        json_t *function = inner ? inner : call;
        json_t *arguments = json_object_get(function, "arguments");
        if (!json_get_text(function, "name", NULL))
            return fail(err, "has a tool call without a `name`; write it as {\"name\": ..., "
                             "\"arguments\": ...}");
        if (arguments && (!(arguments = parse_if_json(arguments, arena, err)) ||
                          !json_built(json_object_set(function, "arguments", arguments), err)))
            return false;
    }
    return calls && json_built(json_object_set(message, "tool_calls", calls), err);
}

/* OpenAI's files mark a turn that is not to be learnt with "weight": 0, and axolotl's with "train":
 * false. A turn is learnt wholly or not at all. */
static bool set_weight(json_t *message, const char *key, const json_t *value, Error *err) {
    double weight = json_is_number(value)    ? json_number_value(value)
                    : json_is_boolean(value) ? json_is_true(value)
                                             : -1;
    if (weight != 0 && weight != 1)
        return fail(err, "has a `%s` that is not 0 or 1; make it one of those", key);
    return weight == 1 || json_built(json_object_set_new(message, "weight", json_integer(0)), err);
}

/* Other members pass to the template, but for blank ones: some templates ask only whether a member
 * such as tool_calls exists. */
static bool add_message(Chat *chat, json_t *given, Arena *arena, Error *err) {
    const json_t *content = NULL, *calls = NULL;
    const char *key, *named = NULL;
    json_t *value, *message = json_pack("{s:n, s:n}", "role", "content");
    if (!json_built(json_array_append_new(chat->messages, message), err)) return false;
    json_object_foreach(given, key, value) {
        if (json_is_null(value)) continue;
        if (is_either(key, "role", "from"))
            named = json_string_value(value);
        else if (is_either(key, "content", "value"))
            content = json_is_blank(content) ? value : content;
        else if (json_is_blank(value))
            continue;
        else if (is_either(key, "tool_calls", "function_call"))
            calls = value;
        else if (is_either(key, "weight", "train")
                     ? !set_weight(message, key, value, err)
                     : !json_built(json_object_set(message, key, value), err))
            return false;
    }
    if (!named || !(content || calls))
        return fail(err, "needs `role` and `content`, or `from` and `value`, that are not null");
    const char *role = usual_role(named);
    if (!role)
        return fail(err, "has the role '%.40s'; make it system, user, assistant or tool", named);
    if (strcasecmp(named, "function_call") == 0 && !calls) calls = content, content = NULL;
    return json_built(json_object_set_new(message, "role", json_string(role)), err) &&
           set_content(message, content, err) &&
           (!calls || set_tool_calls(message, calls, arena, err));
}

bool chat_add_list(Chat *chat, const json_t *list, const char *field, Arena *arena, Error *err) {
    if (!(list = get_list(list, field, arena, err))) return false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i);
        Bytes user = json_bytes(json_array_get(item, 0));
        Bytes assistant = json_bytes(json_array_get(item, 1));
        bool is_pair = json_array_size(item) == 2 && user.data && assistant.data;
        if (is_pair
                ? !chat_add(chat, "user", user, err) || !chat_add(chat, "assistant", assistant, err)
                : !add_message(chat, item, arena, err))
            return fail(err, "`%s`[%zu] %s", field, i, err->message);
    }
    return true;
}
