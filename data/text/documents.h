/* data/text/documents.h: the text in data files, streamed in bounded memory. */
#pragma once

#include "data/text/piece.h"
#include "data/text/record.h"
#include "data/text/text_file.h"

/* Visits a file of text or of records. Records must be UTF-8 whatever the rule. */
bool pieces_visit(const char *path, Utf8Rule rule, PieceVisitor *visit, void *context, Error *err);

/* The same for --data-rules 1, which takes a sheet for text. */
bool pieces_visit_by_first_rules(const char *path, Utf8Rule rule, PieceVisitor *visit,
                                 void *context, Error *err);

/* Puts the piece's file and line before the message in `err`, and returns false. */
bool fail_in_piece(const Piece *piece, Error *err);

/* A document arrives in pieces of whole, valid UTF-8 characters, which may split a word. `last`
 * marks the final piece, which may be empty. The text is valid only during the call. */
typedef bool TextVisitor(void *context, Bytes text, bool last, Error *err);

/* Visits text files and records in order, whatever their encoding and compression. A sample's
 * prompt and its answer count as two documents. Token files and records of ids are refused. */
bool documents_visit(const Strings *files, const RecordRules *records, TextVisitor *visit,
                     void *context, Error *err);
