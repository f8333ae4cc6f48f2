/* data/text/documents.h: the text in data files, streamed in bounded memory. */
#pragma once

#include "data/text/text_file.h"

/* A stretch of a text file, or one record that is yet to be parsed. */
typedef struct {
    const char *path;
    int64_t line;     /* of a record; 0 for a stretch of text */
    int64_t consumed; /* of the file's stored bytes */
    Bytes text;       /* only lent; an empty stretch ends its file */
} Piece;

typedef bool PieceVisitor(void *context, const Piece *piece, Error *err);

/* By its name or, for a .json file, by its start. */
bool holds_records(const char *path);

/* Visits a file of text or of records. Records must be UTF-8 whatever the rule. */
bool pieces_visit(const char *path, Utf8Rule rule, PieceVisitor *visit, void *context, Error *err);

/* Puts the piece's file and line before the message in `err`, and returns false. */
bool fail_in_piece(const Piece *piece, Error *err);

/* A document arrives in one or more pieces of whole, valid UTF-8 characters, which may part in the
 * middle of a word. `last` marks its last piece, which may be empty. The text is only lent. */
typedef bool TextVisitor(void *context, Bytes text, bool last, Error *err);

/* Visits text files and JSONL in order, whatever their encoding and compression. A sample's prompt
 * and its answer count as two documents. Token files and records of ids are refused. */
bool documents_visit(const Strings *files, TextVisitor *visit, void *context, Error *err);
