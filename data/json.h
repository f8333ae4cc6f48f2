/* data/json.h: JSON files, through Jansson. */
#pragma once

#include <jansson.h>

#include "base/file.h"

/* Gives a new value to the pool. Jansson passes a NULL up through its constructors when memory runs
 * out, so this is also the one place to check a value that was built in several calls. */
json_t *json_in_arena(json_t *value, Arena *arena, Error *err);

/* Jansson takes up to a hundred times the memory of its text, so this is asked first. The message
 * of a failure is a phrase, for the caller to put in a sentence. */
bool json_check_size(Bytes text, int64_t deepest, Error *err);

/* `text` must hold an object. `origin` names it in messages. */
json_t *json_parse_object(Bytes text, const char *origin, Arena *arena, Error *err);

/* From a file of a model's or a run's folder, under the rules of data/own_files.h. */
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

/* Both take over `value`. If they fail, or either argument is NULL, the container becomes NULL. */
void json_set_or_drop(json_t **object, const char *key, json_t *value);
void json_append_or_drop(json_t **array, json_t *value);
