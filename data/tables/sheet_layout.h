/* data/tables/sheet_layout.h: finds a sheet's delimiter and its header, from its first rows.
 *
 * A wrong guess cannot pass unseen: the rows then lack the fields of a record, and are refused. */
#pragma once

#include "data/tables/csv_rows.h"

typedef struct {
    Dialect dialect;
    int64_t title_rows; /* above the header, not counting blank ones */
    int64_t line;       /* of the header */
    int64_t names;      /* in the header */
    int64_t known;      /* those of them that are usual for a record's fields */
} SheetLayout;

/* Opens a CSV or TSV file, and returns its rows with the header as the latest. */
CsvRows *sheet_open(SheetLayout *layout, const char *path, Arena *arena, Error *err);
