/* The two entry points, and their limits. */
#include "data/jinja/jinja.h"

#include "base/sizes.h"
#include "data/jinja/syntax.h"

enum {
    MAX_SOURCE = 256 << 10, /* ten times the longest template known */
    PARSE_STEPS = 1 << 24,
    PARSE_MEMORY = 128 << 20,
    /* A render gets the least of each, and more for each unit of its variables' size. */
    LEAST_STEPS = 1 << 22,
    STEPS_PER_UNIT = 128,
    MOST_STEPS = 1 << 30,
    LEAST_MEMORY = 32 << 20,
    MEMORY_PER_UNIT = 64,
    MOST_MEMORY = INT32_MAX,
};

struct Template {
    Node *root;
};

const Template *jinja_parse(Bytes source, Arena *arena, Error *err) {
    Jinja j = {arena, .steps = PARSE_STEPS, .memory = PARSE_MEMORY, .line = 1, .err = err};
    if (setjmp(j.exit)) return NULL;
    if (source.size > MAX_SOURCE)
        jinja_raise(&j, "the template is longer than %s", show_bytes(MAX_SOURCE).text);
    if (!is_utf8(source)) jinja_raise(&j, "the template is not UTF-8");
    Template *template = jinja_allocate(&j, sizeof *template);
    template->root = jinja_build_tree(&j, jinja_lex(&j, source));
    jinja_assign_slots(&j, template->root);
    return template;
}

typedef struct {
    int64_t values, bytes;
} InputSize;

/* Strings are not copied. Jansson's iterators take no const, but they change nothing. */
static Value from_json(Jinja *j, json_t *json, InputSize *size) {
    size->values++;
    size->bytes += (int64_t)json_string_length(json);
    if (json_is_string(json))
        return string_value(
            (Bytes){(char *)json_string_value(json), (int64_t)json_string_length(json)});
    if (json_is_integer(json)) return int_value(json_integer_value(json));
    if (json_is_real(json)) return (Value){V_FLOAT, .real = json_real_value(json)};
    if (json_is_boolean(json)) return bool_value(json_is_true(json));
    if (!json_is_array(json) && !json_is_object(json)) return (Value){V_NONE};
    jinja_descend(j);
    size_t count = json_array_size(json) + 2 * json_object_size(json);
    Value *items = jinja_allocate(j, (int64_t)(count * sizeof *items)), *next = items;
    for (size_t i = 0; i < json_array_size(json); i++)
        *next++ = from_json(j, json_array_get(json, i), size);
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        *next++ = string_value(literal(json_object_iter_key(at)));
        *next++ = from_json(j, json_object_iter_value(at), size);
    }
    j->depth--;
    return buffer_value(json_is_array(json) ? V_LIST : V_DICT,
                        (Buffer){(char *)items, (char *)next - (char *)items});
}

static bool render(Bytes *text, Jinja *j, const Template *template, const json_t *variables) {
    if (setjmp(j->exit)) return false;
    InputSize size = {0};
    Value dict = from_json(j, (json_t *)variables, &size);
    if (dict.kind != V_DICT) value_reject(j, dict, "a dict of variables");
    const Value *now = dict_find(j, dict, string_value(literal("__now")));
    if (now && now->kind != V_INT) value_reject(j, *now, "an integer as __now");
    j->now = now ? &now->integer : NULL;
    /* The square is there because some templates look through all messages for each message. */
    int64_t units = size_add(size.bytes, size_mul(size.values, size.values) / 8);
    j->steps = size_min(size_add(LEAST_STEPS, size_mul(units, STEPS_PER_UNIT)), MOST_STEPS);
    j->memory = size_min(size_add(LEAST_MEMORY, size_mul(units, MEMORY_PER_UNIT)), MOST_MEMORY);
    *text = jinja_run(j, template->root, dict);
    return true;
}

bool jinja_render(Bytes *text, const Template *template, const json_t *variables, Arena *arena,
                  Error *err) {
    Arena scratch = {0};
    Jinja j = {&scratch, .steps = MOST_STEPS, .memory = MOST_MEMORY, .line = 1, .err = err};
    Bytes made = {0};
    char *copy =
        render(&made, &j, template, variables) ? arena_array(arena, made.size + 1, 1, err) : NULL;
    if (copy) *text = (Bytes){memcpy(copy, made.data, (size_t)made.size), made.size};
    arena_free(&scratch);
    return copy != NULL;
}
