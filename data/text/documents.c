#include "data/text/documents.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "data/file_kinds.h"
#include "data/text/record.h"

enum { MAX_RECORD_BYTES = 64 << 20, LARGE_RECORD_BYTES = 1 << 20, QUOTED_BYTES = 20 };

/* Splits JSONL, or a JSON array, into records. A record may span lines. Splitting is one quick
 * pass, which leaves the slow part, Jansson's parsing, to the tokenizing threads. */
typedef struct {
    TextFile *file;
    Bytes rest; /* the unread part of the file's latest piece */
    int64_t line;
    bool in_array;
    Vector text, rewritten;
} RecordReader;

static RecordReader *records_open(const char *path, Utf8Rule rule, Arena *arena, Error *err) {
    RecordReader *r = arena_array(arena, 1, sizeof *r, err);
    if (!r) return NULL;
    *r = (RecordReader){text_file_open(path, rule, arena, err), .line = 1};
    return r->file && vector_in_arena(&r->text, arena, err) &&
                   vector_in_arena(&r->rewritten, arena, err)
               ? r
               : NULL;
}

/* Stops at a '{', or with an empty `rest` at the end of the file. */
static bool skip_to_record(RecordReader *r, const char *path, Error *err) {
    while (r->rest.size > 0 || text_file_read(&r->rest, r->file, err)) {
        if (r->rest.size == 0)
            return !r->in_array ||
                   fail(err, "%s ends before the ']' of its array; copy or download it again",
                        path);
        const char *text = r->rest.data;
        if (*text == '{') return true;
        /* Files that were joined by `cat` have byte-order marks inside. */
        int64_t mark = r->rest.size - without_mark(r->rest).size;
        if (*text == (r->in_array ? ']' : '[')) {
            r->in_array = !r->in_array;
        } else if (mark == 0 && (*text == 0 || !strchr(" \t\r\n,", *text))) {
            int size = 1;
            while (size < r->rest.size && !is_control_code(text[size]) &&
                   (size < QUOTED_BYTES || (text[size] & 0xc0) == 0x80))
                size++;
            return fail(err,
                        "%s, line %" PRId64
                        ": expected a JSON object but found '%.*s'; write each record "
                        "as {\"text\": \"...\"}, or name a file of plain text .txt",
                        path, r->line, size, text);
        }
        r->line += *text == '\n';
        r->rest = slice(r->rest, size_max(mark, 1), r->rest.size);
    }
    return false;
}

/* Sets the piece to the next record, or to empty text at the end of the file. */
static bool records_next(Piece *piece, RecordReader *r, Error *err) {
    if (!skip_to_record(r, piece->path, err)) return false;
    piece->line = r->line;
    r->text.size = r->rewritten.size = 0;
    JsonScan scan = {0};
    bool done = false, may_have_nan = false;
    for (int64_t braces = 0, size; r->rest.size > 0 && !done;) {
        for (size = 0; size < r->rest.size && !done; size++) {
            char c = r->rest.data[size];
            if (json_scan(&scan, c)) {
                done = (braces += (c == '{') - (c == '}')) == 0;
                may_have_nan |= c == 'N' || c == 'I';
            }
            /* A string cannot span lines, so end the record here and let Jansson refuse it. */
            if (c == '\n') r->line++, done = scan.in_string;
        }
        if (r->text.size + size > MAX_RECORD_BYTES)
            return fail(err,
                        "%s, line %" PRId64 ": the record is not closed within %s; add its '}', or "
                        "save so long a document as a text file",
                        piece->path, piece->line, show_bytes(MAX_RECORD_BYTES).text);
        if (!vector_add(&r->text, r->rest.data, size, err)) return false;
        r->rest = slice(r->rest, size, r->rest.size);
        if (!done && !text_file_read(&r->rest, r->file, err)) return false;
    }
    /* Jansson limits depth itself, and a short record cannot take much memory. */
    if (r->text.size >= LARGE_RECORD_BYTES && !json_check_size(&scan, JSON_PARSER_MAX_DEPTH, err))
        return fail(err, "%s, line %" PRId64 ": the record %s; split or remove it", piece->path,
                    piece->line, err->message);
    /* pandas writes NaN for a missing value. */
    if (may_have_nan && !json_rewrite(&r->rewritten, vector_text(&r->text), NAN_TO_NULL, err))
        return false;
    piece->text = vector_text(may_have_nan ? &r->rewritten : &r->text);
    return true;
}

/* A .json file may be a data set, or one more file in a folder of source code. Errors are ignored
 * here, since pieces_visit meets them again. */
bool holds_records(const char *path) {
    if (name_kind(path) != NAMED_JSON) return name_kind(path) == NAMED_JSONL;
    Arena arena = {0};
    Error ignored;
    Piece first = {path};
    RecordReader *r = records_open(path, BAD_UTF8_PASSES, &arena, &ignored);
    bool holds =
        r && text_file_read(&r->rest, r->file, &ignored) &&
        (mentions_samples(r->rest) || (records_next(&first, r, &ignored) && first.text.size > 0 &&
                                       is_meant_as_record(first.text)));
    arena_free(&arena);
    return holds;
}

bool pieces_visit(const char *path, Utf8Rule rule, PieceVisitor *visit, void *context, Error *err) {
    Arena arena = {0};
    bool is_records = holds_records(path), ok;
    RecordReader *r = records_open(path, is_records ? BAD_UTF8_FAILS : rule, &arena, err);
    Piece piece = {path};
    do {
        ok = r && (is_records ? records_next(&piece, r, err)
                              : text_file_read(&piece.text, r->file, err));
        if (!ok || (is_records && piece.text.size == 0)) break;
        piece.consumed = text_file_consumed(r->file);
        ok = visit(context, &piece, err);
    } while (ok && piece.text.size > 0);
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
        if (!pieces_visit(path, BAD_UTF8_FAILS, visit_piece, &listener, err)) return false;
    }
    return true;
}
