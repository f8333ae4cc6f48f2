/* Python's methods of strings, dicts and lists. */
#include <utf8proc.h>

#include "data/jinja/builtins.h"

enum { FORWARD, BACKWARD };

int64_t jinja_find(Jinja *j, Bytes text, Bytes part) {
    const char *found = memmem(text.data, (size_t)text.size, part.data, (size_t)part.size);
    /* At worst, memmem compares a short part at every position. */
    jinja_scan(j, ((found ? found - text.data : text.size) + part.size) * (part.size > 32 ? 8 : 1));
    return found ? found - text.data : -1;
}

static int64_t find_last(Jinja *j, Bytes text, Bytes part) {
    int64_t at = text.size - part.size;
    for (; at >= 0 && !same_text(slice(text, at, at + part.size), part); at--)
        jinja_scan(j, part.size);
    return at < 0 ? -1 : at;
}

/* Refuses the letters that Python maps to several (ß to SS), or by their context (Σ). */
static int32_t letter_in_case(Jinja *j, int32_t c, bool upper, bool title) {
    if (c < 0x80) return upper ? utf8proc_toupper(c) : utf8proc_tolower(c);
    int32_t folded[4];
    bool special = upper ? utf8proc_decompose_char(c, folded, 4, UTF8PROC_CASEFOLD, NULL) != 1
                         : c == 0x130 || c == 0x3a3;
    if (special) jinja_refuse(j, "changing the case of U+%04X", (unsigned)c);
    return !upper ? utf8proc_tolower(c) : title ? utf8proc_totitle(c) : utf8proc_toupper(c);
}

Value jinja_change_case(Jinja *j, Bytes text, Case to) {
    Buffer out = {0};
    bool upper = to != CASE_LOWER;
    for (int64_t at = 0; at < text.size;) {
        int32_t c = point_after(text, &at);
        if (to == CASE_TITLE && c >= 0x80) jinja_refuse(j, "title() beyond ASCII");
        buffer_add_character(j, &out, letter_in_case(j, c, upper, to == CASE_CAPITALIZE));
        if (to == CASE_CAPITALIZE) upper = false;
        if (to == CASE_TITLE) upper = (c | 0x20) < 'a' || (c | 0x20) > 'z';
        if (to == CASE_TITLE_FILTER)
            upper = is_python_space(c) || (c > 0 && c < 0x80 && strchr("-({[<", c));
    }
    return buffer_value(V_STRING, out);
}

Value jinja_replace(Jinja *j, Bytes text, Bytes old, Bytes new, int64_t limit) {
    Buffer out = {0};
    for (int64_t done = 0; done != limit; done++) {
        int64_t at = jinja_find(j, text, old);
        if (old.size == 0 && done > 0) { /* the empty string is found after each character */
            if (text.size == 0) break;
            point_after(text, &at);
        }
        if (at < 0) break;
        buffer_add(j, &out, slice(text, 0, at));
        buffer_add(j, &out, new);
        text = slice(text, at + old.size, text.size);
    }
    if (!out.data) return string_value(text);
    buffer_add(j, &out, text);
    return buffer_value(V_STRING, out);
}

Value jinja_split_lines(Jinja *j, Bytes text) {
    Buffer lines = {0};
    int64_t start = 0;
    jinja_spend(j, text.size / 4);
    for (int64_t at = 0, end = 0; at < text.size; end = at) {
        int32_t c = point_after(text, &at);
        if (!(c >= '\n' && c <= '\r') && !(c >= 0x1c && c <= 0x1e) && c != 0x85 && c != 0x2028 &&
            c != 0x2029)
            continue;
        buffer_push(j, &lines, string_value(slice(text, start, end)));
        start = at += c == '\r' && at < text.size && text.data[at] == '\n';
    }
    if (start < text.size) buffer_push(j, &lines, string_value(slice(text, start, text.size)));
    return buffer_value(V_LIST, lines);
}

static int64_t limit_of(Jinja *j, Value argument) {
    return argument.kind == V_ABSENT ? -1 : value_integer(j, argument);
}

static Value change_case(Jinja *j, const Call *c) {
    return jinja_change_case(j, bytes_of(c->self), (Case)c->variant);
}

static Value replace(Jinja *j, const Call *c) {
    Bytes old = value_text(j, c->arg[0]), new = value_text(j, c->arg[1]);
    return jinja_replace(j, bytes_of(c->self), old, new, limit_of(j, c->arg[2]));
}

static Value split_lines(Jinja *j, const Call *c) {
    return jinja_split_lines(j, bytes_of(c->self));
}

static Value strip(Jinja *j, const Call *c) {
    Bytes characters = is_given(c->arg[0]) ? value_text(j, c->arg[0]) : (Bytes){0};
    return string_value(
        jinja_strip(j, bytes_of(c->self), characters.data ? &characters : NULL, c->variant));
}

static Value split_words(Jinja *j, Bytes text, int64_t limit) {
    Buffer words = {0};
    jinja_spend(j, text.size / 4);
    for (int64_t done = 0; (text = jinja_strip(j, text, NULL, STRIP_LEFT)).size; done++) {
        int64_t end = done == limit ? text.size : 0;
        for (int64_t at = end; at < text.size && !is_python_space(point_after(text, &at));)
            end = at;
        buffer_push(j, &words, string_value(slice(text, 0, end)));
        text = slice(text, end, text.size);
    }
    return buffer_value(V_LIST, words);
}

static Value split(Jinja *j, const Call *c) {
    Bytes text = bytes_of(c->self);
    int64_t limit = limit_of(j, c->arg[1]);
    bool backward = c->variant == BACKWARD;
    if (!is_given(c->arg[0]) && backward) jinja_refuse(j, "'rsplit' without a separator");
    if (!is_given(c->arg[0])) return split_words(j, text, limit);
    Bytes separator = value_text(j, c->arg[0]);
    if (separator.size == 0) jinja_raise(j, "a separator cannot be empty");
    Buffer parts = {0};
    for (int64_t done = 0; done != limit; done++) {
        int64_t at = (backward ? find_last : jinja_find)(j, text, separator);
        if (at < 0) break;
        Bytes before = slice(text, 0, at), after = slice(text, at + separator.size, text.size);
        buffer_push(j, &parts, string_value(backward ? after : before));
        text = backward ? before : after;
    }
    buffer_push(j, &parts, string_value(text));
    Value list = buffer_value(V_LIST, parts);
    return backward ? value_slice(j, list, (Value){0}, (Value){0}, int_value(-1)) : list;
}

static bool has_affix(Jinja *j, Bytes text, Bytes affix, int side) {
    int64_t at = side == BACKWARD ? text.size - affix.size : 0;
    jinja_scan(j, affix.size);
    return affix.size <= text.size && same_text(slice(text, at, at + affix.size), affix);
}

static Value test_affix(Jinja *j, const Call *c) {
    Value any = c->arg[0].kind == V_TUPLE ? c->arg[0] : c->list;
    for (int64_t i = 0; i < any.count; i++)
        if (has_affix(j, bytes_of(c->self), value_text(j, any.items[i]), c->variant))
            return bool_value(true);
    return bool_value(false);
}

static Value remove_affix(Jinja *j, const Call *c) {
    Bytes text = bytes_of(c->self), affix = value_text(j, c->arg[0]);
    if (!has_affix(j, text, affix, c->variant)) return c->self;
    return string_value(c->variant == BACKWARD ? slice(text, 0, text.size - affix.size)
                                               : slice(text, affix.size, text.size));
}

static Value find(Jinja *j, const Call *c) {
    Bytes text = bytes_of(c->self), part = value_text(j, c->arg[0]);
    int64_t at = (c->variant == BACKWARD ? find_last : jinja_find)(j, text, part);
    return int_value(at < 0 ? -1 : value_length(j, string_value(slice(text, 0, at))));
}

static Value count_parts(Jinja *j, const Call *c) {
    if (value_text(j, c->arg[0]).size == 0) return int_value(value_length(j, c->self) + 1);
    return int_value(split(j, c).count - 1);
}

static Value join(Jinja *j, const Call *c) {
    Value list = value_list(j, c->arg[0]);
    Buffer out = {0};
    for (int64_t i = 0; i < list.count; i++) {
        if (i) buffer_add(j, &out, bytes_of(c->self));
        buffer_add(j, &out, value_text(j, list.items[i]));
    }
    return buffer_value(V_STRING, out);
}

static Value format(Jinja *j, const Call *c) {
    Buffer out = {0};
    int64_t used = 0;
    for (Bytes rest = bytes_of(c->self); rest.size;) {
        bool brace = *rest.data == '{' || *rest.data == '}';
        if (bytes_start_with(rest, "{}")) {
            if (used == c->list.count) jinja_raise(j, "'format' needs more arguments");
            value_print(j, &out, c->list.items[used++]);
        } else if (brace && (rest.size < 2 || rest.data[1] != rest.data[0])) {
            jinja_refuse(j, "fields other than {} in 'format'");
        } else {
            buffer_add(j, &out, slice(rest, 0, 1));
        }
        rest = slice(rest, 1 + brace, rest.size);
    }
    return buffer_value(V_STRING, out);
}

static const Builtin OF_STRINGS[] = {
    {"strip", strip, STRIP_BOTH, {""}},
    {"lstrip", strip, STRIP_LEFT, {""}},
    {"rstrip", strip, STRIP_RIGHT, {""}},
    {"split", split, FORWARD, {"sep", "maxsplit"}},
    {"rsplit", split, BACKWARD, {"sep", "maxsplit"}},
    {"splitlines", split_lines},
    {"startswith", test_affix, FORWARD, {""}, 1},
    {"endswith", test_affix, BACKWARD, {""}, 1},
    {"removeprefix", remove_affix, FORWARD, {""}, 1},
    {"removesuffix", remove_affix, BACKWARD, {""}, 1},
    {"find", find, FORWARD, {""}, 1},
    {"rfind", find, BACKWARD, {""}, 1},
    {"count", count_parts, FORWARD, {""}, 1},
    {"replace", replace, 0, {"", "", ""}, 2},
    {"lower", change_case, CASE_LOWER},
    {"upper", change_case, CASE_UPPER},
    {"capitalize", change_case, CASE_CAPITALIZE},
    {"title", change_case, CASE_TITLE},
    {"join", join, 0, {""}, 1},
    {"format", format, 0, {"*"}},
    {0},
};

static const char LACKING_OF_STRINGS[] =
    "casefold center encode expandtabs format_map index isalnum isalpha isascii isdecimal isdigit "
    "isidentifier islower isnumeric isprintable isspace istitle isupper ljust maketrans partition "
    "rindex rjust rpartition swapcase translate zfill";

static Value get(Jinja *j, const Call *c) {
    const Value *member = dict_find(j, c->self, c->arg[0]);
    return member ? *member : c->arg[1].kind == V_ABSENT ? (Value){V_NONE} : c->arg[1];
}

enum { KEYS, VALUES, ITEMS };

static Value view(Jinja *j, const Call *c) {
    Value list = dict_items(j, c->self), *items = (Value *)list.items;
    for (int64_t i = 0; c->variant != ITEMS && i < list.count; i++)
        items[i] = items[i].items[c->variant];
    list.kind = V_VIEW;
    return list;
}

static const Builtin OF_DICTS[] = {
    {"get", get, 0, {"", ""}, 1},
    {"items", view, ITEMS},
    {"keys", view, KEYS},
    {"values", view, VALUES},
    {0},
};

static const Builtin *find_method(Value v, Bytes name) {
    if (v.kind != V_STRING && v.kind != V_DICT) return NULL;
    return builtin_find(v.kind == V_STRING ? OF_STRINGS : OF_DICTS, name);
}

bool jinja_has_method(Jinja *j, Value v, Bytes name) {
    jinja_spend(j, v.kind == V_STRING ? 20 : 2);
    const char *lacking = v.kind == V_STRING  ? LACKING_OF_STRINGS
                          : v.kind == V_DICT  ? "copy fromkeys"
                          : v.kind == V_LIST  ? "copy count index"
                          : v.kind == V_TUPLE ? "count index"
                                              : "";
    return find_method(v, name) || is_among(name, lacking);
}

const Builtin *jinja_method(Jinja *j, Value v, Bytes name) {
    const Builtin *method = v.markup ? NULL : find_method(v, name);
    if (!method && jinja_has_method(j, v, name))
        jinja_refuse(j, "the method '%.*s' of %s", QUOTE(name),
                     v.markup ? "markup" : value_type(v));
    return method;
}
