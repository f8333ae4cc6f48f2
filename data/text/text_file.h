/* data/text/text_file.h: reads a text file in pieces, as UTF-8.
 *
 * Gzip and zstd are unpacked. A byte-order mark names the encoding and is dropped, and iconv
 * converts UTF-16. Nothing else is changed: line ends stay as they are. */
#pragma once

#include "data/unpack.h"

/* What to do about invalid UTF-8. A model that reads bytes can accept it. */
typedef enum { BAD_UTF8_PASSES, BAD_UTF8_WARNS, BAD_UTF8_FAILS } Utf8Rule;

typedef struct TextFile TextFile;

/* Refuses what is evidently not text. */
TextFile *text_file_open(const char *path, Utf8Rule rule, Arena *arena, Error *err);

/* The piece is valid until the next call, and is empty only at the end of the file. Under
 * BAD_UTF8_FAILS it holds whole characters. */
bool text_file_read(Bytes *piece, TextFile *file, Error *err);

/* How many of the file's stored bytes have been read. */
int64_t text_file_consumed(const TextFile *file);

/* Whether the file needs no decompression or conversion, and so can be mapped as text. */
bool text_file_is_plain(bool *is_plain, const char *path, Error *err);
