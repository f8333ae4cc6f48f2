/* Arithmetic, comparisons, attributes, subscripts and slices. */
#include <math.h>

#include "base/sizes.h"
#include "data/jinja/builtins.h"

static bool is_sliceable(Value v) {
    return v.kind >= V_STRING && v.kind <= V_TUPLE;
}

static Bytes storage(Value v) {
    return (Bytes){v.data, v.count * (v.kind == V_STRING ? 1 : (int64_t)sizeof(Value))};
}

/* Appends in place if `a` is all that its buffer holds, so that a loop which gathers a long chat by
 * `ns.text = ns.text + turn` takes linear time. Whoever holds `a` sees only its own count. */
static Value concatenate(Jinja *j, Value a, Value b) {
    Buffer *room = a.room;
    if (!room || room->data != a.data || room->size != storage(a).size) {
        room = jinja_allocate(j, sizeof *room);
        buffer_reserve(j, room, storage(a).size + storage(b).size);
        buffer_add(j, room, storage(a));
    }
    buffer_add(j, room, storage(b));
    return (Value){a.kind, .data = room->data, .count = a.count + b.count, .room = room};
}

static Value add_sequences(Jinja *j, Value a, Value b) {
    if (a.kind != b.kind) value_reject(j, b, value_type(a));
    if (!a.markup && !b.markup) return concatenate(j, a, b);
    a = value_escaped(j, a);
    Value sum = concatenate(j, a, value_escaped(j, b));
    sum.markup = true;
    return sum;
}

static Value repeat(Jinja *j, Value v, int64_t times) {
    Buffer all = {0};
    buffer_reserve(j, &all, size_mul(storage(v).size, size_max(times, 0)));
    for (int64_t i = 0; v.count && i < times; i++) buffer_add(j, &all, storage(v));
    Value result = buffer_value(v.kind, all);
    result.markup = v.markup;
    return result;
}

static Value integer_arithmetic(Jinja *j, Operator op, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflow;
    if (op == OP_ADD)
        overflow = __builtin_add_overflow(a, b, &result);
    else if (op == OP_SUBTRACT)
        overflow = __builtin_sub_overflow(a, b, &result);
    else if (op == OP_MULTIPLY)
        overflow = __builtin_mul_overflow(a, b, &result);
    else if (b == 0)
        jinja_raise(j, "division by zero");
    else if (!(overflow = a == INT64_MIN && b == -1)) {
        bool adjust = a % b != 0 && (a < 0) != (b < 0); /* Python rounds down, and C to zero */
        result = op == OP_MODULO ? a % b + adjust * b : a / b - adjust;
    }
    if (overflow) jinja_refuse(j, "integers beyond 64 bits");
    return int_value(result);
}

static Value arithmetic(Jinja *j, Operator op, Value a, Value b) {
    if (is_whole(a) && is_whole(b) && op != OP_DIVIDE)
        return integer_arithmetic(j, op, a.integer, b.integer);
    if (op == OP_ADD && is_sliceable(a)) return add_sequences(j, a, b);
    if (op == OP_MULTIPLY && is_sliceable(a)) return repeat(j, a, value_integer(j, b));
    if (op == OP_MULTIPLY && is_sliceable(b)) return repeat(j, b, value_integer(j, a));
    if (op == OP_MODULO && a.kind == V_STRING) jinja_refuse(j, "formatting with %%");
    if (a.kind == V_VIEW || b.kind == V_VIEW) jinja_refuse(j, "arithmetic on a dict view");
    double x = value_real(j, a), y = value_real(j, b);
    if (op >= OP_DIVIDE && y == 0) jinja_raise(j, "division by zero");
    if (op > OP_DIVIDE) jinja_refuse(j, "// and %% of floats");
    double z = op == OP_ADD ? x + y : op == OP_SUBTRACT ? x - y : op == OP_DIVIDE ? x / y : x * y;
    if (!isfinite(z)) jinja_refuse(j, "infinite floats");
    return (Value){V_FLOAT, .real = z};
}

static bool contains(Jinja *j, Value whole, Value part) {
    if (whole.kind == V_DICT) return dict_find(j, whole, part) != NULL;
    if (whole.kind == V_STRING) {
        if (part.kind != V_STRING) value_reject(j, part, "a string");
        return jinja_find(j, bytes_of(whole), bytes_of(part)) >= 0;
    }
    if (whole.kind == V_VIEW && part.kind > V_STRING)
        jinja_refuse(j, "looking for %s in a dict view", value_type(part));
    Value list = value_list(j, whole);
    for (int64_t i = 0; i < list.count; i++)
        if (value_equals(j, list.items[i], part)) return true;
    return false;
}

Value value_operate(Jinja *j, Operator op, Value a, Value b) {
    switch (op) {
    case OP_CONCATENATE: a = value_string(j, a); return concatenate(j, a, value_string(j, b));
    case OP_EQ: return bool_value(value_equals(j, a, b));
    case OP_NE: return bool_value(!value_equals(j, a, b));
    case OP_LT: return bool_value(value_order(j, a, b) < 0);
    case OP_LE: return bool_value(value_order(j, a, b) <= 0);
    case OP_GT: return bool_value(value_order(j, a, b) > 0);
    case OP_GE: return bool_value(value_order(j, a, b) >= 0);
    case OP_IN: return bool_value(contains(j, b, a));
    case OP_NOT_IN: return bool_value(!contains(j, b, a));
    default: return arithmetic(j, op, a, b);
    }
}

Value value_negate(Jinja *j, Value v) {
    if (is_whole(v)) return integer_arithmetic(j, OP_SUBTRACT, 0, v.integer);
    return (Value){V_FLOAT, .real = -value_real(j, v)};
}

/* Python's attribute comes first, and then the item of that name. The sandbox makes a method that
 * would change its object undefined. */
Value value_attribute(Jinja *j, Value v, Bytes name) {
    static const char OF_NUMBERS[] = "real imag numerator denominator conjugate bit_length hex "
                                     "bit_count to_bytes from_bytes as_integer_ratio is_integer "
                                     "fromhex from_number";
    if (v.kind == V_UNDEFINED) value_reject(j, v, "an object");
    bool known =
        v.kind <= V_TUPLE || v.kind == V_DICT || v.kind == V_NAMESPACE || v.kind == V_METHOD;
    if (!known || v.markup || bytes_start_with(name, v.kind == V_NAMESPACE ? "_" : "__") ||
        (is_numeric(v) && is_among(name, OF_NUMBERS)))
        jinja_refuse(j, "the attribute '%.*s' of %s", QUOTE(name), value_type(v));
    if (jinja_has_method(j, v, name)) return (Value){V_METHOD};
    if (v.kind == V_NAMESPACE)
        v = buffer_value(V_DICT, *v.members);
    else if (v.kind != V_DICT || is_among(name, "pop popitem update clear setdefault"))
        return undefined_value(name);
    const Value *member = dict_find(j, v, string_value(name));
    return member ? *member : undefined_value(name);
}

/* Where the character `index` starts, in bytes. */
static int64_t offset_of(Value string, int64_t index) {
    int64_t at = 0;
    while (index-- > 0) point_after(bytes_of(string), &at);
    return at;
}

/* The item comes first, and then the attribute of that name. */
Value value_item(Jinja *j, Value v, Value key) {
    if (v.kind == V_UNDEFINED || v.kind == V_LOOP) value_reject(j, v, "an object");
    if (v.kind == V_DICT && key.kind != V_LIST && key.kind != V_DICT) {
        const Value *member = dict_find(j, v, key);
        if (member) return *member;
    } else if ((is_sliceable(v) || v.kind == V_RANGE) && is_whole(key)) {
        int64_t length = value_length(j, v), i = key.integer + (key.integer < 0 ? length : 0);
        if (i >= 0 && i < length && v.kind != V_STRING) return item_of(v, i);
        if (i >= 0 && i < length)
            return string_value(slice(value_text(j, v), offset_of(v, i), offset_of(v, i + 1)));
    }
    if (key.kind == V_STRING) return value_attribute(j, v, bytes_of(key));
    return undefined_value(literal("[...]"));
}

static int64_t slice_end(Jinja *j, Value end, int64_t length, bool backward, int64_t fallback) {
    if (!is_given(end)) return fallback;
    int64_t i = value_integer(j, end);
    return i < 0 ? size_max(i + length, -backward) : size_min(i, length - backward);
}

Value value_slice(Jinja *j, Value v, Value start, Value stop, Value step) {
    if (!is_sliceable(v)) jinja_refuse(j, "slices of %s", value_type(v));
    int64_t length = value_length(j, v), stride = is_given(step) ? value_integer(j, step) : 1;
    if (stride == 0) jinja_raise(j, "a slice's step cannot be zero");
    stride = size_max(size_min(stride, length + 1), -length - 1); /* against overflow */
    bool backward = stride < 0;
    int64_t from = slice_end(j, start, length, backward, backward ? length - 1 : 0);
    int64_t to = slice_end(j, stop, length, backward, backward ? -1 : length);
    if (stride == 1 && to > from && v.kind == V_STRING)
        return string_value(slice(value_text(j, v), offset_of(v, from), offset_of(v, to)));
    if (stride == 1 && to > from)
        return (Value){v.kind, .items = v.items + from, .count = to - from};
    Value list = value_list(j, v);
    Buffer part = {0};
    for (int64_t i = from; backward ? i > to : i < to; i += stride)
        if (v.kind == V_STRING)
            buffer_add(j, &part, bytes_of(list.items[i]));
        else
            buffer_push(j, &part, list.items[i]);
    return buffer_value(v.kind, part);
}
