/* data/documents.h: the text in a list of data files, streamed in bounded memory. */
#pragma once

#include "base/file.h"

/* A document arrives in one or more pieces of whole, valid UTF-8 characters, which may part in the
 * middle of a word. `last` marks its last piece, which may be empty. The text is only lent. */
typedef bool TextVisitor(void *context, Bytes text, bool last, Error *err);

/* Visits text files and JSONL in order, whatever their encoding and compression. A sample's prompt
 * and its answer count as two documents. Token files and records of ids are refused. */
bool documents_visit(const Strings *files, TextVisitor *visit, void *context, Error *err);
