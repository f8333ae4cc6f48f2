/* data/json.h: JSON files, through Jansson. */
#pragma once

#include <jansson.h>

#include "base/file.h"
#include "base/vector.h"

/* Gives a new value to the arena. Jansson's constructors pass NULL on when memory runs out, so
 * this one check also covers a value that was built in several calls. */
json_t *json_in_arena(json_t *value, Arena *arena, Error *err);

/* Checks the status of a Jansson call that changes a container. */
static inline bool json_built(int status, Error *err) {
    return status == 0 || fail(err, "out of memory while building JSON");
}

/* Follows JSON text byte by byte, for three things that Jansson cannot do: bound its own memory,
 * which is up to a hundred times the text; find a record's end, so that another thread can parse
 * the record; and read Python's extensions. Start it as zeros. */
typedef struct {
    int64_t values, depth, max_depth;
    bool in_string, escaped;
} JsonScan;

/* Takes the next byte, and returns whether that byte lies outside all strings. */
static inline bool json_scan(JsonScan *s, char c) {
    if (s->in_string) {
        s->in_string = s->escaped || c != '"';
        s->escaped = !s->escaped && c == '\\';
        return false;
    }
    bool opens = c == '[' || c == '{';
    s->values += opens || c == ','; /* every value but the outermost follows one of these */
    s->depth += opens - (c == ']' || c == '}');
    if (s->depth > s->max_depth) s->max_depth = s->depth;
    s->in_string = c == '"';
    return !s->in_string;
}

/* Refuses too many values or too much nesting. The message needs a subject: "has over ...". */
bool json_check_size(const JsonScan *scan, int64_t max_depth, Error *err);

/* Appends `text` to `out`, with one of Python's extensions rewritten so that Jansson accepts it. */
typedef enum { NAN_TO_NULL /* and Infinity */, HUGE_INTEGERS_TO_REALS } JsonRewrite;
bool json_rewrite(Vector *out, Bytes text, JsonRewrite rewrite, Error *err);

/* `text` must hold an object. `origin` names it in messages. */
json_t *json_parse_object(Bytes text, const char *origin, Arena *arena, Error *err);

/* Reads a file in a model's or a run's folder, under the rules of data/own_files.h. */
json_t *json_read_object(const char *path, Arena *arena, Error *err);

/* Floats get 9 significant digits, which is enough to tell any two fp32 numbers apart. */
enum { JSON_SHORT_FLOATS = JSON_REAL_PRECISION(9) };

/* Every control code in a string is escaped, so the text may go to a terminal. */
const char *json_to_text(const json_t *value, size_t flags, Arena *arena, Error *err);
bool json_write_file(const char *folder, const char *name, const json_t *value, Error *err);

/* JSON has no infinity or NaN: those become null. */
json_t *json_float(double x);

/* A member, where null counts as absent. */
const json_t *json_get(const json_t *object, const char *key);

/* The member's value, or `fallback` if it is missing or of another type. */
const char *json_get_text(const json_t *object, const char *key, const char *fallback);
int64_t json_get_integer(const json_t *object, const char *key, int64_t fallback);

/* A string member, which may contain NUL. `data` is NULL if there is no such string. */
static inline Bytes json_get_bytes(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return (Bytes){(char *)json_string_value(value), (int64_t)json_string_length(value)};
}

static inline bool json_get_flag(const json_t *object, const char *key, bool fallback) {
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

/* Both steal the reference to `value`. If they fail, or if either argument is NULL, they free
 * the container and set it to NULL. */
void json_set_or_drop(json_t **object, const char *key, json_t *value);
void json_append_or_drop(json_t **array, json_t *value);
