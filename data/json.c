#include "data/json.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "data/own_files.h"

enum { MAX_JSON_FILE_BYTES = 64 << 20, MAX_VALUES = 1 << 22, MAX_DEPTH = 64 };

static void release_json(void *value) {
    json_decref(value);
}

json_t *json_in_arena(json_t *value, Arena *arena, Error *err) {
    if (!value) error_set(err, ERROR_FAILURE, "out of memory while building JSON");
    return value && arena_adopt(arena, release_json, value, err) ? value : NULL;
}

bool json_check_size(const JsonScan *scan, int64_t max_depth, Error *err) {
    if (scan->max_depth > max_depth)
        return fail(err, "is nested over %s deep", show_count(max_depth).text);
    return scan->values <= MAX_VALUES ||
           fail(err, "has over %s values", show_count(MAX_VALUES).text);
}

bool json_rewrite(Vector *out, Bytes text, JsonRewrite rewrite, Error *err) {
    enum { MAX_DIGITS = 18 }; /* a longer integer may not fit in 64 bits */
    JsonScan scan = {0};
    int64_t done = 0, start = 0; /* a word or a number runs from `start` to `at` */
    for (int64_t at = 0; at < text.size; at++) {
        char c = text.data[at];
        if (json_scan(&scan, c) && (isalnum((uint8_t)c) || c == '.' || c == '+' || c == '-'))
            continue;
        Bytes word = slice(text, start, at);
        int64_t sign = word.size > 0 && *word.data == '-', digits = 0;
        while (sign + digits < word.size && isdigit((uint8_t)word.data[sign + digits])) digits++;
        bool is_huge = digits > MAX_DIGITS && sign + digits == word.size;
        bool is_nan =
            (word.size == 3 && bytes_start_with(word, "NaN")) ||
            (word.size == sign + 8 && bytes_start_with(slice(word, sign, word.size), "Infinity"));
        if (rewrite == NAN_TO_NULL ? is_nan : is_huge) {
            if (!vector_add_text(out, slice(text, done, is_nan ? start : at), err) ||
                !vector_add_text(out, literal(is_nan ? "null" : "e0"), err))
                return false;
            done = at;
        }
        start = at + 1;
    }
    return vector_add_text(out, slice(text, done, text.size), err);
}

static bool check_text(Bytes text, const char *origin, Error *err) {
    if (is_utf16(text))
        return fail(err, "%s is UTF-16, but JSON is UTF-8; save it as that", origin);
    text = without_mark(text);
    if (text.size == 0) return fail(err, "%s is empty, which is not JSON; restore it", origin);
    if (bytes_start_with(text, "version https://git-lfs"))
        return fail(err, "%s is a Git LFS pointer; run `git lfs pull`", origin);
    JsonScan scan = {0};
    for (int64_t at = 0; at < text.size; at++) json_scan(&scan, text.data[at]);
    return json_check_size(&scan, MAX_DEPTH, err) ||
           fail(err, "%s %s; is it the right file?", origin, err->message);
}

json_t *json_parse_object(Bytes text, const char *origin, Arena *arena, Error *err) {
    if (!check_text(text, origin, err)) return NULL;
    text = without_mark(text);
    json_error_t problem;
    json_t *value = json_loadb(text.data, (size_t)text.size, JSON_ALLOW_NUL, &problem);
    if (json_is_object(value)) return json_in_arena(value, arena, err);
    if (value)
        error_set(err, ERROR_FAILURE, "%s must hold a JSON object, not a list", origin);
    else
        error_set(err, ERROR_FAILURE, "%s is not valid UTF-8 JSON (line %d: %s); restore the file",
                  origin, problem.line, problem.text);
    json_decref(value);
    return NULL;
}

json_t *json_read_object(const char *path, Arena *arena, Error *err) {
    Bytes text;
    if (!own_file_read(&text, path, MAX_JSON_FILE_BYTES, arena, err)) return NULL;
    return json_parse_object(text, path, arena, err);
}

const char *json_to_text(const json_t *value, size_t flags, Arena *arena, Error *err) {
    size_t size = json_dumpb(value, NULL, 0, flags);
    char *text = arena_array(arena, (int64_t)size + 1, 1, err);
    if (!text) return NULL;
    if (!json_built(size == 0 || json_dumpb(value, text, size, flags) != size, err)) return NULL;
    /* Jansson escapes the control codes below the space, but not DEL and C1. */
    int64_t codes = 0;
    for (const char *c = text; *c; c++) codes += *c == 0x7f || starts_with_c1_code(c);
    if (codes == 0) return text;
    char *escaped = arena_array(arena, (int64_t)strlen(text) + 5 * codes + 1, 1, err);
    for (char *to = escaped; to && *text; text++) {
        bool is_c1 = starts_with_c1_code(text);
        text += is_c1;
        if (is_c1 || *text == 0x7f)
            to += snprintf(to, sizeof "\\u0000", "\\u%04X", (uint8_t)*text);
        else
            *to++ = *text;
    }
    return escaped;
}

bool json_write_file(const char *folder, const char *name, const json_t *value, Error *err) {
    Arena arena = {0};
    Path path;
    const char *text = json_to_text(value, JSON_INDENT(2) | JSON_REAL_PRECISION(15), &arena, err);
    const char *line = text ? arena_format(&arena, err, "%s\n", text) : NULL;
    bool ok = line && path_join(&path, folder, name, err) &&
              file_write(path.text, line, (int64_t)strlen(line), err);
    arena_free(&arena);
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
