/* Walks the tree: evaluates expressions and executes statements. */
#include "data/jinja/syntax.h"

typedef struct {
    Jinja *j;
    Value variables; /* the caller's */
    Value *slots;
    Buffer stack; /* of values: arguments, and the slots of the macro calls in progress */
    Buffer out;
} Render;

/* A filter sees what the body has done so far, so items are tested only as they are needed. */
typedef struct Loop {
    const Node *filter;
    Value source, items; /* before and after the filter */
    Buffer kept;
    int64_t tested, index;
} Loop;

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } Flow;

static Value evaluate(Render *r, const Node *n);
static Flow execute(Render *r, const Node *n);

static void enter_scope(Render *r, const Node *scope) {
    jinja_spend(r->j, 1);
    for (const Variable *v = scope->variables; v; v = v->next) {
        Value *slot = &r->slots[v->slot];
        jinja_spend(r->j, 1);
        *slot = v->start == STARTS_AS_OUTER ? r->slots[v->outer_slot] : undefined_value(v->name);
        if (v->start != STARTS_AS_GLOBAL) continue;
        const Value *given = dict_find(r->j, r->variables, string_value(v->name));
        const Builtin *function = given ? NULL : builtin_find(JINJA_GLOBALS, v->name);
        if (given) *slot = *given;
        if (function) *slot = (Value){V_FUNCTION, .function = function};
    }
}

static void assign(Render *r, const Node *target, Value value) {
    jinja_spend(r->j, 1);
    if (target->kind == N_NAME) {
        r->slots[target->slot] = value;
    } else if (target->kind == N_ATTRIBUTE) {
        Value owner = r->slots[target->a->slot];
        if (owner.kind != V_NAMESPACE) value_reject(r->j, owner, "a namespace");
        dict_put(r->j, owner.members, target->value, value);
    } else {
        Value list = value_list(r->j, value);
        const Node *part = target->a;
        int64_t i = 0;
        for (; part && i < list.count; part = part->next) assign(r, part, list.items[i++]);
        if (part || i < list.count) jinja_raise(r->j, "too many or too few values to unpack");
    }
}

/* Loops */

static bool loop_has(Render *r, Loop *loop, int64_t index) {
    while (loop->filter && index >= loop->items.count && loop->tested < loop->source.count) {
        enter_scope(r, loop->filter);
        assign(r, loop->filter->a, item_of(loop->source, loop->tested++));
        if (!value_is_true(evaluate(r, loop->filter->b))) continue;
        buffer_push(r->j, &loop->kept, evaluate(r, loop->filter->a));
        loop->items = buffer_value(V_LIST, loop->kept);
    }
    return index >= 0 && index < loop->items.count;
}

static Value loop_attribute(Render *r, Loop *loop, Bytes name) {
    int64_t i = loop->index;
    if (spells(name, "index0")) return int_value(i);
    if (spells(name, "index")) return int_value(i + 1);
    if (spells(name, "first")) return bool_value(i == 0);
    if (spells(name, "last")) return bool_value(!loop_has(r, loop, i + 1));
    if (is_among(name, "previtem nextitem")) {
        i += spells(name, "nextitem") ? 1 : -1;
        return loop_has(r, loop, i) ? item_of(loop->items, i) : undefined_value(name);
    }
    loop_has(r, loop, INT64_MAX);
    if (spells(name, "length")) return int_value(loop->items.count);
    if (spells(name, "revindex")) return int_value(loop->items.count - i);
    if (spells(name, "revindex0")) return int_value(loop->items.count - i - 1);
    jinja_refuse(r->j, "loop.%.*s", QUOTE(name));
}

static Flow run_loop(Render *r, const Node *n) {
    Value source = evaluate(r, n->a);
    if (source.kind != V_RANGE) source = value_list(r->j, source);
    Loop *loop = jinja_allocate(r->j, sizeof *loop);
    *loop = (Loop){n->d, source, n->d ? (Value){V_LIST} : source};
    bool completed = false; /* jinja2 runs `else` unless some pass reached the body's end */
    for (int64_t i = 0; loop_has(r, loop, i); i++) {
        loop->index = i;
        enter_scope(r, n->b);
        assign(r, n->b->a, (Value){V_LOOP, .loop = loop});
        assign(r, n->b->a->next, item_of(loop->items, i));
        Flow flow = execute(r, n->b->b);
        completed |= flow == FLOW_ON;
        if (flow == FLOW_BREAK) break;
    }
    return completed ? FLOW_ON : execute(r, n->c);
}

/* Calls */

/* Runs the statements, and takes back what they print. */
static Value capture(Render *r, const Node *statements) {
    int64_t start = r->out.size;
    execute(r, statements);
    Buffer text = {0};
    buffer_add(r->j, &text, (Bytes){r->out.data + start, r->out.size - start});
    r->out.size = start;
    return buffer_value(V_STRING, text);
}

static Value call_macro(Render *r, const Node *macro, Value list, Value keywords) {
    /* A macro may call itself, so its slots are put back afterwards. */
    const Node *scope = macro->a;
    Bytes slots = {(char *)&r->slots[scope->slot],
                   (scope->end_slot - scope->slot) * (int64_t)sizeof(Value)};
    int64_t saved = r->stack.size, position = 0, used = 0;
    buffer_add(r->j, &r->stack, slots);
    enter_scope(r, scope);
    for (int pass = 0; pass < 2; pass++, position = 0) /* the arguments, and then the defaults */
        for (const Node *p = scope->a; p; p = p->next, position++) {
            const Value *given =
                position < list.count ? &list.items[position] : dict_find(r->j, keywords, p->value);
            if (pass == 0) assign(r, p, given ? *given : undefined_value(bytes_of(p->value)));
            if (pass == 0)
                used += given != NULL;
            else if (!given && p->a)
                assign(r, p, evaluate(r, p->a));
        }
    if (used < list.count + keywords.count)
        jinja_raise(r->j, "the macro '%.*s' does not take these arguments",
                    QUOTE(bytes_of(macro->value)));
    Value text = capture(r, scope->b);
    memcpy(slots.data, r->stack.data + saved, (size_t)slots.size);
    return text;
}

/* The values stay on the stack until the caller pops them. */
static Value push_all(Render *r, const Node *n, ValueKind kind) {
    int64_t start = r->stack.size;
    for (; n; n = n->next) buffer_push(r->j, &r->stack, evaluate(r, n));
    return buffer_value(kind, (Buffer){r->stack.data + start, r->stack.size - start});
}

static Value with_more_keywords(Jinja *j, Value keywords, Value more) {
    if (more.kind != V_DICT) value_reject(j, more, "a dict after **");
    Buffer all = {0};
    for (int64_t i = 0; i < 2 * keywords.count; i++) buffer_push(j, &all, keywords.items[i]);
    for (int64_t i = 0; i < 2 * more.count; i++) {
        if (i % 2 == 0 &&
            (!value_text(j, more.items[i]).size || dict_find(j, keywords, more.items[i])))
            jinja_raise(j, "a keyword is empty or repeated");
        buffer_push(j, &all, more.items[i]);
    }
    return buffer_value(V_DICT, all);
}

/* A name that is called or whose attribute is read: the only uses that every value allows. */
static Value evaluate_subject(Render *r, const Node *n) {
    return n->kind == N_NAME ? r->slots[n->slot] : evaluate(r, n);
}

static Value attribute(Render *r, Value of, Bytes name) {
    return of.kind == V_LOOP ? loop_attribute(r, of.loop, name) : value_attribute(r->j, of, name);
}

static Value call(Render *r, const Node *n) {
    const Builtin *builtin = n->builtin;
    Value self = {0}, callee = {0};
    if (builtin) {
        self = evaluate(r, n->a);
    } else if (n->a->kind == N_ATTRIBUTE) {
        self = evaluate_subject(r, n->a->a);
        builtin = jinja_method(r->j, self, bytes_of(n->a->value));
        if (!builtin) callee = attribute(r, self, bytes_of(n->a->value));
    } else {
        callee = evaluate_subject(r, n->a);
    }
    if (callee.kind == V_FUNCTION) builtin = callee.function;
    if (callee.kind == V_METHOD) jinja_refuse(r->j, "calling a method apart from its object");
    if (!builtin && callee.kind != V_MACRO) value_reject(r->j, callee, "a function");
    int64_t start = r->stack.size;
    Value list = push_all(r, n->b, V_LIST), keywords = push_all(r, n->c, V_DICT);
    if (n->d) keywords = with_more_keywords(r->j, keywords, evaluate(r, n->d));
    r->j->line = n->line;
    Value result = builtin ? builtin_call(r->j, builtin, self, list, keywords)
                           : call_macro(r, callee.macro, list, keywords);
    r->stack.size = start;
    return result;
}

/* Expressions and statements */

static Value variable(Render *r, const Node *n) {
    /* These two read their scope's slots, so they must not outlive it. */
    Value v = r->slots[n->slot];
    if ((v.kind == V_MACRO && v.macro->is_inner) || (v.kind == V_LOOP && v.loop->filter))
        jinja_refuse(r->j, "this use of '%.*s'", QUOTE(bytes_of(n->value)));
    return v;
}

static Value collection(Render *r, const Node *n) {
    Buffer items = {0};
    for (const Node *item = n->a; item; item = item->next) {
        Value v = evaluate(r, item);
        if (n->value.kind == V_DICT)
            dict_put(r->j, &items, v, evaluate(r, item = item->next));
        else
            buffer_push(r->j, &items, v);
    }
    return buffer_value(n->value.kind, items);
}

static Value compare(Render *r, const Node *n) {
    Value left = evaluate(r, n->a);
    for (const Node *step = n->b; step; step = step->next) {
        Value right = evaluate(r, step->b);
        if (!value_operate(r->j, step->op, left, right).integer) return bool_value(false);
        left = right;
    }
    return bool_value(true);
}

static Value take_slice(Render *r, const Node *n) {
    const Node *parts[] = {n->a, n->b, n->c, n->d};
    Value v[COUNT(parts)] = {0};
    for (int i = 0; i < COUNT(parts); i++)
        if (parts[i]) v[i] = evaluate(r, parts[i]);
    return value_slice(r->j, v[0], v[1], v[2], v[3]);
}

static Value evaluate(Render *r, const Node *n) {
    Jinja *j = r->j;
    j->line = n->line;
    jinja_descend(j);
    Value v = n->value;
    switch (n->kind) {
    case N_NAME: v = variable(r, n); break;
    case N_COLLECTION: v = collection(r, n); break;
    case N_ATTRIBUTE: v = attribute(r, evaluate_subject(r, n->a), bytes_of(n->value)); break;
    case N_SLICE: v = take_slice(r, n); break;
    case N_CALL:
    case N_BUILTIN: v = call(r, n); break;
    case N_NEGATE: v = value_negate(j, evaluate(r, n->a)); break;
    case N_NOT: v = bool_value(!value_is_true(evaluate(r, n->a))); break;
    case N_AND:
    case N_OR:
        v = evaluate(r, n->a);
        if (value_is_true(v) == (n->kind == N_AND)) v = evaluate(r, n->b);
        break;
    case N_ITEM:
        v = evaluate(r, n->a);
        v = value_item(j, v, evaluate(r, n->b));
        break;
    case N_BINARY:
        v = evaluate(r, n->a);
        v = value_operate(j, n->op, v, evaluate(r, n->b));
        break;
    case N_COMPARE: v = compare(r, n); break;
    case N_CONDITIONAL: v = evaluate(r, value_is_true(evaluate(r, n->a)) ? n->b : n->c); break;
    case N_CAPTURE: v = capture(r, n->a); break;
    case N_MACRO: v = (Value){V_MACRO, .macro = n}; break;
    default: break; /* a constant */
    }
    j->depth--;
    return v;
}

static Flow execute(Render *r, const Node *n) {
    Flow flow = FLOW_ON;
    jinja_descend(r->j);
    for (; n && flow == FLOW_ON; n = n->next) {
        switch (n->kind) {
        case N_PRINT: value_print(r->j, &r->out, evaluate(r, n->a)); break;
        case N_SET: assign(r, n->b, evaluate(r, n->a)); break;
        case N_IF: flow = execute(r, value_is_true(evaluate(r, n->a)) ? n->b : n->c); break;
        case N_FOR: flow = run_loop(r, n); break;
        case N_BREAK: flow = FLOW_BREAK; break;
        case N_CONTINUE: flow = FLOW_CONTINUE; break;
        default: /* a scope */ enter_scope(r, n); flow = execute(r, n->b);
        }
    }
    r->j->depth--;
    return flow;
}

Bytes jinja_run(Jinja *j, const Node *root, Value variables) {
    Render r = {j, variables, jinja_allocate(j, root->end_slot * (int64_t)sizeof(Value))};
    buffer_reserve(j, &r.stack, 8 * sizeof(Value));
    buffer_reserve(j, &r.out, 1024);
    execute(&r, root);
    return (Bytes){r.out.data, r.out.size};
}
