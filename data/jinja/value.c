/* Types, truth, equality, order and iteration, by Python's rules. */
#include "data/jinja/value.h"

#include "base/sizes.h"

const char *value_type(Value v) {
    static const char *const NAMES[] = {
        "nothing",     "an undefined value", "none",    "a boolean",   "an integer",
        "a float",     "a string",           "a list",  "a tuple",     "a range",
        "a dict view", "a generator",        "a dict",  "a namespace", "a loop",
        "a macro",     "a function",         "a method"};
    return NAMES[v.kind];
}

void value_reject(Jinja *j, Value v, const char *wanted) {
    if (v.kind == V_UNDEFINED) jinja_raise(j, "'%.*s' is undefined", QUOTE(bytes_of(v)));
    if (v.kind == V_LOOP) jinja_refuse(j, "this use of 'loop'");
    jinja_raise(j, "expected %s, but got %s", wanted, value_type(v));
}

int64_t value_integer(Jinja *j, Value v) {
    if (!is_whole(v)) value_reject(j, v, "an integer");
    return v.integer;
}

double value_real(Jinja *j, Value v) {
    if (v.kind == V_FLOAT) return v.real;
    if (!is_whole(v)) value_reject(j, v, "a number");
    if (v.integer > INT64_C(1) << 53 || v.integer < -(INT64_C(1) << 53))
        jinja_refuse(j, "floats from integers beyond 2^53");
    return (double)v.integer;
}

Bytes value_text(Jinja *j, Value v) {
    if (v.kind != V_STRING) value_reject(j, v, "a string");
    if (v.markup) jinja_refuse(j, "this operation on a string that is marked safe");
    return bytes_of(v);
}

bool value_is_true(Value v) {
    if (v.kind <= V_NONE) return false;
    if (is_numeric(v)) return v.kind == V_FLOAT ? v.real != 0 : v.integer != 0;
    return v.kind == V_GENERATOR || v.kind > V_DICT || v.count > 0;
}

bool value_equals(Jinja *j, Value a, Value b) {
    jinja_spend(j, 1);
    if (is_numeric(a) && is_numeric(b)) return value_order(j, a, b) == 0;
    if (a.kind != b.kind) return false;
    if (a.kind <= V_NONE) return true;
    if (a.kind == V_NAMESPACE) return a.members == b.members;
    if (a.kind > V_TUPLE && a.kind != V_DICT) jinja_refuse(j, "comparing %s", value_type(a));
    if (a.count != b.count) return false;
    if (a.kind == V_STRING) {
        jinja_scan(j, a.count);
        return same_text(bytes_of(a), bytes_of(b));
    }
    jinja_descend(j);
    bool same = true;
    for (int64_t i = 0; same && i < a.count; i++) {
        const Value *other = a.kind == V_DICT ? dict_find(j, b, a.items[2 * i]) : &b.items[i];
        same = other && value_equals(j, a.items[a.kind == V_DICT ? 2 * i + 1 : i], *other);
    }
    j->depth--;
    return same;
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

int value_order(Jinja *j, Value a, Value b) {
    if (is_whole(a) && is_whole(b)) return ORDER(a.integer, b.integer);
    if (is_numeric(a)) return ORDER(value_real(j, a), value_real(j, b));
    if (a.kind == V_VIEW) jinja_refuse(j, "comparing %s", value_type(a));
    if (a.kind < V_STRING || a.kind > V_TUPLE) value_reject(j, a, "something with an order");
    if (a.kind != b.kind) value_reject(j, b, value_type(a));
    int64_t shared = size_min(a.count, b.count);
    int order = 0;
    jinja_descend(j);
    if (a.kind == V_STRING) { /* UTF-8 sorts as its code points do */
        jinja_scan(j, shared);
        order = memcmp(a.data, b.data, (size_t)shared);
    } else {
        int64_t i = 0;
        while (i < shared && value_equals(j, a.items[i], b.items[i])) i++;
        if (i < shared) order = value_order(j, a.items[i], b.items[i]);
    }
    j->depth--;
    return order ? order : ORDER(a.count, b.count);
}

int64_t value_length(Jinja *j, Value v) {
    if (v.kind == V_UNDEFINED) return 0;
    if (v.kind < V_STRING || v.kind > V_DICT || v.kind == V_GENERATOR)
        value_reject(j, v, "something with a length");
    if (v.kind != V_STRING) return v.count;
    int64_t length = 0;
    jinja_spend(j, v.count / 4);
    for (int64_t at = 0; at < v.count; length++) point_after(bytes_of(v), &at);
    return length;
}

Value value_list(Jinja *j, Value v) {
    if (v.kind == V_GENERATOR) {
        if (*v.was_read) jinja_refuse(j, "reading a generator twice");
        *v.was_read = true;
    }
    if (v.kind >= V_LIST && v.kind <= V_GENERATOR && v.kind != V_RANGE)
        return (Value){V_LIST, .items = v.items, .count = v.count};
    if (v.kind < V_STRING && v.kind != V_UNDEFINED) value_reject(j, v, "something iterable");
    Buffer list = {0};
    buffer_reserve(j, &list, value_length(j, v) * (int64_t)sizeof(Value));
    for (int64_t i = 0; v.kind == V_RANGE && i < v.count; i++) buffer_push(j, &list, item_of(v, i));
    for (int64_t i = 0; v.kind == V_DICT && i < v.count; i++) buffer_push(j, &list, v.items[2 * i]);
    for (int64_t at = 0, start = 0; v.kind == V_STRING && at < v.count; start = at) {
        point_after(value_text(j, v), &at);
        buffer_push(j, &list, string_value(slice(bytes_of(v), start, at)));
    }
    return buffer_value(V_LIST, list);
}

/* A merge sort of the indices, since Python's sort is stable, also in reverse. */
Value value_sorted(Jinja *j, Value list, Value keys, bool reverse) {
    int64_t n = list.count;
    int64_t *from = jinja_allocate(j, 2 * n * (int64_t)sizeof *from), *to = from + n;
    for (int64_t i = 0; i < n; i++) from[i] = i;
    for (int64_t run = 1; run < n; run *= 2) {
        for (int64_t start = 0; start < n; start += 2 * run) {
            int64_t middle = size_min(start + run, n), end = size_min(middle + run, n);
            for (int64_t i = start, a = start, b = middle; i < end; i++) {
                int order = a == middle ? 1 : -1;
                if (a < middle && b < end)
                    order = value_order(j, keys.items[from[reverse ? b : a]],
                                        keys.items[from[reverse ? a : b]]);
                to[i] = from[order > 0 ? b++ : a++];
            }
        }
        jinja_spend(j, n);
        memcpy(from, to, (size_t)n * sizeof *from);
    }
    Buffer sorted = {0};
    for (int64_t i = 0; i < n; i++) buffer_push(j, &sorted, list.items[from[i]]);
    return buffer_value(V_LIST, sorted);
}

void value_check_hashable(Jinja *j, Value v) {
    if (v.kind == V_LIST || v.kind == V_DICT) value_reject(j, v, "a key");
    if (v.kind > V_TUPLE) jinja_refuse(j, "%s as a key", value_type(v));
    jinja_descend(j);
    for (int64_t i = 0; v.kind == V_TUPLE && i < v.count; i++) value_check_hashable(j, v.items[i]);
    j->depth--;
}

const Value *dict_find(Jinja *j, Value dict, Value key) {
    if (key.kind != V_STRING) value_check_hashable(j, key);
    jinja_spend(j, dict.count / 4);
    for (int64_t i = 0; i < dict.count; i++) {
        const Value *pair = &dict.items[2 * i];
        if (key.kind == V_STRING && pair->count != key.count) continue;
        if (value_equals(j, *pair, key)) return pair + 1;
    }
    return NULL;
}

void dict_put(Jinja *j, Buffer *pairs, Value key, Value value) {
    Value *old = (Value *)dict_find(j, buffer_value(V_DICT, *pairs), key);
    if (old)
        *old = value;
    else
        buffer_add(j, pairs, (Bytes){(char *)(Value[]){key, value}, 2 * sizeof(Value)});
}

Value dict_items(Jinja *j, Value dict) {
    if (dict.kind != V_DICT) value_reject(j, dict, "a dict");
    Buffer list = {0};
    for (int64_t i = 0; i < dict.count; i++)
        buffer_push(j, &list, (Value){V_TUPLE, .items = &dict.items[2 * i], .count = 2});
    return buffer_value(V_LIST, list);
}
