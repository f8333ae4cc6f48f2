/* data/text/json_lines.h: finds the objects in JSONL, or in a JSON array, without parsing them.
 *
 * That takes one quick pass, and leaves the slow part, parsing, to many threads. An object may
 * span lines. */
#pragma once

#include "data/text/text_file.h"

typedef struct JsonLines JsonLines;

/* `path` is for messages. */
JsonLines *json_lines_open(TextFile *file, const char *path, Arena *arena, Error *err);

/* The next object's text, lent until the next call and empty at the end, and its first line. */
bool json_lines_next(Bytes *object, int64_t *line, JsonLines *lines, Error *err);
