/* data/jinja/value.h: Python's values, and what the language itself does with them. */
#pragma once

#include "data/jinja/state.h"

typedef enum {
    V_ABSENT, /* an argument that was not given */
    V_UNDEFINED,
    V_NONE,
    V_BOOL,
    V_INT,
    V_FLOAT,
    V_STRING,
    V_LIST,
    V_TUPLE,
    V_RANGE,
    V_VIEW,      /* a dict's keys(), values() or items() */
    V_GENERATOR, /* from a filter such as map: always true, without a length, and read once */
    V_DICT,
    V_NAMESPACE,
    V_LOOP,
    V_MACRO,
    V_FUNCTION,
    V_METHOD, /* one that is named but not called, as in `schema.items` */
} ValueKind;

/* Immutable, except through `members` and `was_read`. Slices share their bytes or items. */
typedef struct Value {
    ValueKind kind;
    bool markup; /* a string from `safe`, which HTML-escapes whatever is added to it */
    union {
        int64_t integer; /* also a bool, and a range's start */
        double real;
        char *data;                /* a string, or the name of what is undefined */
        const struct Value *items; /* in a dict, keys and values alternate */
        Buffer *members;           /* a namespace's items, laid out as a dict's */
        struct Loop *loop;
        const struct Node *macro;
        const struct Builtin *function;
    };
    int64_t count; /* of bytes, items or pairs */
    union {
        Buffer *room; /* holds a sum, so that adding to it again need not copy it */
        int64_t step;
        bool *was_read;
    };
} Value;

static inline Value bool_value(bool truth) {
    return (Value){V_BOOL, .integer = truth};
}

static inline Value int_value(int64_t integer) {
    return (Value){V_INT, .integer = integer};
}

static inline Value string_value(Bytes text) {
    return (Value){V_STRING, .data = text.data ? text.data : "", .count = text.size};
}

static inline Value undefined_value(Bytes name) {
    return (Value){V_UNDEFINED, .data = name.data, .count = name.size};
}

/* A string or a collection of what the buffer holds. */
static inline Value buffer_value(ValueKind kind, Buffer buffer) {
    if (kind == V_STRING) return string_value((Bytes){buffer.data, buffer.size});
    int64_t count = buffer.size / (int64_t)sizeof(Value);
    return (Value){kind, .data = buffer.data, .count = kind == V_DICT ? count / 2 : count};
}

static inline void buffer_push(Jinja *j, Buffer *buffer, Value value) {
    buffer_add(j, buffer, (Bytes){(char *)&value, sizeof value});
}

static inline Bytes bytes_of(Value string) {
    return (Bytes){string.data, string.count};
}

static inline Value item_of(Value sequence, int64_t i) {
    if (sequence.kind != V_RANGE) return sequence.items[i];
    return int_value(sequence.integer + i * sequence.step);
}

static inline bool is_whole(Value v) {
    return v.kind == V_BOOL || v.kind == V_INT;
}

static inline bool is_numeric(Value v) {
    return is_whole(v) || v.kind == V_FLOAT;
}

static inline bool is_given(Value v) {
    return v.kind != V_ABSENT && v.kind != V_NONE;
}

/* value.c */
const char *value_type(Value v);
_Noreturn void value_reject(Jinja *j, Value v, const char *wanted);
int64_t value_integer(Jinja *j, Value v);
double value_real(Jinja *j, Value v);
Bytes value_text(Jinja *j, Value v); /* of a string that is not markup */
bool value_is_true(Value v);
bool value_equals(Jinja *j, Value a, Value b);
int value_order(Jinja *j, Value a, Value b); /* negative, zero or positive */
int64_t value_length(Jinja *j, Value v);
Value value_list(Jinja *j, Value v); /* what iterating over it gives */
Value value_sorted(Jinja *j, Value list, Value keys, bool reverse);
void value_check_hashable(Jinja *j, Value v);
const Value *dict_find(Jinja *j, Value dict, Value key);
void dict_put(Jinja *j, Buffer *pairs, Value key, Value value);
Value dict_items(Jinja *j, Value dict); /* a list of tuples */

/* operators.c */
typedef enum {
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_CONCATENATE,
    OP_EQ,
    OP_NE,
    OP_LT,
    OP_LE,
    OP_GT,
    OP_GE,
    OP_IN,
    OP_NOT_IN,
} Operator;

Value value_operate(Jinja *j, Operator op, Value a, Value b);
Value value_negate(Jinja *j, Value v);
Value value_attribute(Jinja *j, Value v, Bytes name); /* v.name */
Value value_item(Jinja *j, Value v, Value key);       /* v[key] */
Value value_slice(Jinja *j, Value v, Value start, Value stop, Value step);

/* print.c */
typedef struct {
    bool ascii, sort_keys;
    Bytes indent; /* no data for a single line */
    Bytes comma, colon;
} JsonStyle;

void value_print(Jinja *j, Buffer *out, Value v); /* Python's str() */
void value_print_json(Jinja *j, Buffer *out, Value v, const JsonStyle *style, int level);
Value value_string(Jinja *j, Value v);
Value value_escaped(Jinja *j, Value v); /* as markup */
