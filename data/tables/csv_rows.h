/* data/tables/csv_rows.h: splits delimited text into rows of cells, through libcsv. */
#pragma once

#include <csv.h>

#include "base/vector.h"
#include "data/text/text_file.h"

enum { MAX_COLUMNS = 1 << 14 }; /* as in Excel */

typedef struct {
    char delimiter;
    bool is_padded; /* spaces stand around the cells, and are no part of them */
} Dialect;

typedef struct {
    /* The latest row that is not blank: */
    int64_t line;  /* where it starts */
    int64_t cells; /* 0 at the end of the text */
    char ending;   /* '\n' or '\r'; 0 if the text ends with it */

    const char *path;
    TextFile *file;
    Bytes rest; /* the unread part of the file's latest piece */
    struct csv_parser parser;
    Vector text, ends; /* the cells end to end, and where each ends in that, as int64_t */
    int64_t next_line;
    bool after_return, row_is_done, is_out_of_memory;
    Error *err;
} CsvRows;

/* Reads `start`, which lies on `line`, and then the rest of `file` unless that is NULL. */
CsvRows *csv_rows_open(const char *path, Bytes start, int64_t line, TextFile *file, Dialect dialect,
                       Arena *arena, Error *err);

/* Moves to the next row that has more than white space in it. */
bool csv_rows_next(CsvRows *rows, Error *err);

/* Valid until the next row. A column past the row's end is empty. */
Bytes csv_cell(const CsvRows *rows, int64_t column);

/* Without the white space around it, which may include no-break spaces and byte-order marks. */
Bytes cell_trimmed(Bytes cell);
