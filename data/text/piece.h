/* data/text/piece.h: what the reader of any format hands on. */
#pragma once

#include "base/error.h"
#include "base/text.h"

enum {
    MAX_RECORD_BYTES = 64 << 20,
    LARGE_RECORD_BYTES = 1 << 20, /* a shorter one cannot take much memory to parse */
};

/* A chunk of a text file, or one record, as a JSON object that has not been parsed yet. */
typedef struct {
    const char *path;
    int64_t line;     /* where a record starts, or its row in Parquet; 0 for a chunk of text */
    int64_t consumed; /* bytes read from the disk, for showing progress */
    Bytes text;       /* borrowed; an empty chunk ends the file */
} Piece;

typedef bool PieceVisitor(void *context, const Piece *piece, Error *err);
