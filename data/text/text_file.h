/* data/text/text_file.h: a text file as people save it, read in pieces as UTF-8.
 *
 * Gzip is unpacked, UTF-16 is converted, and a leading byte-order mark is dropped. Nothing else is
 * changed: line ends stay as they are. */
#pragma once

#include "data/unpack.h"

/* What to do about bytes that are not UTF-8. A model that reads bytes has no need to mind. */
typedef enum { BAD_UTF8_PASSES, BAD_UTF8_WARNS, BAD_UTF8_FAILS } Utf8Rule;

typedef struct TextFile TextFile;

/* Refuses what is evidently not text. */
TextFile *text_file_open(const char *path, Utf8Rule rule, Arena *arena, Error *err);

/* The piece is lent until the next call, and is empty only at the end. Under BAD_UTF8_FAILS it
 * holds whole characters. */
bool text_file_read(Bytes *piece, TextFile *file, Error *err);

/* How many of the file's stored bytes have been read. */
int64_t text_file_consumed(const TextFile *file);

/* Whether the file's own bytes, after any UTF-8 mark, are all that reading it as text
 * would give. */
bool text_file_is_plain(bool *is_plain, const char *path, Error *err);
