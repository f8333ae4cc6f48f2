/* data/tables/duckdb.h: the little of DuckDB's C API that reading Parquet takes.
 *
 * The library is opened on demand, so nibble builds and runs without it. conda-forge's package has
 * no header, so the functions are declared here, from DuckDB's documentation. */
#pragma once

#include "base/arena.h"
#include "base/text.h"

/* An empty database in memory. It starts no thread, loads no extension and spills to no file. */
typedef struct Database Database;
Database *database_open(Arena *arena, Error *err);

/* Starts a statement, with `parameter` bound to its `?` unless that is NULL. This ends any earlier
 * statement. A failure's message is DuckDB's own. */
bool database_run(Database *database, const char *sql, const char *parameter, Error *err);

/* Streams the statement's first column, which must be VARCHAR and never NULL. The text is valid
 * until the next call, and has no data after the last row. */
bool database_next(Bytes *text, Database *database, Error *err);
