#include "data/tables/json_records.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "data/file_kinds.h"
#include "data/text/record.h"
#include "data/text/text_file.h"

enum { QUOTED_BYTES = 20 };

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
    /* Jansson limits a short record's depth itself. */
    if (r->text.size >= LARGE_RECORD_BYTES && !json_check_size(&scan, JSON_PARSER_MAX_DEPTH, err))
        return fail(err, "%s, line %" PRId64 ": the record %s; split or remove it", piece->path,
                    piece->line, err->message);
    /* pandas writes NaN for a missing value. */
    if (may_have_nan && !json_rewrite(&r->rewritten, vector_text(&r->text), NAN_TO_NULL, err))
        return false;
    piece->text = vector_text(may_have_nan ? &r->rewritten : &r->text);
    return true;
}

bool json_records_visit(const char *path, PieceVisitor *visit, void *context, Error *err) {
    Arena arena = {0};
    RecordReader *r = records_open(path, BAD_UTF8_FAILS, &arena, err);
    Piece piece = {path};
    bool ok = r != NULL;
    while (ok && (ok = records_next(&piece, r, err)) && piece.text.size > 0) {
        piece.consumed = text_file_consumed(r->file);
        ok = visit(context, &piece, err);
    }
    arena_free(&arena);
    return ok;
}

/* Under --data-rules 1, JSON of any other fields is text, and so are these in another case. */
static bool is_record_by_first_rules(Bytes json) {
    json_t *object = json_load_record(json, &(json_error_t){0});
    const json_t *text = json_object_get(object, "text");
    bool is_record = json_is_string(text) || json_is_null(text) ||
                     (json_object_get(object, "prompt") && json_object_get(object, "completion")) ||
                     json_object_get(object, "input_ids") ||
                     json_object_get(object, "instruction") ||
                     json_is_array(json_object_get(object, "messages")) ||
                     json_is_array(json_object_get(object, "conversations"));
    json_decref(object);
    return is_record;
}

/* Errors are ignored here, since the real reading meets them again. */
bool json_starts_with_record(const char *path, RecordTest test) {
    Arena arena = {0};
    Error ignored;
    Piece first = {path};
    RecordReader *r = records_open(path, BAD_UTF8_PASSES, &arena, &ignored);
    bool holds =
        r && text_file_read(&r->rest, r->file, &ignored) &&
        ((test == ANY_FIELDS && looks_like_records(r->rest)) || mentions_samples(r->rest) ||
         (records_next(&first, r, &ignored) && first.text.size > 0 &&
          (test == FIRST_RULES_FIELDS ? is_record_by_first_rules
                                      : is_meant_as_record)(first.text)));
    arena_free(&arena);
    return holds;
}
