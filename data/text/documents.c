#include "data/text/documents.h"

#include <inttypes.h>

#include "data/file_kinds.h"
#include "data/tables/json_records.h"
#include "data/tables/parquet.h"
#include "data/tables/sheet.h"
#include "data/text/record.h"

static const struct {
    bool (*visit)(const char *path, PieceVisitor *visit, void *context, Error *err);
    const char *unit; /* what a piece's `line` counts */
} FORMATS[] = {
    [NAMED_TEXT] = {NULL, "line"},
    [NAMED_JSONL] = {json_records_visit, "line"},
    [NAMED_JSON] = {json_records_visit, "line"},
    [NAMED_PARQUET] = {parquet_visit, "row"},
    [NAMED_CSV] = {sheet_visit, "line"},
    [NAMED_TSV] = {sheet_visit, "line"},
};

static bool visit_as(NameKind kind, const char *path, Utf8Rule rule, PieceVisitor *visit,
                     void *context, Error *err) {
    if (kind != NAMED_TEXT) return FORMATS[kind].visit(path, visit, context, err);
    Arena arena = {0};
    TextFile *file = text_file_open(path, rule, &arena, err);
    Piece piece = {path};
    bool ok = file != NULL;
    while (ok && (ok = text_file_read(&piece.text, file, err))) {
        piece.consumed = text_file_consumed(file);
        ok = visit(context, &piece, err);
        if (piece.text.size == 0) break;
    }
    arena_free(&arena);
    return ok;
}

bool pieces_visit(const char *path, Utf8Rule rule, PieceVisitor *visit, void *context, Error *err) {
    NameKind kind = name_kind(path);
    if (kind == NAMED_JSON && !json_starts_with_record(path, ANY_FIELDS)) kind = NAMED_TEXT;
    return visit_as(kind, path, rule, visit, context, err);
}

bool pieces_visit_by_first_rules(const char *path, Utf8Rule rule, PieceVisitor *visit,
                                 void *context, Error *err) {
    NameKind kind = name_kind_by_first_rules(path);
    if (kind == NAMED_JSON && !json_starts_with_record(path, FIRST_RULES_FIELDS)) kind = NAMED_TEXT;
    return visit_as(kind, path, rule, visit, context, err);
}

bool fail_in_piece(const Piece *piece, Error *err) {
    if (piece->line == 0) return fail(err, "%s: %s", piece->path, err->message);
    return fail(err, "%s, %s %" PRId64 ": %s", piece->path, FORMATS[name_kind(piece->path)].unit,
                piece->line, err->message);
}

typedef struct {
    TextVisitor *visit;
    void *context;
    const RecordRules *records;
} Listener;

static bool visit_piece(void *listener, const Piece *piece, Error *err) {
    const Listener *to = listener;
    if (piece->line == 0) return to->visit(to->context, piece->text, piece->text.size == 0, err);
    Arena arena = {0};
    Record record;
    bool ok =
        record_parse(&record, piece->text, to->records, &arena, err) &&
        (record.kind != RECORD_IDS || fail(err, "the record holds token ids, but text is needed"));
    if (!ok) fail_in_piece(piece, err);
    for (size_t i = 0; ok && i < json_array_size(record.chat.messages); i++)
        ok = to->visit(to->context,
                       json_get_bytes(json_array_get(record.chat.messages, i), "content"), true,
                       err);
    if (ok && record.kind != RECORD_CHAT)
        ok = (record.kind == RECORD_DOCUMENT || to->visit(to->context, record.prompt, true, err)) &&
             to->visit(to->context, record.text, true, err);
    arena_free(&arena);
    return ok;
}

bool documents_visit(const Strings *files, const RecordRules *records, TextVisitor *visit,
                     void *context, Error *err) {
    Listener listener = {visit, context, records};
    for (int64_t i = 0; i < files->count; i++) {
        const char *path = files->items[i];
        if (is_token_file(path)) return fail(err, "%s holds token ids, but text is needed", path);
        if (!(records->by_first_rules ? pieces_visit_by_first_rules : pieces_visit)(
                path, BAD_UTF8_FAILS, visit_piece, &listener, err))
            return false;
    }
    return true;
}
