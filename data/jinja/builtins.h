/* data/jinja/builtins.h: the filters, tests, methods and global functions. Each is a table's row.
 */
#pragma once

#include "data/jinja/value.h"

enum { MAX_PARAMETERS = 4 };

typedef struct {
    Value self;                /* what is filtered or tested, or a method's object */
    Value list, keywords;      /* the arguments as they were written: a list and a dict */
    Value arg[MAX_PARAMETERS]; /* the same by parameter, V_ABSENT where one was left out */
    int variant;
} Call;

typedef struct Builtin {
    const char *name;
    Value (*run)(Jinja *j, const Call *call);
    int variant; /* tells apart the rows that share a function */
    /* "*" takes any arguments. A parameter named "" cannot be given as a keyword. */
    const char *parameters[MAX_PARAMETERS];
    int required;
} Builtin;

/* Each table ends with a row of zeros. */
extern const Builtin JINJA_FILTERS[], JINJA_TESTS[], JINJA_GLOBALS[];

/* builtins.c */
const Builtin *builtin_find(const Builtin *table, Bytes name);
const Builtin *builtin_need(Jinja *j, const Builtin *table, Bytes name); /* a filter or a test */
Value builtin_call(Jinja *j, const Builtin *builtin, Value self, Value list, Value keywords);

/* methods.c */
bool jinja_has_method(Jinja *j, Value v, Bytes name);       /* in Python */
const Builtin *jinja_method(Jinja *j, Value v, Bytes name); /* NULL if Python has none either */
int64_t jinja_find(Jinja *j, Bytes text, Bytes part);       /* in bytes, or -1 */

typedef enum { CASE_LOWER, CASE_UPPER, CASE_CAPITALIZE, CASE_TITLE, CASE_TITLE_FILTER } Case;
Value jinja_change_case(Jinja *j, Bytes text, Case to);
Value jinja_replace(Jinja *j, Bytes text, Bytes old, Bytes new, int64_t limit);
Value jinja_split_lines(Jinja *j, Bytes text);
