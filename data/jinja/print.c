/* Values as text: Python's str(), repr() and json.dumps(), and HTML escapes. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "data/jinja/value.h"

/* The fewest digits that read back as x, with an exponent only outside [1e-4, 1e16). */
static void print_float(Jinja *j, Buffer *out, double x) {
    char text[48];
    int decimals = 0, unused;
    for (; decimals <= 16; decimals++) {
        jinja_spend(j, 50);
        snprintf(text, sizeof text, "%.*e", decimals, x);
        if (strtod(text, NULL) == x) break;
    }
    /* A power of two has a nearer neighbour below, so 16 digits rounded away from it may do. */
    if (decimals == 16 && fabs(frexp(x, &unused)) == 0.5)
        jinja_refuse(j, "printing the float %s", text);
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", decimals > exponent ? decimals - exponent : 1, x);
    buffer_add_text(j, out, text);
}

static void print_code(Jinja *j, Buffer *out, char letter, int digits, int32_t point) {
    buffer_add(j, out, (Bytes){(char[]){'\\', letter}, 2});
    while (digits--) buffer_add_character(j, out, "0123456789abcdef"[point >> 4 * digits & 15]);
}

/* In JSON if there is a style, and otherwise as repr() does. */
static void print_quoted(Jinja *j, Buffer *out, Bytes text, const JsonStyle *json) {
    bool double_quotes = json || (bytes_contain(text, "'") && !bytes_contain(text, "\""));
    char quote = double_quotes ? '"' : '\'';
    const char *controls = json ? "\n\r\t\b\f" : "\n\r\t";
    int64_t copied = 0;
    jinja_spend(j, text.size / 4);
    buffer_add_character(j, out, quote);
    for (int64_t at = 0, start = 0; at < text.size; start = at) {
        int32_t c = point_after(text, &at);
        bool plain = c < 0x7f ? c >= ' ' && c != quote && c != '\\'
                     : json   ? !json->ascii
                              : !strchr("CZ", *utf8proc_category_string(c));
        if (plain) continue;
        buffer_add(j, out, slice(text, copied, start));
        copied = at;
        const char *control = c > 0 && c < ' ' ? strchr(controls, c) : NULL;
        if (control)
            print_code(j, out, "nrtbf"[control - controls], 0, 0);
        else if (c == quote || c == '\\')
            print_code(j, out, (char)c, 0, 0);
        else if (c <= 0xff && !json)
            print_code(j, out, 'x', 2, c);
        else if (c <= 0xffff)
            print_code(j, out, 'u', 4, c);
        else if (!json)
            print_code(j, out, 'U', 8, c);
        else {
            print_code(j, out, 'u', 4, 0xd800 + ((c - 0x10000) >> 10));
            print_code(j, out, 'u', 4, 0xdc00 + (c & 0x3ff));
        }
    }
    buffer_add(j, out, slice(text, copied, text.size));
    buffer_add_character(j, out, quote);
}

static void print_repr(Jinja *j, Buffer *out, Value v) {
    if (v.kind == V_STRING)
        print_quoted(j, out, value_text(j, v), NULL);
    else if (v.kind == V_UNDEFINED)
        buffer_add_text(j, out, "Undefined");
    else
        value_print(j, out, v);
}

static void print_collection(Jinja *j, Buffer *out, Value v) {
    const char *brackets = v.kind == V_LIST ? "[]" : v.kind == V_TUPLE ? "()" : "{}";
    jinja_descend(j);
    buffer_add_character(j, out, brackets[0]);
    for (int64_t i = 0; i < (v.kind == V_DICT ? 2 : 1) * v.count; i++) {
        if (i) buffer_add_text(j, out, v.kind == V_DICT && i % 2 ? ": " : ", ");
        print_repr(j, out, v.items[i]);
    }
    if (v.kind == V_TUPLE && v.count == 1) buffer_add_text(j, out, ",");
    buffer_add_character(j, out, brackets[1]);
    j->depth--;
}

void value_print(Jinja *j, Buffer *out, Value v) {
    char digits[24];
    switch (v.kind) {
    case V_ABSENT:
    case V_UNDEFINED: break;
    case V_NONE: buffer_add_text(j, out, "None"); break;
    case V_BOOL: buffer_add_text(j, out, v.integer ? "True" : "False"); break;
    case V_INT:
        jinja_spend(j, 8);
        buffer_add(j, out, (Bytes){digits, snprintf(digits, sizeof digits, "%" PRId64, v.integer)});
        break;
    case V_FLOAT: print_float(j, out, v.real); break;
    case V_STRING: buffer_add(j, out, bytes_of(v)); break;
    case V_LIST:
    case V_TUPLE:
    case V_DICT: print_collection(j, out, v); break;
    default: jinja_refuse(j, "printing %s", value_type(v));
    }
}

static void start_line(Jinja *j, Buffer *out, const JsonStyle *style, int level) {
    if (!style->indent.data) return;
    buffer_add_text(j, out, "\n");
    while (level--) buffer_add(j, out, style->indent);
}

static void print_json_collection(Jinja *j, Buffer *out, Value v, const JsonStyle *style,
                                  int level) {
    Value list = v.kind == V_DICT ? dict_items(j, v) : v;
    if (v.kind == V_DICT && style->sort_keys) list = value_sorted(j, list, list, false);
    jinja_descend(j);
    buffer_add_text(j, out, v.kind == V_DICT ? "{" : "[");
    for (int64_t i = 0; i < list.count; i++) {
        Value item = list.items[i];
        if (i) buffer_add(j, out, style->comma);
        start_line(j, out, style, level + 1);
        if (v.kind == V_DICT) {
            Value key = item.items[0];
            if (key.kind > V_STRING) value_reject(j, key, "a key that JSON can hold");
            if (key.kind != V_STRING) buffer_add_text(j, out, "\"");
            value_print_json(j, out, key, style, 0);
            if (key.kind != V_STRING) buffer_add_text(j, out, "\"");
            buffer_add(j, out, style->colon);
            item = item.items[1];
        }
        value_print_json(j, out, item, style, level + 1);
    }
    if (list.count) start_line(j, out, style, level);
    buffer_add_text(j, out, v.kind == V_DICT ? "}" : "]");
    j->depth--;
}

void value_print_json(Jinja *j, Buffer *out, Value v, const JsonStyle *style, int level) {
    switch (v.kind) {
    case V_NONE: buffer_add_text(j, out, "null"); break;
    case V_BOOL: buffer_add_text(j, out, v.integer ? "true" : "false"); break;
    case V_INT:
    case V_FLOAT: value_print(j, out, v); break;
    case V_STRING: print_quoted(j, out, bytes_of(v), style); break;
    case V_LIST:
    case V_TUPLE:
    case V_DICT: print_json_collection(j, out, v, style, level); break;
    default: value_reject(j, v, "something that JSON can hold");
    }
}

Value value_string(Jinja *j, Value v) {
    if (v.kind == V_STRING) return v;
    Buffer text = {0};
    value_print(j, &text, v);
    return buffer_value(V_STRING, text);
}

Value value_escaped(Jinja *j, Value v) {
    static const char SPECIAL[] = "&<>'\"";
    static const char *const ENTITIES[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (v.markup) return v;
    v = value_string(j, v);
    Buffer text = {0};
    for (int64_t i = 0; i < v.count; i++) {
        const char *special = memchr(SPECIAL, v.data[i], COUNT(ENTITIES));
        buffer_add(j, &text,
                   special ? literal(ENTITIES[special - SPECIAL]) : (Bytes){v.data + i, 1});
    }
    v = buffer_value(V_STRING, text);
    v.markup = true;
    return v;
}
