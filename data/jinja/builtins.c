/* Calls a builtin, and holds the tests (`x is defined`) and the global functions. */
#include "data/jinja/builtins.h"

#include <stdatomic.h>
#include <time.h>

const Builtin *builtin_find(const Builtin *table, Bytes name) {
    for (; table->name; table++)
        if (spells(name, table->name)) return table;
    return NULL;
}

const Builtin *builtin_need(Jinja *j, const Builtin *table, Bytes name) {
    const Builtin *builtin = builtin_find(table, name);
    if (!builtin)
        jinja_refuse(j, "the %s '%.*s'", table == JINJA_TESTS ? "test" : "filter", QUOTE(name));
    return builtin;
}

Value builtin_call(Jinja *j, const Builtin *builtin, Value self, Value list, Value keywords) {
    if (!builtin->run) jinja_refuse(j, "the function '%s'", builtin->name);
    Call call = {self, list, keywords, .variant = builtin->variant};
    const char *const *names = builtin->parameters;
    if (names[0] && *names[0] == '*') return builtin->run(j, &call);
    int64_t used = 0;
    for (int i = 0; i < MAX_PARAMETERS && names[i]; i++) {
        const Value *given = i < list.count
                                 ? &list.items[i]
                                 : dict_find(j, keywords, string_value(literal(names[i])));
        if (given)
            call.arg[i] = *given, used++;
        else if (i < builtin->required)
            jinja_raise(j, "'%s' needs more arguments", builtin->name);
    }
    if (used < list.count + keywords.count)
        jinja_refuse(j, "'%s' with these arguments", builtin->name);
    return builtin->run(j, &call);
}

/* The variant is a set of kinds. */
static Value test_kind(Jinja *j, const Call *c) {
    return bool_value(c->variant >> c->self.kind & 1);
}

static Value test_boolean(Jinja *j, const Call *c) {
    return bool_value(c->self.kind == V_BOOL && c->self.integer == c->variant);
}

static Value test_operator(Jinja *j, const Call *c) {
    return value_operate(j, (Operator)c->variant, c->self, c->arg[0]);
}

static Value test_remainder(Jinja *j, const Call *c) {
    Value divisor = c->arg[0].kind == V_ABSENT ? int_value(2) : c->arg[0];
    return bool_value(value_operate(j, OP_MODULO, c->self, divisor).integer == c->variant);
}

static Value test_same(Jinja *j, const Call *c) {
    Value a = c->self, b = c->arg[0];
    if (a.kind != b.kind) return bool_value(false);
    if (a.kind != V_NONE && a.kind != V_BOOL) jinja_refuse(j, "'sameas' on %s", value_type(a));
    return bool_value(value_equals(j, a, b));
}

#define K(kind) (1 << V_##kind)
enum { SEQUENCES = K(UNDEFINED) | K(STRING) | K(LIST) | K(TUPLE) | K(RANGE) | K(DICT) };

const Builtin JINJA_TESTS[] = {
    {"defined", test_kind, ~K(UNDEFINED)},
    {"undefined", test_kind, K(UNDEFINED)},
    {"none", test_kind, K(NONE)},
    {"boolean", test_kind, K(BOOL)},
    {"integer", test_kind, K(INT)},
    {"float", test_kind, K(FLOAT)},
    {"number", test_kind, K(BOOL) | K(INT) | K(FLOAT)},
    {"string", test_kind, K(STRING)},
    {"mapping", test_kind, K(DICT)},
    {"sequence", test_kind, SEQUENCES},
    {"iterable", test_kind, SEQUENCES | K(VIEW) | K(GENERATOR) | K(LOOP)},
    {"callable", test_kind, K(UNDEFINED) | K(LOOP) | K(MACRO) | K(FUNCTION) | K(METHOD)},
    {"true", test_boolean, true},
    {"false", test_boolean, false},
    {"odd", test_remainder, 1},
    {"even", test_remainder, 0},
    {"divisibleby", test_remainder, 0, {"num"}, 1},
    {"sameas", test_same, 0, {"other"}, 1},
    {"in", test_operator, OP_IN, {"seq"}, 1},
    {"equalto", test_operator, OP_EQ, {""}, 1},
    {"eq", test_operator, OP_EQ, {""}, 1},
    {"==", test_operator, OP_EQ, {""}, 1},
    {"ne", test_operator, OP_NE, {""}, 1},
    {"!=", test_operator, OP_NE, {""}, 1},
    {"lessthan", test_operator, OP_LT, {""}, 1},
    {"lt", test_operator, OP_LT, {""}, 1},
    {"<", test_operator, OP_LT, {""}, 1},
    {"le", test_operator, OP_LE, {""}, 1},
    {"<=", test_operator, OP_LE, {""}, 1},
    {"greaterthan", test_operator, OP_GT, {""}, 1},
    {"gt", test_operator, OP_GT, {""}, 1},
    {">", test_operator, OP_GT, {""}, 1},
    {"ge", test_operator, OP_GE, {""}, 1},
    {">=", test_operator, OP_GE, {""}, 1},
    {0},
};

static Value make_range(Jinja *j, const Call *c) {
    enum { LONGEST = 100000 }; /* the sandbox's own limit */
    int64_t n = c->list.count, start = n > 1 ? value_integer(j, c->arg[0]) : 0;
    int64_t stop = value_integer(j, c->arg[n > 1]), step = n > 2 ? value_integer(j, c->arg[2]) : 1;
    if (step == 0) jinja_raise(j, "a range's step cannot be zero");
    Value span = value_operate(j, OP_SUBTRACT, int_value(start), int_value(stop));
    int64_t minus_count = value_operate(j, OP_FLOOR_DIVIDE, span, int_value(step)).integer;
    if (minus_count < -LONGEST) jinja_raise(j, "a range may have at most %d items", LONGEST);
    return (Value){V_RANGE, .integer = start, .count = minus_count < 0 ? -minus_count : 0,
                   .step = step};
}

/* dict() and namespace(): from a dict or from pairs, and then from keywords. */
static Value make_mapping(Jinja *j, const Call *c) {
    Buffer *pairs = jinja_allocate(j, sizeof *pairs);
    if (c->list.count > 1) jinja_raise(j, "a dict is made from at most one argument");
    Value from = c->list.count ? c->list.items[0] : (Value){V_LIST};
    if (from.kind == V_UNDEFINED) value_reject(j, from, "a dict");
    from = from.kind == V_DICT ? dict_items(j, from) : value_list(j, from);
    for (int64_t i = 0; i < from.count; i++) {
        Value pair = value_list(j, from.items[i]);
        if (pair.count != 2) value_reject(j, pair, "a pair");
        dict_put(j, pairs, pair.items[0], pair.items[1]);
    }
    for (int64_t i = 0; i < c->keywords.count; i++)
        dict_put(j, pairs, c->keywords.items[2 * i], c->keywords.items[2 * i + 1]);
    if (c->variant == V_DICT) return buffer_value(V_DICT, *pairs);
    return (Value){V_NAMESPACE, .members = pairs};
}

static Value raise_exception(Jinja *j, const Call *c) {
    Value text = value_string(j, c->arg[0]);
    jinja_raise(j, "the template says \"%.*s\"", (int)(text.count < 1500 ? text.count : 1500),
                text.data);
}

static Value strftime_now(Jinja *j, const Call *c) {
    static _Atomic int64_t first_asked;
    atomic_compare_exchange_strong(&first_asked, &(int64_t){0}, time(NULL));
    time_t now = j->now ? *j->now : first_asked;
    struct tm date;
    if (!gmtime_r(&now, &date)) jinja_raise(j, "__now is not a date");
    Bytes format = value_text(j, c->arg[0]);
    Buffer text = {0};
    for (int64_t i = 0; i < format.size; i++) {
        char field[4] = {format.data[i]}, shown[64] = {format.data[i]};
        if (field[0] == '%') {
            int n = 1;
            if (i + 1 < format.size && format.data[i + 1] == '-') field[n++] = format.data[++i];
            if (i + 1 < format.size) field[n] = format.data[++i];
            if (!field[n] || !strchr("aAbBdeFHIjmMpSTyY%", field[n]))
                jinja_refuse(j, "'%s' in strftime_now", field);
            jinja_spend(j, 20);
            strftime(shown, sizeof shown, field, &date);
        }
        if (!shown[0]) jinja_refuse(j, "a NUL in strftime_now");
        buffer_add_text(j, &text, shown);
    }
    return buffer_value(V_STRING, text);
}

const Builtin JINJA_GLOBALS[] = {
    {"namespace", make_mapping, V_NAMESPACE, {"*"}},
    {"dict", make_mapping, V_DICT, {"*"}},
    {"range", make_range, 0, {"", "", ""}, 1},
    {"raise_exception", raise_exception, 0, {"message"}, 1},
    {"strftime_now", strftime_now, 0, {"format"}, 1},
    {"cycler"}, /* these three are defined, but a call is refused */
    {"joiner"},
    {"lipsum"},
    {0},
};
