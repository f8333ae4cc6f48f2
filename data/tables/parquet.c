#include "data/tables/parquet.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/machine.h"
#include "base/sizes.h"
#include "data/json.h"
#include "data/tables/duckdb.h"
#include "data/unpack.h"

#define MAGIC "PAR1" /* at both ends of the file */

enum { MAGIC_BYTES = 4, MAX_INFLATION = 1100 /* more than gzip can reach */ };

/* Some writers do not mark their strings as text, and DuckDB would escape those as bytes. */
static const char ROWS[] = "SELECT to_json(struct_pack(*COLUMNS(*)))::VARCHAR "
                           "FROM read_parquet(?, binary_as_string = true)";
static const char ROW_COUNT[] = "SELECT num_rows::VARCHAR FROM parquet_file_metadata(?)";

/* Parquet is read from its end, so a compressed file is first unpacked into a temporary one. */
static bool unpack_whole(Reader *whole, Unpacker *from, Arena *arena, Error *err) {
    const char *folder = machine_setting("TMPDIR") ? machine_setting("TMPDIR") : "/tmp";
    const char *path = arena_format(arena, err, "%s/nibble.parquet", folder);
    Writer *copy = path ? writer_open_atomic(path, arena, err) : NULL;
    bool ok = copy && writer_write(copy, MAGIC, MAGIC_BYTES, err);
    char piece[1 << 16];
    for (int64_t got = 1; ok && got > 0;) {
        if (!unpack_read(&got, from, piece, sizeof piece, err)) return false;
        if (copy->written.bytes > MAX_RECORD_BYTES + size_mul(from->consumed, MAX_INFLATION))
            return fail(err, "%s unpacks to over %s times its size; unpack it yourself",
                        from->reader->path, show_count(MAX_INFLATION).text);
        ok = writer_write(copy, piece, got, err);
    }
    return (ok && writer_read_back(whole, copy, err)) ||
           fail(err, "%s; unpack %s, or set TMPDIR to a folder with room for it", err->message,
                from->reader->path);
}

static bool open_whole(Reader *whole, Unpacker *file, Arena *arena, Error *err) {
    const char *path = file->reader->path;
    char magic[MAGIC_BYTES];
    Bytes end = {magic};
    if (!unpack_read(&end.size, file, magic, MAGIC_BYTES, err)) return false;
    if (!bytes_start_with(end, MAGIC))
        return fail(err, "%s does not start as Parquet does; name it after its real format", path);
    *whole = *file->reader;
    if ((is_packed(file) && !unpack_whole(whole, file, arena, err)) ||
        !reader_read(whole, whole->size - MAGIC_BYTES, magic, MAGIC_BYTES, err))
        return false;
    return bytes_start_with(end, MAGIC) ||
           fail(err, "%s is a Parquet file that is cut short; copy or download it again", path);
}

/* Explains DuckDB's message, which is in `err`. */
static bool refuse(const char *path, Error *err) {
    if (strstr(err->message, "Out of Memory"))
        return fail(err, "%s has rows or pages too large to read (%s); write it with smaller ones",
                    path, err->message);
    if (strstr(err->message, "Invalid string encoding"))
        return fail(err,
                    "%s holds bytes that are not UTF-8, such as images or audio; write it without "
                    "such columns or, if it has none, download it again",
                    path);
    return fail(err, "%s is a damaged Parquet file (%s); copy or download it again", path,
                err->message);
}

static bool visit_rows(const char *path, PieceVisitor *visit, void *context, Arena *arena,
                       Error *err) {
    Reader whole;
    Unpacker *file = unpack_open(path, arena, err);
    Vector *rewritten = file ? arena_array(arena, 1, sizeof *rewritten, err) : NULL;
    if (!rewritten || !vector_in_arena(rewritten, arena, err) ||
        !open_whole(&whole, file, arena, err))
        return false;
    Database *database = database_open(arena, err);
    if (!database) return fail(err, "%s: %s", path, err->message);

    /* DuckDB reads globs, URLs and partitions into a name, so it is given our descriptor instead.
     * It may open nothing else. */
    const char *name = arena_format(arena, err, "/proc/self/fd/%d", whole.descriptor);
    const char *allow = name ? arena_format(arena, err, "SET allowed_paths = ['/proc/self/fd/%d']",
                                            whole.descriptor)
                             : NULL;
    if (!allow) return false;
    if (!database_run(database, allow, NULL, err) ||
        !database_run(database, "SET enable_external_file_cache = false", NULL, err) ||
        !database_run(database, "SET enable_external_access = false", NULL, err))
        return fail(err, "%s: %s; install DuckDB 1.5", path, err->message);

    Bytes row;
    if (!database_run(database, ROW_COUNT, name, err) || !database_next(&row, database, err))
        return refuse(path, err);
    const char *digits = arena_format(arena, err, "%.*s", (int)row.size, row.data ? row.data : "");
    if (!digits) return false;
    int64_t rows = strtoll(digits, NULL, 10);

    if (!database_run(database, ROWS, name, err)) return refuse(path, err);
    for (Piece piece = {path};;) {
        if (!database_next(&row, database, err)) return refuse(path, err);
        if (!row.data && piece.line == rows) return true;
        if (!row.data || ++piece.line > rows) {
            error_set(err, ERROR_FAILURE, "its rows are not the %" PRId64 " that it lists", rows);
            return refuse(path, err);
        }
        JsonScan scan = {0};
        for (int64_t i = 0; row.size >= LARGE_RECORD_BYTES && i < row.size; i++)
            json_scan(&scan, row.data[i]);
        if (!(row.size <= MAX_RECORD_BYTES ||
              fail(err, "is over %s", show_bytes(MAX_RECORD_BYTES).text)) ||
            !json_check_size(&scan, JSON_PARSER_MAX_DEPTH, err))
            return fail(err, "%s, row %" PRId64 ": the record %s; split or remove it", path,
                        piece.line, err->message);
        /* DuckDB writes floats that JSON lacks as Python does. */
        rewritten->size = 0;
        bool may_have_nan = bytes_contain(row, "NaN") || bytes_contain(row, "Infinity");
        if (may_have_nan && !json_rewrite(rewritten, row, NAN_TO_NULL, err)) return false;
        piece.text = may_have_nan ? vector_text(rewritten) : row;
        piece.consumed = (int64_t)((double)file->reader->size * (double)piece.line / (double)rows);
        if (!visit(context, &piece, err)) return false;
    }
}

bool parquet_visit(const char *path, PieceVisitor *visit, void *context, Error *err) {
    Arena arena = {0};
    bool ok = visit_rows(path, visit, context, &arena, err);
    arena_free(&arena);
    return ok;
}
