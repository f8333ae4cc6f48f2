/* data/text/documents.h: the text in data files, streamed in bounded memory. */
#pragma once

#include "data/text/record.h"
#include "data/text/text_file.h"

/* A chunk of a text file, or one record that has not been parsed yet. */
typedef struct {
    const char *path;
    int64_t line;     /* of a record; 0 for a chunk of text */
    int64_t consumed; /* bytes read from the disk, for showing progress */
    Bytes text;       /* borrowed; an empty chunk ends the file */
} Piece;

typedef bool PieceVisitor(void *context, const Piece *piece, Error *err);

/* Judges by the file's name or, for a .json file, by its start. */
bool holds_records(const char *path);

/* Visits a file of text or of records. Records must be UTF-8 whatever the rule. */
bool pieces_visit(const char *path, Utf8Rule rule, PieceVisitor *visit, void *context, Error *err);

/* Puts the piece's file and line before the message in `err`, and returns false. */
bool fail_in_piece(const Piece *piece, Error *err);

/* A document arrives in pieces of whole, valid UTF-8 characters, which may split a word. `last`
 * marks the final piece, which may be empty. The text is valid only during the call. */
typedef bool TextVisitor(void *context, Bytes text, bool last, Error *err);

/* Visits text files and JSONL in order, whatever their encoding and compression. A sample's prompt
 * and its answer count as two documents. Token files and records of ids are refused. */
bool documents_visit(const Strings *files, const RecordRules *records, TextVisitor *visit,
                     void *context, Error *err);
