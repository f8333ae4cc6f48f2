#include "data/json.h"

#include <math.h>
#include <string.h>

enum { LARGEST_JSON_FILE = 64 << 20 };

static void release_json(void *value) {
    json_decref(value);
}

json_t *json_in_pool(json_t *value, Pool *pool, Error *err) {
    if (!value) error_set(err, ERROR_FAILURE, "out of memory while building JSON");
    return value && pool_adopt(pool, release_json, value, err) ? value : NULL;
}

json_t *json_parse_object(Bytes text, const char *origin, Pool *pool, Error *err) {
    text = without_mark(text);
    json_error_t problem;
    json_t *value = json_loadb(text.data, (size_t)text.size, JSON_ALLOW_NUL, &problem);
    if (!value) {
        error_set(err, ERROR_FAILURE, "%s is not valid UTF-8 JSON (line %d: %s); restore the file",
                  origin, problem.line, problem.text);
        return NULL;
    }
    if (!json_in_pool(value, pool, err)) return NULL;
    if (json_is_object(value)) return value;
    error_set(err, ERROR_FAILURE, "%s must hold a JSON object, not a list", origin);
    return NULL;
}

json_t *json_read_object(const char *path, Pool *pool, Error *err) {
    Bytes text;
    if (!file_read(&text, path, LARGEST_JSON_FILE, pool, err)) return NULL;
    return json_parse_object(text, path, pool, err);
}

const char *json_to_text(const json_t *value, size_t flags, Pool *pool, Error *err) {
    size_t size = json_dumpb(value, NULL, 0, flags);
    char *text = pool_array(pool, (int64_t)size + 1, 1, err);
    if (!text || (size > 0 && json_dumpb(value, text, size, flags) == size)) return text;
    error_set(err, ERROR_FAILURE, "out of memory while writing JSON");
    return NULL;
}

bool json_write_file(const char *folder, const char *name, const json_t *value, Error *err) {
    Pool pool = {0};
    Path path;
    const char *text = json_to_text(value, JSON_INDENT(2) | JSON_REAL_PRECISION(15), &pool, err);
    const char *line = text ? pool_format(&pool, err, "%s\n", text) : NULL;
    bool ok = line && path_join(&path, folder, name, err) &&
              file_write(path.text, line, (int64_t)strlen(line), err);
    pool_free(&pool);
    return ok;
}

json_t *json_float(double x) {
    return isfinite(x) ? json_real(x) : json_null();
}

const json_t *json_get(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

const char *json_get_text(const json_t *object, const char *key, const char *fallback) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : fallback;
}

int64_t json_get_integer(const json_t *object, const char *key, int64_t fallback) {
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : fallback;
}

void json_set_or_drop(json_t **object, const char *key, json_t *value) {
    if (json_object_set_new(*object, key, value) == 0) return;
    json_decref(*object);
    *object = NULL;
}

void json_append_or_drop(json_t **array, json_t *value) {
    if (json_array_append_new(*array, value) == 0) return;
    json_decref(*array);
    *array = NULL;
}
