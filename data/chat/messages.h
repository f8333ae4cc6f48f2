/* data/chat/messages.h: a chat, brought from the forms that data sets use into the one that
 * templates expect: a list of {role, content}, where the content is a string. */
#pragma once

#include "data/json.h"

typedef struct {
    json_t *messages;
    const json_t *tools;  /* a list, or NULL */
    int64_t first_scored; /* the messages before this one are only a prompt */
    int64_t record_bytes; /* of the JSON that it came from */
} Chat;

bool chat_start(Chat *chat, Arena *arena, Error *err);
bool chat_add(Chat *chat, const char *role, Bytes content, Error *err);

/* Adds messages in OpenAI's or ShareGPT's form, or pairs of [user, assistant]. Here and below, a
 * sheet's cell may hold the list as JSON text, and `field` names it in errors. */
bool chat_add_list(Chat *chat, const json_t *list, const char *field, Arena *arena, Error *err);
bool chat_set_tools(Chat *chat, const json_t *list, const char *field, Arena *arena, Error *err);

static inline bool message_has_role(const json_t *message, const char *role) {
    return text_is(json_get_text(message, "role", ""), role);
}

/* Parses JSON whose integers stay integers, as a template prints them. One of over 64 bits, which
 * Jansson would refuse even in an ignored field, becomes a real. Returns a new reference. */
json_t *json_load_record(Bytes text, json_error_t *problem);

/* A string, which may hold NUL; no data for any other value. */
static inline Bytes json_bytes(const json_t *value) {
    return (Bytes){(char *)json_string_value(value), (int64_t)json_string_length(value)};
}

/* Null, or an empty string, list or object: what tables hold where a record has no such field. */
bool json_is_blank(const json_t *value);
