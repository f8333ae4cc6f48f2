/* train/cli/report/markup.h: puts a user's text, such as a path, safely into HTML or SVG. */
#pragma once

#include <stdio.h>

#include "base/arena.h"
#include "base/text.h"

/* Writes any bytes as text that is safe in an element or a quoted attribute. Control codes become
 * Unicode's symbols for them, and anything else that is not printable becomes U+FFFD. */
void put_escaped(FILE *out, const char *text);

/* Text for a plot. SVG does not wrap lines, so a long text has its middle cut out. */
typedef struct {
    char text[256]; /* not yet escaped */
    double width;   /* in pixels; an estimate that is enough for the usual fonts */
} Label;

Label label_of(const char *text);

/* An in-memory file. Writes to `out` need no checks, because draft_finish reports any failure. */
typedef struct {
    FILE *out;
    char *data;
    size_t size;
} Draft;

Draft *draft_open(Arena *arena, Error *err);
bool draft_finish(Bytes *text, Draft *draft, Error *err);
