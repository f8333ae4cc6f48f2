/* Builds the tree by recursive descent, with jinja2's grammar. From loosest to tightest:
 *
 *   if else,  or,  and,  not,  comparisons,  + -,  ~,  * / // %,  | is,  unary -,  . [] () */
#include "data/jinja/syntax.h"

typedef struct {
    Jinja *j;
    const Lexeme *at;
    bool in_loop; /* where break and continue are allowed */
} Parser;

static bool sees(const Parser *p, const char *words) {
    return p->at->kind >= T_NAME && is_among(bytes_of(p->at->value), words);
}

static Value take(Parser *p) {
    p->j->line = p->at->line;
    return (p->at++)->value;
}

static bool accept(Parser *p, const char *word) {
    if (!sees(p, word)) return false;
    take(p);
    return true;
}

static _Noreturn void unexpected(Parser *p, const char *wanted) {
    p->j->line = p->at->line;
    if (sees(p, "** * recursive")) jinja_refuse(p->j, "'%.*s' here", QUOTE(bytes_of(p->at->value)));
    Value found = value_string(p->j, p->at->value);
    jinja_raise(p->j, "expected %s, but found '%.*s'", wanted, QUOTE(bytes_of(found)));
}

static void require(Parser *p, const char *word) {
    if (!accept(p, word)) unexpected(p, word);
}

static Value take_name(Parser *p) {
    if (p->at->kind != T_NAME) unexpected(p, "a name");
    return take(p);
}

static Node *node(Parser *p, NodeKind kind, Node *a, Node *b) {
    Node *n = jinja_allocate(p->j, sizeof *n);
    *n = (Node){kind, p->j->line, .a = a, .b = b};
    return n;
}

static Node *with_value(Node *n, Value value) {
    n->value = value;
    return n;
}

static Node *constant(Parser *p, Value value) {
    return with_value(node(p, N_CONSTANT, NULL, NULL), value);
}

/* Puts `n` at a list's end, and returns the new end. */
static Node **append(Node **end, Node *n) {
    *end = n;
    return &n->next;
}

/* Whether a list in brackets has another item. A comma may follow the last one. */
static bool continues(Parser *p, bool is_first, const char *close) {
    if (!is_first && !sees(p, close)) require(p, ",");
    return !accept(p, close);
}

/* Expressions */

static Node *expression(Parser *p);

/* One item, or a tuple if there is a comma. */
static Node *tuple(Parser *p, Node *(*item)(Parser *)) {
    Node *first = item(p), **end = &first->next;
    if (!sees(p, ",")) return first;
    while (accept(p, ",") && !sees(p, ") }} %}")) end = append(end, item(p));
    return with_value(node(p, N_COLLECTION, first, NULL), (Value){V_TUPLE});
}

static Node *collection(Parser *p, ValueKind kind, const char *close) {
    Node *n = with_value(node(p, N_COLLECTION, NULL, NULL), (Value){kind});
    for (Node **end = &n->a; continues(p, end == &n->a, close);) {
        end = append(end, expression(p));
        if (kind != V_DICT) continue;
        require(p, ":");
        end = append(end, expression(p));
    }
    return n;
}

static Node *primary(Parser *p) {
    if (accept(p, "true True")) return constant(p, bool_value(true));
    if (accept(p, "false False")) return constant(p, bool_value(false));
    if (accept(p, "none None")) return constant(p, (Value){V_NONE});
    if (accept(p, "[")) return collection(p, V_LIST, "]");
    if (accept(p, "{")) return collection(p, V_DICT, "}");
    if (accept(p, "(")) {
        if (sees(p, ")")) return collection(p, V_TUPLE, ")");
        Node *inner = tuple(p, expression);
        require(p, ")");
        return inner;
    }
    if (p->at->kind != T_NAME && p->at->kind != T_CONSTANT) unexpected(p, "an expression");
    bool is_name = p->at->kind == T_NAME;
    Value value = take(p);
    if (is_name && is_among(bytes_of(value), "self caller varargs kwargs"))
        jinja_refuse(p->j, "the special name '%.*s'", QUOTE(bytes_of(value)));
    if (is_name) return with_value(node(p, N_NAME, NULL, NULL), value);
    while (value.kind == V_STRING && p->at->kind == T_CONSTANT && p->at->value.kind == V_STRING)
        value = value_operate(p->j, OP_ADD, value, take(p));
    if (value.kind == V_STRING) value.room = NULL; /* no render may write to the template */
    return constant(p, value);
}

/* After the opening bracket. */
static Node *arguments(Parser *p, Node *call) {
    Node **listed = &call->b, **named = &call->c;
    while (continues(p, !call->b && !call->c && !call->d, ")")) {
        if (call->d) jinja_refuse(p->j, "arguments after **");
        if (accept(p, "**")) {
            call->d = expression(p);
        } else if (p->at->kind == T_NAME && p->at[1].kind == T_SYMBOL &&
                   spells(bytes_of(p->at[1].value), "=")) {
            for (const Node *key = call->c; key; key = key->next->next)
                if (value_equals(p->j, key->value, p->at->value)) unexpected(p, "a new keyword");
            named = append(named, constant(p, take(p)));
            take(p);
            named = append(named, expression(p));
        } else {
            if (call->c) unexpected(p, "a keyword");
            listed = append(listed, expression(p));
        }
    }
    return call;
}

static Node *subscript(Parser *p, Node *of) {
    Node *n = node(p, N_ITEM, of, sees(p, ":") ? NULL : expression(p));
    if (accept(p, ":")) {
        n->kind = N_SLICE;
        if (!sees(p, ": ]")) n->c = expression(p);
        if (accept(p, ":") && !sees(p, "]")) n->d = expression(p);
    }
    if (sees(p, ",")) jinja_refuse(p->j, "commas in a subscript");
    require(p, "]");
    return n;
}

static Node *postfix(Parser *p, Node *n) {
    for (;;) {
        if (accept(p, "["))
            n = subscript(p, n);
        else if (accept(p, "("))
            n = arguments(p, node(p, N_CALL, n, NULL));
        else if (!accept(p, "."))
            return n;
        else if (p->at->value.kind == V_INT)
            n = node(p, N_ITEM, n, constant(p, take(p)));
        else
            n = with_value(node(p, N_ATTRIBUTE, n, NULL), take_name(p));
    }
}

static Node *filter_or_test(Parser *p, const Builtin *table, Node *subject) {
    Node *n = node(p, N_BUILTIN, subject, NULL);
    n->builtin = builtin_need(p->j, table, bytes_of(take_name(p)));
    if (accept(p, "(")) return arguments(p, n);
    bool follows = p->at->kind == T_NAME || p->at->kind == T_CONSTANT || sees(p, "[ {");
    if (table == JINJA_TESTS && follows && !sees(p, "else or and")) { /* as in `x is eq 1` */
        if (sees(p, "is")) unexpected(p, "the test's end");
        n->b = postfix(p, primary(p));
    }
    return n;
}

static Node *signed_term(Parser *p) {
    jinja_descend(p->j);
    Node *n;
    if (accept(p, "-")) {
        n = node(p, N_NEGATE, signed_term(p), NULL);
    } else if (accept(p, "+")) {
        n = node(p, N_NEGATE, node(p, N_NEGATE, signed_term(p), NULL), NULL);
    } else {
        n = postfix(p, primary(p));
    }
    p->j->depth--;
    return n;
}

static Node *filtered_term(Parser *p) {
    for (Node *n = signed_term(p);;) {
        if (accept(p, "|"))
            n = filter_or_test(p, JINJA_FILTERS, n);
        else if (accept(p, "("))
            n = arguments(p, node(p, N_CALL, n, NULL));
        else if (!accept(p, "is"))
            return n;
        else if (accept(p, "not"))
            n = node(p, N_NOT, filter_or_test(p, JINJA_TESTS, n), NULL);
        else
            n = filter_or_test(p, JINJA_TESTS, n);
    }
}

static Operator take_operator(Parser *p) {
    static const char *const SPELLINGS[] = {
        "+", "-", "*", "/", "//", "%", "~", "==", "!=", "<", "<=", ">", ">=", "in", "not"};
    int op = 0;
    while (op < OP_NOT_IN && !sees(p, SPELLINGS[op])) op++;
    take(p);
    if (op == OP_NOT_IN) require(p, "in");
    return (Operator)op;
}

static Node *binary(Parser *p, int level) {
    static const char *const LEVELS[] = {"+ -", "~", "* / // %"};
    if (level == COUNT(LEVELS)) return filtered_term(p);
    Node *n = binary(p, level + 1);
    while (sees(p, LEVELS[level])) {
        n = node(p, N_BINARY, n, NULL);
        n->op = take_operator(p);
        n->b = binary(p, level + 1);
    }
    return n;
}

static Node *comparison(Parser *p) {
    Node *first = binary(p, 0), *others = NULL;
    for (Node **end = &others; sees(p, "== != < <= > >= in not");) {
        Node *n = node(p, N_BINARY, NULL, NULL);
        n->op = take_operator(p);
        n->b = binary(p, 0);
        end = append(end, n);
    }
    return others ? node(p, N_COMPARE, first, others) : first;
}

static Node *negation(Parser *p) {
    jinja_descend(p->j);
    Node *n = accept(p, "not") ? node(p, N_NOT, negation(p), NULL) : comparison(p);
    p->j->depth--;
    return n;
}

static Node *conjunction(Parser *p) {
    Node *n = negation(p);
    while (accept(p, "and")) n = node(p, N_AND, n, negation(p));
    return n;
}

static Node *disjunction(Parser *p) {
    Node *n = conjunction(p);
    while (accept(p, "or")) n = node(p, N_OR, n, conjunction(p));
    return n;
}

static Node *expression(Parser *p) {
    jinja_descend(p->j);
    Node *n = disjunction(p);
    while (accept(p, "if")) {
        n = node(p, N_CONDITIONAL, disjunction(p), n);
        n->c = accept(p, "else") ? expression(p)
                                 : constant(p, undefined_value(literal("an 'if' without 'else'")));
    }
    p->j->depth--;
    return n;
}

/* Statements */

static Node *statements(Parser *p, const char *ends);

/* From the end of a tag up to the next one among `ends`, whose name is not yet taken. */
static Node *body(Parser *p, const char *ends) {
    accept(p, ":");
    require(p, "%}");
    return statements(p, ends);
}

/* A scope whose statements cannot leave a loop around it. */
static Node *closed_scope(Parser *p, Node *parameters, const char *end) {
    bool in_loop = p->in_loop;
    p->in_loop = false;
    Node *scope = node(p, N_SCOPE, parameters, body(p, end));
    p->in_loop = in_loop;
    require(p, end);
    return scope;
}

static void check_target(Parser *p, const Node *n) {
    if (n->kind == N_NAME && spells(bytes_of(n->value), "loop"))
        jinja_refuse(p->j, "setting 'loop'");
    if (n->kind == N_NAME) return;
    if (n->kind != N_COLLECTION || n->value.kind != V_TUPLE)
        jinja_raise(p->j, "only names can be set");
    for (const Node *part = n->a; part; part = part->next) check_target(p, part);
}

static Node *target(Parser *p) {
    Node *n = primary(p);
    check_target(p, n);
    return n;
}

static Node *target_or_member(Parser *p) {
    Node *n = target(p);
    if (n->kind != N_NAME || !accept(p, ".")) return n;
    return with_value(node(p, N_ATTRIBUTE, n, NULL), take_name(p));
}

static Node *if_tag(Parser *p) {
    jinja_descend(p->j);
    Node *n = node(p, N_IF, tuple(p, disjunction), NULL);
    n->b = body(p, "elif else endif");
    if (accept(p, "elif")) {
        n->c = if_tag(p);
    } else {
        if (accept(p, "else")) n->c = body(p, "endif");
        require(p, "endif");
    }
    p->j->depth--;
    return n;
}

static Node *for_tag(Parser *p) {
    Parser again = *p; /* the filter has a scope, and so a target, of its own */
    Node *loop = with_value(node(p, N_NAME, NULL, NULL), string_value(literal("loop")));
    loop->next = tuple(p, target);
    require(p, "in");
    Node *n = node(p, N_FOR, tuple(p, disjunction), NULL);
    if (accept(p, "if")) {
        Node *own_target = tuple(&again, target);
        n->d = node(p, N_SCOPE, own_target, expression(p));
    }
    p->in_loop = true;
    n->b = node(p, N_SCOPE, loop, body(p, "else endfor"));
    p->in_loop = again.in_loop;
    if (accept(p, "else")) n->c = node(p, N_SCOPE, NULL, body(p, "endfor"));
    require(p, "endfor");
    return n;
}

/* The text of a block, through the filters that its tag names. */
static Node *capture(Parser *p, bool starts_with_filter, const char *end) {
    Node *text = node(p, N_CAPTURE, NULL, NULL), *n = text;
    while ((starts_with_filter && n == text) || accept(p, "|")) {
        const Lexeme *start = p->at;
        n = filter_or_test(p, JINJA_FILTERS, n);
        for (start++; start < p->at; start++) /* jinja2 would look it up inside the block */
            if (start->kind == T_NAME &&
                !is_among(bytes_of(start->value), "true false True False") &&
                !(start[1].kind == T_SYMBOL && spells(bytes_of(start[1].value), "=")))
                jinja_refuse(p->j, "variables in the filter of a block");
    }
    text->a = closed_scope(p, NULL, end);
    return n;
}

static Node *set_tag(Parser *p) {
    Node *to = tuple(p, target_or_member);
    return node(p, N_SET, accept(p, "=") ? tuple(p, expression) : capture(p, false, "endset"), to);
}

static Node *macro_tag(Parser *p) {
    Node *name = target(p), *parameters = NULL;
    if (name->kind != N_NAME) unexpected(p, "a name");
    require(p, "(");
    for (Node **end = &parameters; continues(p, !parameters, ")");) {
        Node *parameter = target(p);
        if (parameter->kind != N_NAME) unexpected(p, "a name");
        if (accept(p, "=")) parameter->a = expression(p);
        for (const Node *earlier = parameters; earlier; earlier = earlier->next)
            if ((earlier->a && !parameter->a) ||
                value_equals(p->j, earlier->value, parameter->value))
                jinja_raise(p->j, "a parameter is repeated, or needs a default");
        end = append(end, parameter);
    }
    Node *macro = node(p, N_MACRO, closed_scope(p, parameters, "endmacro"), NULL);
    return node(p, N_SET, with_value(macro, name->value), name);
}

static Node *tag(Parser *p) {
    if (accept(p, "if")) return if_tag(p);
    if (accept(p, "for")) return for_tag(p);
    if (accept(p, "set")) return set_tag(p);
    if (accept(p, "macro")) return macro_tag(p);
    if (accept(p, "filter")) return node(p, N_PRINT, capture(p, true, "endfilter"), NULL);
    if (accept(p, "generation")) return closed_scope(p, NULL, "endgeneration");
    if (p->in_loop && accept(p, "break")) return node(p, N_BREAK, NULL, NULL);
    if (p->in_loop && accept(p, "continue")) return node(p, N_CONTINUE, NULL, NULL);
    Bytes name = bytes_of(take_name(p));
    if (bytes_start_with(name, "end") || is_among(name, "else elif"))
        jinja_raise(p->j, "'%.*s' is out of place", QUOTE(name));
    jinja_refuse(p->j, "the tag '%.*s'%s", QUOTE(name),
                 is_among(name, "break continue") ? " here" : "");
}

static Node *statements(Parser *p, const char *ends) {
    jinja_descend(p->j);
    Node *first = NULL;
    for (Node **end = &first; *ends || p->at->kind != T_END;) {
        if (p->at->kind == T_TEXT) {
            end = append(end, node(p, N_PRINT, constant(p, take(p)), NULL));
        } else if (accept(p, "{{")) {
            end = append(end, node(p, N_PRINT, tuple(p, expression), NULL));
            require(p, "}}");
        } else {
            if (!accept(p, "{%")) unexpected(p, ends);
            if (sees(p, ends)) break;
            end = append(end, tag(p));
            require(p, "%}");
        }
    }
    p->j->depth--;
    return first;
}

Node *jinja_build_tree(Jinja *j, const Lexeme *tokens) {
    Parser p = {j, tokens};
    return node(&p, N_SCOPE, NULL, statements(&p, ""));
}
