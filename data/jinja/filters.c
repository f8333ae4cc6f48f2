/* The filters: jinja2's, with transformers' own tojson. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "data/jinja/builtins.h"

static Bytes as_text(Jinja *j, Value v) {
    return value_text(j, value_string(j, v));
}

static Value or_else(Value argument, Value fallback) {
    return argument.kind == V_ABSENT ? fallback : argument;
}

static Value generator(Jinja *j, Value list) {
    bool *was_read = jinja_allocate(j, sizeof *was_read);
    return (Value){V_GENERATOR, .items = list.items, .count = list.count, .was_read = was_read};
}

/* Text */

static Value to_string(Jinja *j, const Call *c) {
    Value string = value_string(j, c->self);
    string.markup |= c->variant;
    return string;
}

static Value escape(Jinja *j, const Call *c) {
    return value_escaped(j, c->self);
}

static Value change_case(Jinja *j, const Call *c) {
    return jinja_change_case(j, as_text(j, c->self), (Case)c->variant);
}

static Value trim(Jinja *j, const Call *c) {
    Bytes text = as_text(j, c->self);
    Bytes characters = is_given(c->arg[0]) ? value_text(j, c->arg[0]) : (Bytes){0};
    return string_value(jinja_strip(j, text, characters.data ? &characters : NULL, STRIP_BOTH));
}

static Value replace(Jinja *j, const Call *c) {
    Bytes text = as_text(j, c->self), old = as_text(j, c->arg[0]), new = as_text(j, c->arg[1]);
    return jinja_replace(j, text, old, new, is_given(c->arg[2]) ? value_integer(j, c->arg[2]) : -1);
}

/* A string, or a number of spaces. */
static Bytes indentation(Jinja *j, Value width) {
    if (width.kind == V_STRING) return value_text(j, width);
    return bytes_of(value_operate(j, OP_MULTIPLY, string_value(literal(" ")), width));
}

static Value indent(Jinja *j, const Call *c) {
    Bytes margin = indentation(j, or_else(c->arg[0], int_value(4)));
    Value text = value_operate(j, OP_ADD, c->self, string_value(literal("\n")));
    Value lines = jinja_split_lines(j, value_text(j, text));
    Buffer out = {0};
    for (int64_t i = 0; i < lines.count; i++) {
        if (i) buffer_add_text(j, &out, "\n");
        if (i ? lines.items[i].count || value_is_true(c->arg[2]) : value_is_true(c->arg[1]))
            buffer_add(j, &out, margin);
        buffer_add(j, &out, bytes_of(lines.items[i]));
    }
    return buffer_value(V_STRING, out);
}

static Value to_json(Jinja *j, const Call *c) {
    JsonStyle style = {value_is_true(c->arg[0]), value_is_true(c->arg[3]), .comma = literal(", "),
                       .colon = literal(": ")};
    if (is_given(c->arg[1])) style.indent = indentation(j, c->arg[1]), style.comma = literal(",");
    if (is_given(c->arg[2])) {
        Value pair = value_list(j, c->arg[2]);
        if (pair.count != 2) value_reject(j, pair, "two separators");
        style.comma = value_text(j, pair.items[0]), style.colon = value_text(j, pair.items[1]);
    }
    Buffer out = {0};
    value_print_json(j, &out, c->self, &style, 0);
    return buffer_value(V_STRING, out);
}

/* Numbers */

/* None if Python would find no number either. Its rarer spellings are refused. */
static Value read_number(Jinja *j, Bytes text, ValueKind kind) {
    text = jinja_strip(j, text, NULL, STRIP_BOTH);
    Buffer copy = {0};
    buffer_add(j, &copy, bytes_of(jinja_change_case(j, text, CASE_LOWER)));
    buffer_add_character(j, &copy, 0);
    bool rare = is_among(literal(copy.data + strspn(copy.data, "+-")), "inf infinity nan");
    for (int64_t i = 0; i < text.size; i++) rare |= text.data[i] == '_' || (text.data[i] & 0x80);
    if (rare) jinja_refuse(j, "reading '%.*s' as a number", QUOTE(text));
    if (!text.size || (int64_t)strspn(copy.data, "0123456789+-.e") < text.size)
        return (Value){V_NONE};
    char *end;
    errno = 0;
    int64_t integer = strtoll(copy.data, &end, 10);
    if (kind == V_INT && !*end && !errno) return int_value(integer);
    double real = strtod(copy.data, &end);
    return *end ? (Value){V_NONE} : (Value){V_FLOAT, .real = real};
}

static Value to_number(Jinja *j, const Call *c) {
    Value v = c->self;
    if (v.kind == V_UNDEFINED) value_reject(j, v, "a number");
    if (v.kind == V_STRING) v = read_number(j, bytes_of(v), (ValueKind)c->variant);
    if (!is_numeric(v)) return or_else(c->arg[0], (Value){(ValueKind)c->variant}); /* or zero */
    if (c->variant == V_INT && is_whole(v)) return int_value(v.integer);
    double real = value_real(j, v);
    if (fabs(real) >= (c->variant == V_INT ? 0x1p63 : INFINITY))
        jinja_refuse(j, "numbers so large");
    return c->variant == V_INT ? int_value((int64_t)real) : (Value){V_FLOAT, .real = real};
}

static Value absolute(Jinja *j, const Call *c) {
    if (!is_whole(c->self)) return (Value){V_FLOAT, .real = fabs(value_real(j, c->self))};
    return c->self.integer < 0 ? value_negate(j, c->self) : int_value(c->self.integer);
}

/* Collections */

static Value by_default(Jinja *j, const Call *c) {
    bool use = c->self.kind == V_UNDEFINED || (value_is_true(c->arg[1]) && !value_is_true(c->self));
    return use ? or_else(c->arg[0], string_value(literal(""))) : c->self;
}

static Value length(Jinja *j, const Call *c) {
    return int_value(value_length(j, c->self));
}

static Value to_list(Jinja *j, const Call *c) {
    return value_list(j, c->self);
}

static Value items(Jinja *j, const Call *c) {
    return generator(j, c->self.kind == V_UNDEFINED ? (Value){V_LIST} : dict_items(j, c->self));
}

/* The variant is the index. */
static Value first_or_last(Jinja *j, const Call *c) {
    if (c->variant && c->self.kind == V_GENERATOR) value_reject(j, c->self, "a sequence");
    Value from = c->self.kind == V_STRING ? c->self : value_list(j, c->self);
    return value_item(j, from, int_value(c->variant));
}

static Value reverse(Jinja *j, const Call *c) {
    Value from = c->self.kind == V_STRING ? c->self : value_list(j, c->self);
    Value reversed = value_slice(j, from, (Value){0}, (Value){0}, int_value(-1));
    bool lazy = c->self.kind != V_STRING && c->self.kind != V_GENERATOR;
    return lazy ? generator(j, reversed) : reversed;
}

/* Follows a path such as "function.name" or "parts.0". */
static Value follow(Jinja *j, Value v, Value path, Value fallback) {
    if (!is_given(path)) return v;
    for (Bytes rest = path.kind == V_STRING ? bytes_of(path) : literal("");;) {
        /* jinja2 would read it only when the generator is read, and it can change until then. */
        if (v.kind == V_NAMESPACE) jinja_refuse(j, "filters on the attributes of namespaces");
        int64_t dot = jinja_find(j, rest, literal(".")), digits = 0;
        Value key = string_value(slice(rest, 0, dot < 0 ? rest.size : dot));
        while (digits < key.count && key.data[digits] >= '0' && key.data[digits] <= '9') digits++;
        if (digits && digits == key.count) key = read_number(j, bytes_of(key), V_INT);
        v = value_item(j, v, path.kind == V_STRING ? key : path);
        if (v.kind == V_UNDEFINED && is_given(fallback)) v = fallback;
        if (dot < 0) return v;
        rest = slice(rest, dot + 1, rest.size);
    }
}

/* What lies at `path` in each item of the list. */
static Value keys_of(Jinja *j, Value list, Value path, bool case_sensitive) {
    Buffer keys = {0};
    for (int64_t i = 0; i < list.count; i++) {
        Value key = follow(j, list.items[i], path, (Value){0});
        if (key.kind == V_STRING && !case_sensitive)
            key = jinja_change_case(j, bytes_of(key), CASE_LOWER);
        buffer_push(j, &keys, key);
    }
    return buffer_value(V_LIST, keys);
}

static Value join(Jinja *j, const Call *c) {
    Value list = keys_of(j, value_list(j, c->self), c->arg[1], true);
    Bytes separator = bytes_of(value_string(j, c->arg[0]));
    Buffer out = {0};
    for (int64_t i = 0; i < list.count; i++) {
        if (i) buffer_add(j, &out, separator);
        value_print(j, &out, list.items[i]);
    }
    return buffer_value(V_STRING, out);
}

static Value sum(Jinja *j, const Call *c) {
    Value list = keys_of(j, value_list(j, c->self), c->arg[0], true);
    Value total = or_else(c->arg[1], int_value(0));
    if (total.kind == V_STRING) value_reject(j, total, "a number");
    for (int64_t i = 0; i < list.count; i++) total = value_operate(j, OP_ADD, total, list.items[i]);
    if (total.kind == V_FLOAT) jinja_refuse(j, "'sum' of floats"); /* Python's versions differ */
    return total;
}

static Value sort(Jinja *j, const Call *c) {
    if (c->arg[2].kind == V_STRING && jinja_find(j, bytes_of(c->arg[2]), literal(",")) >= 0)
        jinja_refuse(j, "'sort' by several attributes");
    Value list = value_list(j, c->self);
    Value keys = keys_of(j, list, c->arg[2], value_is_true(c->arg[1]));
    Buffer wrapped = {0}; /* as in jinja2, so that equal keys need no order */
    for (int64_t i = 0; i < keys.count; i++)
        buffer_push(j, &wrapped, (Value){V_LIST, .items = &keys.items[i], .count = 1});
    return value_sorted(j, list, buffer_value(V_LIST, wrapped), value_is_true(c->arg[0]));
}

static Value sort_dict(Jinja *j, const Call *c) {
    Bytes by = c->arg[1].kind == V_ABSENT ? literal("key") : value_text(j, c->arg[1]);
    if (!is_among(by, "key value")) jinja_raise(j, "'dictsort' sorts by 'key' or 'value'");
    Value list = dict_items(j, c->self);
    Value keys = keys_of(j, list, int_value(spells(by, "value")), value_is_true(c->arg[0]));
    return value_sorted(j, list, keys, value_is_true(c->arg[2]));
}

static Value extreme(Jinja *j, const Call *c) {
    Value list = value_list(j, c->self),
          keys = keys_of(j, list, c->arg[1], value_is_true(c->arg[0]));
    int64_t best = 0;
    for (int64_t i = 1; i < list.count; i++)
        if (value_operate(j, (Operator)c->variant, keys.items[i], keys.items[best]).integer)
            best = i;
    return value_item(j, list, int_value(best));
}

static Value unique(Jinja *j, const Call *c) {
    Value list = value_list(j, c->self),
          keys = keys_of(j, list, c->arg[1], value_is_true(c->arg[0]));
    Buffer seen = {0}, kept = {0};
    for (int64_t i = 0; i < list.count; i++) {
        int64_t before = seen.size;
        dict_put(j, &seen, keys.items[i], (Value){V_NONE});
        if (seen.size > before) buffer_push(j, &kept, list.items[i]);
    }
    return generator(j, buffer_value(V_LIST, kept));
}

/* Applies the filter or test that the argument at `position` names, with the arguments after it. */
static Value apply(Jinja *j, const Builtin *table, const Call *c, int position, Value item) {
    if (c->list.count <= position) jinja_raise(j, "'map' needs a filter or an attribute");
    const Builtin *builtin = builtin_need(j, table, value_text(j, c->list.items[position]));
    Value rest = {V_LIST, .items = c->list.items + position + 1,
                  .count = c->list.count - position - 1};
    jinja_descend(j);
    jinja_spend(j, 8);
    Value result = builtin_call(j, builtin, item, rest, c->keywords);
    j->depth--;
    return result;
}

static Value map(Jinja *j, const Call *c) {
    Value list = value_is_true(c->self) ? value_list(j, c->self) : (Value){V_LIST};
    const Value *path = dict_find(j, c->keywords, string_value(literal("attribute")));
    const Value *fallback = dict_find(j, c->keywords, string_value(literal("default")));
    bool by_path = path && c->list.count == 0 && c->keywords.count == 1 + (fallback != NULL);
    Buffer mapped = {0};
    for (int64_t i = 0; i < list.count; i++)
        buffer_push(j, &mapped,
                    by_path ? follow(j, list.items[i], *path, fallback ? *fallback : (Value){0})
                            : apply(j, JINJA_FILTERS, c, 0, list.items[i]));
    return generator(j, buffer_value(V_LIST, mapped));
}

enum { BY_ATTRIBUTE = 1, REJECT = 2 };

static Value choose(Jinja *j, const Call *c) {
    Value list = value_is_true(c->self) ? value_list(j, c->self) : (Value){V_LIST};
    int paths = c->variant & BY_ATTRIBUTE;
    Buffer kept = {0};
    for (int64_t i = 0; i < list.count; i++) {
        if (c->list.count < paths) jinja_raise(j, "the attribute's name is missing");
        jinja_spend(j, 1);
        Value v = paths ? follow(j, list.items[i], c->list.items[0], (Value){0}) : list.items[i];
        if (c->list.count > paths) v = apply(j, JINJA_TESTS, c, paths, v);
        if (value_is_true(v) == !(c->variant & REJECT)) buffer_push(j, &kept, list.items[i]);
    }
    return generator(j, buffer_value(V_LIST, kept));
}

const Builtin JINJA_FILTERS[] = {
    {"string", to_string, false},
    {"safe", to_string, true},
    {"escape", escape},
    {"e", escape},
    {"lower", change_case, CASE_LOWER},
    {"upper", change_case, CASE_UPPER},
    {"capitalize", change_case, CASE_CAPITALIZE},
    {"title", change_case, CASE_TITLE_FILTER},
    {"trim", trim, 0, {"chars"}},
    {"replace", replace, 0, {"old", "new", "count"}, 2},
    {"indent", indent, 0, {"width", "first", "blank"}},
    {"tojson", to_json, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"int", to_number, V_INT, {"default"}},
    {"float", to_number, V_FLOAT, {"default"}},
    {"abs", absolute},
    {"default", by_default, 0, {"default_value", "boolean"}},
    {"d", by_default, 0, {"default_value", "boolean"}},
    {"length", length},
    {"count", length},
    {"list", to_list},
    {"items", items},
    {"first", first_or_last, 0},
    {"last", first_or_last, -1},
    {"reverse", reverse},
    {"join", join, 0, {"d", "attribute"}},
    {"sum", sum, 0, {"attribute", "start"}},
    {"sort", sort, 0, {"reverse", "case_sensitive", "attribute"}},
    {"dictsort", sort_dict, 0, {"case_sensitive", "by", "reverse"}},
    {"min", extreme, OP_LT, {"case_sensitive", "attribute"}},
    {"max", extreme, OP_GT, {"case_sensitive", "attribute"}},
    {"unique", unique, 0, {"case_sensitive", "attribute"}},
    {"map", map, 0, {"*"}},
    {"select", choose, 0, {"*"}},
    {"reject", choose, REJECT, {"*"}},
    {"selectattr", choose, BY_ATTRIBUTE, {"*"}},
    {"rejectattr", choose, BY_ATTRIBUTE | REJECT, {"*"}},
    {0},
};
