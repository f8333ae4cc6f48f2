/* data/bpe/scan.h: a cursor over JSON, for the two long tables of a tokenizer.json.
 *
 * Jansson reads the rest of the file. It would build an object for each of the tables' million
 * strings, and it refuses a key that holds NUL, which a token may. Each call skips white space, and
 * returns false at anything that it does not expect. */
#pragma once

#include "data/bpe/containers.h"

typedef struct {
    Bytes text; /* valid UTF-8 */
    int64_t at;
} Scanner;

/* Takes this character if it is next. */
bool scan_mark(Scanner *s, char mark);

/* Writes the unescaped string at *store, and advances *store. The result is never longer than
 * its form in the file. */
bool scan_string(Bytes *out, Scanner *s, char **store);

/* A whole number from 0 to `limit` - 1. */
bool scan_index(int32_t *out, Scanner *s, int32_t limit);

/* Passes over a value, checking only that its strings and brackets end. */
bool scan_skip(Scanner *s);

/* From the start of an object, advances to the value of this member. */
bool scan_to_member(Scanner *s, const char *key);

int64_t scan_line(const Scanner *s);
