/* train/cli/report/markup.h: the one way in which users' text enters a page or a plot. */
#pragma once

#include <stdio.h>

#include "base/arena.h"
#include "base/text.h"

/* Any bytes, as text that is safe in HTML and in XML, in an element or a quoted attribute. Control
 * codes become their pictures, and whatever is not a printable character becomes U+FFFD. */
void put_escaped(FILE *out, const char *text);

/* Text for a plot, where nothing wraps: a long one loses its middle. */
typedef struct {
    char text[256]; /* not yet escaped */
    double width;   /* in pixels; meant to be enough for any usual font */
} Label;

Label label_of(const char *text);

/* Collects what is written to `out`, so that only the end needs a check. */
typedef struct {
    FILE *out;
    char *data;
    size_t size;
} Draft;

Draft *draft_open(Arena *arena, Error *err);
bool draft_finish(Bytes *text, Draft *draft, Error *err);
