/* data/tables/parquet.h: the rows of a Parquet file, as JSON objects with nested lists. */
#pragma once

#include "data/text/piece.h"

bool parquet_visit(const char *path, PieceVisitor *visit, void *context, Error *err);
