/* Gives every name a slot, by jinja2's rules.
 *
 * The template, each pass of a loop, a macro and a block are scopes; an `if` is not. A name that a
 * scope sets is its own throughout, and starts as a copy of the outer one, which never changes. A
 * name that no outer scope mentions comes from the caller's variables, unless its first mention
 * sets it for certain: then it is undefined until that point. */
#include "data/jinja/syntax.h"

typedef struct Scope {
    Jinja *j;
    Node *node;
    const struct Scope *outer;
} Scope;

static const Variable *find(const Scope *s, Bytes name) {
    for (; s; s = s->outer)
        for (const Variable *v = s->node->variables; v; v = v->next) {
            jinja_scan(s->j, name.size);
            if (same_text(v->name, name)) return v;
        }
    return NULL;
}

typedef enum { READS, MAY_SET, SETS } Mention;

static void mention(const Scope *s, Bytes name, Mention how) {
    const Variable *seen = find(s, name);
    if (seen && (how == READS || seen->slot >= s->node->slot)) return;
    Variable *v = jinja_allocate(s->j, sizeof *v);
    *v = (Variable){name, s->node->end_slot++, .next = s->node->variables};
    v->start = seen ? STARTS_AS_OUTER : how == SETS ? STARTS_UNDEFINED : STARTS_AS_GLOBAL;
    if (seen) v->outer_slot = seen->slot;
    s->node->variables = v;
}

static void declare_targets(const Scope *s, const Node *n, Mention how) {
    for (; n; n = n->next)
        if (n->kind == N_NAME)
            mention(s, bytes_of(n->value), how);
        else
            declare_targets(s, n->a, n->kind == N_ATTRIBUTE ? READS : how);
}

/* Finds the scope's own names. Inner scopes wait until all of those are known. */
static void declare(const Scope *s, const Node *n, bool in_branch) {
    jinja_descend(s->j);
    for (; n; n = n->next) {
        if (n->kind == N_SCOPE) continue;
        s->j->line = n->line;
        if (n->kind == N_NAME) mention(s, bytes_of(n->value), READS);
        declare(s, n->a, in_branch);
        if (n->kind == N_SET) declare_targets(s, n->b, in_branch ? MAY_SET : SETS);
        declare(s, n->b, in_branch || n->kind == N_IF);
        declare(s, n->c, in_branch || n->kind == N_IF);
        declare(s, n->d, in_branch);
    }
    s->j->depth--;
}

static void enter(Jinja *j, Node *node, const Scope *outer);

static void bind(const Scope *s, Node *n) {
    jinja_descend(s->j);
    for (; n; n = n->next) {
        if (n->kind == N_SCOPE) {
            enter(s->j, n, s);
            s->node->end_slot = n->end_slot;
            continue;
        }
        const Variable *variable = n->kind == N_NAME ? find(s, bytes_of(n->value)) : NULL;
        if (variable) n->slot = variable->slot;
        n->is_inner = s->outer != NULL;
        bind(s, n->a), bind(s, n->b), bind(s, n->c), bind(s, n->d);
    }
    s->j->depth--;
}

static void enter(Jinja *j, Node *node, const Scope *outer) {
    Scope s = {j, node, outer};
    node->slot = node->end_slot = outer ? outer->node->end_slot : 0;
    declare_targets(&s, node->a, SETS);
    declare(&s, node->a, false); /* the parameters' defaults */
    declare(&s, node->b, false);
    bind(&s, node->a);
    bind(&s, node->b);
}

void jinja_assign_slots(Jinja *j, Node *root) {
    enter(j, root, NULL);
}
