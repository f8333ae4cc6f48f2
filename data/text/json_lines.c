#include "data/text/json_lines.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "base/vector.h"

enum { LARGEST_OBJECT = 64 << 20, QUOTED_BYTES = 20 };

struct JsonLines {
    TextFile *file;
    const char *path;
    Bytes rest; /* of the file's latest piece */
    int64_t line;
    bool in_array;
    Vector object;
};

static void release(void *lines) {
    free(((JsonLines *)lines)->object.data);
}

JsonLines *json_lines_open(TextFile *file, const char *path, Arena *arena, Error *err) {
    JsonLines *lines = arena_array(arena, 1, sizeof *lines, err);
    if (!lines) return NULL;
    *lines = (JsonLines){file, path, .line = 1};
    return arena_adopt(arena, release, lines, err) ? lines : NULL;
}

/* Leaves `rest` empty only at the file's end. */
static bool replenish(JsonLines *l, Error *err) {
    return l->rest.size > 0 || text_file_read(&l->rest, l->file, err);
}

static void advance(JsonLines *l, int64_t bytes) {
    l->rest = (Bytes){l->rest.data + bytes, l->rest.size - bytes};
}

static bool refuse_stray_text(const JsonLines *l, Error *err) {
    const char *text = l->rest.data;
    int size = 1;
    while (size < l->rest.size && !is_control_code(text[size]) &&
           (size < QUOTED_BYTES || (text[size] & 0xc0) == 0x80))
        size++;
    return fail(err,
                "%s, line %" PRId64 ": expected a JSON object but found '%.*s'; write each record "
                "as {\"text\": \"...\"}, or name a file of plain text .txt",
                l->path, l->line, size, text);
}

/* Stops at a '{' or at the file's end. Files joined by `cat` have byte-order marks inside. */
static bool skip_to_object(JsonLines *l, Error *err) {
    while (replenish(l, err)) {
        if (l->rest.size == 0)
            return !l->in_array ||
                   fail(err, "%s ends before the ']' of its array; copy or download it again",
                        l->path);
        char c = *l->rest.data;
        int64_t mark = l->rest.size - without_mark(l->rest).size;
        if (c == '{') return true;
        if (c == (l->in_array ? ']' : '['))
            l->in_array = !l->in_array;
        else if (mark == 0 && (c == 0 || !strchr(" \t\r\n,", c)))
            return refuse_stray_text(l, err);
        l->line += c == '\n';
        advance(l, size_max(mark, 1));
    }
    return false;
}

typedef struct {
    int64_t depth;
    bool in_string, escaped, done;
} Scan;

/* Returns how much of `rest` belongs to the object. No string holds a line's end, so that ends the
 * object too, for the parser to complain of. */
static int64_t scan_object(Scan *s, JsonLines *l) {
    int64_t at = 0;
    while (at < l->rest.size && !s->done) {
        char c = l->rest.data[at++];
        if (c == '\n')
            l->line++, s->done = s->in_string;
        else if (s->escaped)
            s->escaped = false;
        else if (c == '"')
            s->in_string = !s->in_string;
        else if (s->in_string)
            s->escaped = c == '\\';
        else if (c == '{' || c == '}')
            s->done = (s->depth += c == '{' ? 1 : -1) == 0;
    }
    return at;
}

bool json_lines_next(Bytes *object, int64_t *line, JsonLines *lines, Error *err) {
    if (!skip_to_object(lines, err)) return false;
    *line = lines->line;
    lines->object.size = 0;
    for (Scan scan = {0}; lines->rest.size > 0 && !scan.done;) {
        Bytes part = {lines->rest.data, scan_object(&scan, lines)};
        if (lines->object.size + part.size > LARGEST_OBJECT)
            return fail(err,
                        "%s, line %" PRId64 ": the record is not closed within %s; add its '}', or "
                        "save so long a document as a text file",
                        lines->path, *line, show_bytes(LARGEST_OBJECT).text);
        if (!vector_add_text(&lines->object, part, err)) return false;
        advance(lines, part.size);
        if (!scan.done && !replenish(lines, err)) return false;
    }
    *object = vector_text(&lines->object);
    return true;
}
