/* data/jinja/syntax.h: a template's way from source to text.
 *
 *   source --lex.c--> tokens --parse.c--> tree --scopes.c--> tree with slots --render.c--> text */
#pragma once

#include "data/jinja/builtins.h"

typedef enum {
    T_END,
    T_TEXT,
    T_CONSTANT,
    T_NAME,
    T_SYMBOL, /* an operator, a bracket, or one of {{ }} {% %} */
} LexemeKind;

typedef struct {
    LexemeKind kind;
    int line;
    Value value; /* for all but a number, a string */
} Lexeme;

/* What each kind keeps in a node's children. Children in the plural are linked by `next`. */
typedef enum {
    N_CONSTANT,
    N_NAME,        /* a: a parameter's default */
    N_COLLECTION,  /* a: items, or keys and values; value.kind says which collection */
    N_ATTRIBUTE,   /* a.value */
    N_ITEM,        /* a[b] */
    N_SLICE,       /* a[b:c:d] */
    N_CALL,        /* a(b: arguments, c: keywords and their values, **d) */
    N_BUILTIN,     /* a|filter(b, c, **d), or a is test(b, c, **d) */
    N_NEGATE,      /* -a */
    N_NOT,         /* not a */
    N_AND,         /* a and b */
    N_OR,          /* a or b */
    N_BINARY,      /* a op b */
    N_COMPARE,     /* a, then b: comparisons, each an N_BINARY without its a */
    N_CONDITIONAL, /* b if a else c */
    N_CAPTURE,     /* the text that the scope a prints */
    N_MACRO,       /* a: its scope */
    N_PRINT,       /* a */
    N_IF,          /* if a, b: statements, else c: statements */
    N_FOR,         /* over a; the scopes b: body, c: else, d: filter */
    N_SET,         /* b = a */
    N_BREAK,
    N_CONTINUE,
    N_SCOPE, /* a: parameters, b: statements or a filter's condition */
} NodeKind;

/* A name that belongs to a scope, and what it holds when the scope is entered. */
typedef struct Variable {
    Bytes name;
    int64_t slot;
    enum { STARTS_UNDEFINED, STARTS_AS_GLOBAL, STARTS_AS_OUTER } start;
    int64_t outer_slot;
    struct Variable *next;
} Variable;

typedef struct Node {
    NodeKind kind;
    int line;
    Operator op;
    bool is_inner; /* a macro that is defined in a loop, block or macro */
    Value value;   /* a constant, or a name */
    struct Node *a, *b, *c, *d, *next;
    const Builtin *builtin;
    Variable *variables;    /* a scope's */
    int64_t slot, end_slot; /* a name's slot, or those of a scope and of all scopes in it */
} Node;

const Lexeme *jinja_lex(Jinja *j, Bytes source);
Node *jinja_build_tree(Jinja *j, const Lexeme *tokens); /* a scope */
void jinja_assign_slots(Jinja *j, Node *root);
Bytes jinja_run(Jinja *j, const Node *root, Value variables);
