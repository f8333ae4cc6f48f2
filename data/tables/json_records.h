/* data/tables/json_records.h: the records of JSONL, or of a JSON array. */
#pragma once

#include "data/text/piece.h"

bool json_records_visit(const char *path, PieceVisitor *visit, void *context, Error *err);

/* A .json file may be a data set, or one more file in a folder of source code. A record of
 * ANY_FIELDS may be one for --fields to read. */
typedef enum { FIRST_RULES_FIELDS, KNOWN_FIELDS, ANY_FIELDS } RecordTest;
bool json_starts_with_record(const char *path, RecordTest test);
