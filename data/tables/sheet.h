/* data/tables/sheet.h: the rows of a CSV or TSV file, as JSON objects whose values are strings. */
#pragma once

#include "data/text/piece.h"

bool sheet_visit(const char *path, PieceVisitor *visit, void *context, Error *err);

/* Whether the header has a name that is usual for a record's field. It also tells the user of any
 * text that sheet_visit will pass over, since that may not run if the tokens are cached. */
bool sheet_survey(const char *path);
