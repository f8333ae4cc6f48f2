#include "data/text/documents.h"

#include <inttypes.h>

#include "data/file_kinds.h"
#include "data/text/json_lines.h"
#include "data/text/record.h"

/* These two ignore errors: what keeps a file from being read is met again when it is visited. */
static bool starts_with_record(const char *path, Arena *arena) {
    Error unused;
    Bytes first;
    int64_t line;
    TextFile *file = text_file_open(path, BAD_UTF8_PASSES, arena, &unused);
    JsonLines *lines = file ? json_lines_open(file, path, arena, &unused) : NULL;
    return lines && json_lines_next(&first, &line, lines, &unused) && first.size > 0 &&
           is_meant_as_record(first);
}

static bool start_mentions_samples(const char *path, Arena *arena) {
    Error unused;
    Bytes start;
    TextFile *file = text_file_open(path, BAD_UTF8_PASSES, arena, &unused);
    return file && text_file_read(&start, file, &unused) && mentions_samples(start);
}

/* A .json file may be a data set, or one more file in a folder of source code. */
bool holds_records(const char *path) {
    if (name_kind(path) != NAMED_JSON) return name_kind(path) == NAMED_JSONL;
    Arena arena = {0};
    bool holds = start_mentions_samples(path, &arena) || starts_with_record(path, &arena);
    arena_free(&arena);
    return holds;
}

static bool visit_records(const char *path, PieceVisitor *visit, void *context, Arena *arena,
                          Error *err) {
    TextFile *file = text_file_open(path, BAD_UTF8_FAILS, arena, err);
    JsonLines *lines = file ? json_lines_open(file, path, arena, err) : NULL;
    Piece piece = {path};
    while (lines && json_lines_next(&piece.text, &piece.line, lines, err)) {
        if (piece.text.size == 0) return true;
        piece.consumed = text_file_consumed(file);
        if (!visit(context, &piece, err)) break;
    }
    return false;
}

static bool visit_text(const char *path, Utf8Rule rule, PieceVisitor *visit, void *context,
                       Arena *arena, Error *err) {
    TextFile *file = text_file_open(path, rule, arena, err);
    Piece piece = {path};
    while (file && text_file_read(&piece.text, file, err)) {
        piece.consumed = text_file_consumed(file);
        if (!visit(context, &piece, err)) break;
        if (piece.text.size == 0) return true;
    }
    return false;
}

bool pieces_visit(const char *path, Utf8Rule rule, PieceVisitor *visit, void *context, Error *err) {
    Arena arena = {0};
    bool ok = holds_records(path) ? visit_records(path, visit, context, &arena, err)
                                  : visit_text(path, rule, visit, context, &arena, err);
    arena_free(&arena);
    return ok;
}

bool fail_in_piece(const Piece *piece, Error *err) {
    if (piece->line == 0) return fail(err, "%s: %s", piece->path, err->message);
    return fail(err, "%s, line %" PRId64 ": %s", piece->path, piece->line, err->message);
}

typedef struct {
    TextVisitor *visit;
    void *context;
} Listener;

static bool pass_on_record(const Listener *to, const Piece *piece, Arena *arena, Error *err) {
    Record record;
    if (!record_parse(&record, piece->text, arena, err)) return fail_in_piece(piece, err);
    if (record.kind == RECORD_IDS) {
        error_set(err, ERROR_FAILURE, "the record holds token ids, but text is needed");
        return fail_in_piece(piece, err);
    }
    return (record.kind == RECORD_DOCUMENT || to->visit(to->context, record.prompt, true, err)) &&
           to->visit(to->context, record.text, true, err);
}

static bool pass_on(void *listener, const Piece *piece, Error *err) {
    const Listener *to = listener;
    if (piece->line == 0) return to->visit(to->context, piece->text, piece->text.size == 0, err);
    Arena arena = {0};
    bool ok = pass_on_record(to, piece, &arena, err);
    arena_free(&arena);
    return ok;
}

bool documents_visit(const Strings *files, TextVisitor *visit, void *context, Error *err) {
    Listener listener = {visit, context};
    for (int64_t i = 0; i < files->count; i++) {
        const char *path = files->items[i];
        if (is_token_file(path)) return fail(err, "%s holds token ids, but text is needed", path);
        if (!pieces_visit(path, BAD_UTF8_FAILS, pass_on, &listener, err)) return false;
    }
    return true;
}
