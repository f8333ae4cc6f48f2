/* data/jinja/state.h: the memory, limits and errors of one parse or one render.
 *
 * Nearly every operation on a value can raise, as in Python. So an error here does not return: it
 * jumps to `exit` in jinja.c. Nothing leaks, because all memory belongs to `arena`. */
#pragma once

#include <setjmp.h>

#include "base/arena.h"
#include "base/text.h"

enum { JINJA_MAX_DEPTH = 500 }; /* of recursion in C, at under a kilobyte a level */

/* Growing never frees the old bytes, so pointers into a buffer stay valid. */
typedef struct {
    char *data;
    int64_t size, capacity;
} Buffer;

typedef struct {
    Arena *arena;
    Buffer chunk;          /* allocations are carved from this */
    int64_t steps, memory; /* what is left of each limit */
    int depth, line;
    const int64_t *now; /* the variable __now, if there is one */
    Error *err;
    jmp_buf exit;
} Jinja;

/* An error that jinja2 would raise too, or a limit. */
_Noreturn PRINTF_LIKE(2) void jinja_raise(Jinja *j, const char *format, ...);

/* The arguments name something that this interpreter lacks. */
_Noreturn PRINTF_LIKE(2) void jinja_refuse(Jinja *j, const char *format, ...);

/* The arguments for "%.*s" that quote a name. */
#define QUOTE(bytes) (int)((bytes).size < 80 ? (bytes).size : 80), (bytes).data

/* A step is some nanoseconds of work: a node, an item, a character, or a few bytes in bulk. */
static inline void jinja_spend(Jinja *j, int64_t steps) {
    if ((j->steps -= steps) < 0) jinja_raise(j, "the template takes too many steps");
}

static inline void jinja_scan(Jinja *j, int64_t bytes) {
    jinja_spend(j, 1 + bytes / 16);
}

/* Every recursion passes here, and lowers j->depth on its way back. */
static inline void jinja_descend(Jinja *j) {
    if (++j->depth > JINJA_MAX_DEPTH) jinja_raise(j, "the template or its data nest too deeply");
    jinja_spend(j, 1);
}

void *jinja_allocate(Jinja *j, int64_t size); /* zeroed */

void buffer_reserve(Jinja *j, Buffer *buffer, int64_t more);
void buffer_add(Jinja *j, Buffer *buffer, Bytes bytes);
void buffer_add_character(Jinja *j, Buffer *buffer, int32_t point);

static inline void buffer_add_text(Jinja *j, Buffer *buffer, const char *text) {
    buffer_add(j, buffer, literal(text));
}

static inline bool same_text(Bytes a, Bytes b) {
    return a.size == b.size && memcmp(a.data, b.data, (size_t)a.size) == 0;
}

static inline bool spells(Bytes bytes, const char *text) {
    return (!bytes.size || *bytes.data == *text) && same_text(bytes, literal(text));
}

/* Whether `word` is one of `words`, which have a space between them. */
bool is_among(Bytes word, const char *words);

/* The code point that starts, or ends, at *at, which moves over it. A stray byte is U+FFFD. */
int32_t point_after(Bytes text, int64_t *at);
int32_t point_before(Bytes text, int64_t *at);

bool is_python_space(int32_t point);

/* Python's strip: of `characters`, or of white space if that is NULL. */
enum { STRIP_LEFT = 1, STRIP_RIGHT = 2, STRIP_BOTH = 3 };
Bytes jinja_strip(Jinja *j, Bytes text, const Bytes *characters, int sides);
