#include "data/tables/sheet.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "data/json.h"
#include "data/tables/sheet_layout.h"

enum { MAX_NAME_BYTES = 1 << 10 };

typedef struct {
    CsvRows *rows;
    const char **names; /* of the columns; "" for one without */
    int64_t columns;    /* up to the last that has a name */
    int64_t first_named;
    int64_t header_line;
    bool ends_with_return; /* its lines end with CR or CRLF */
    Vector cell, json;
    json_t *record;
} Sheet;

static int compare_names(const void *a, const void *b) {
    return strcasecmp(*(const char *const *)a, *(const char *const *)b);
}

static bool read_header(Sheet *s, Arena *arena, Error *err) {
    const CsvRows *header = s->rows;
    const char **sorted = arena_array(arena, header->cells, sizeof *sorted, err);
    if (!sorted || !(s->names = arena_array(arena, header->cells, sizeof *s->names, err)))
        return false;
    s->header_line = header->line;
    s->ends_with_return = header->ending == '\r';
    for (int64_t i = 0; i < header->cells; i++) {
        Bytes name = cell_trimmed(csv_cell(header, i));
        if (name.size > MAX_NAME_BYTES || memchr(name.data, 0, (size_t)name.size))
            return fail(err,
                        "%s, line %" PRId64 ": cell %" PRId64 " is no name for a column; start "
                        "with a header such as prompt,completion",
                        header->path, header->line, i + 1);
        sorted[i] = s->names[i] = arena_format(arena, err, "%.*s", (int)name.size, name.data);
        if (!sorted[i]) return false;
        if (name.size > 0 && s->columns == 0) s->first_named = i;
        if (name.size > 0) s->columns = i + 1;
    }
    qsort(sorted, (size_t)header->cells, sizeof *sorted, compare_names);
    for (int64_t i = 1; i < header->cells; i++)
        if (*sorted[i] && compare_names(&sorted[i - 1], &sorted[i]) == 0)
            return fail(err, "%s, line %" PRId64 ": two columns are named `%.40s`; rename one",
                        header->path, header->line, sorted[i]);
    return true;
}

/* Files that were joined by `cat` have their headers inside. One word alone may well be data. */
static bool repeats_header(const Sheet *s) {
    for (int64_t i = 0; i < s->columns; i++) {
        Bytes cell = cell_trimmed(csv_cell(s->rows, i));
        if (cell.size != literal(s->names[i]).size || !bytes_start_with(cell, s->names[i]))
            return false;
    }
    return s->columns - s->first_named > 1 && s->rows->cells == s->columns;
}

/* Every named column needs its cell, and every cell with text needs a name. The exception is the
 * column of row numbers that pandas and R put first. */
static bool check_shape(const Sheet *s, Error *err) {
    const CsvRows *row = s->rows;
    if (row->cells < s->columns)
        return fail(err,
                    "%s, line %" PRId64 ": the row has %" PRId64 " of the %" PRId64
                    " cells that the header on line %" PRId64 " has; add the others, put a cell "
                    "with a line break in quotes, or remove the row",
                    row->path, row->line, row->cells, s->columns, s->header_line);
    for (int64_t i = 0; i < row->cells; i++) {
        if (i < s->columns && *s->names[i]) continue;
        Bytes cell = cell_trimmed(csv_cell(row, i));
        while (i < s->first_named && cell.size > 0 && isdigit((unsigned char)*cell.data))
            cell = slice(cell, 1, cell.size);
        char delimiter[] = {'\'', (char)csv_get_delim(&s->rows->parser), '\'', 0};
        if (cell.size > 0)
            return fail(err,
                        "%s, line %" PRId64 ": cell %" PRId64 " has no name in the header on line "
                        "%" PRId64 "; name its column, or put a cell that holds %s in quotes",
                        row->path, row->line, i + 1, s->header_line,
                        delimiter[1] == '\t' ? "a tab" : delimiter);
    }
    return true;
}

/* A program that saves a sheet with CR or CRLF may do the same to the line breaks in its cells. */
static bool restore_line_feeds(Bytes *cell, Vector *room, Error *err) {
    if (!memchr(cell->data, '\r', (size_t)cell->size)) return true;
    room->size = 0;
    if (!vector_reserve(room, cell->size, err)) return false;
    char *to = room->data;
    for (int64_t i = 0; i < cell->size; i++)
        if (cell->data[i] == '\r')
            to[room->size++] = '\n';
        else if (cell->data[i] != '\n' || i == 0 || cell->data[i - 1] != '\r')
            to[room->size++] = cell->data[i];
    *cell = vector_text(room);
    return true;
}

static int add_json(const char *text, size_t size, void *sheet) {
    Sheet *s = sheet;
    return vector_add(&s->json, text, (int64_t)size, s->rows->err) ? 0 : -1;
}

static bool write_record(Sheet *s, Error *err) {
    bool ok = true;
    for (int64_t i = 0; ok && i < s->columns; i++) {
        Bytes cell = csv_cell(s->rows, i);
        if (s->ends_with_return && !restore_line_feeds(&cell, &s->cell, err)) return false;
        ok = !*s->names[i] ||
             json_object_set_new_nocheck(s->record, s->names[i],
                                         json_stringn_nocheck(cell.data, (size_t)cell.size)) == 0;
    }
    s->json.size = 0;
    return (ok && json_dump_callback(s->record, add_json, s, JSON_COMPACT) == 0) ||
           fail(err, "out of memory while reading %s", s->rows->path);
}

bool sheet_visit(const char *path, PieceVisitor *visit, void *context, Error *err) {
    Arena arena = {0};
    SheetLayout layout;
    Sheet s = {sheet_open(&layout, path, &arena, err)};
    bool ok = s.rows && read_header(&s, &arena, err) && vector_in_arena(&s.cell, &arena, err) &&
              vector_in_arena(&s.json, &arena, err) &&
              (s.record = json_in_arena(json_object(), &arena, err));
    while (ok && (ok = csv_rows_next(s.rows, err)) && s.rows->cells > 0) {
        if (repeats_header(&s)) continue;
        ok = check_shape(&s, err) && write_record(&s, err);
        Piece piece = {path, s.rows->line, text_file_consumed(s.rows->file), vector_text(&s.json)};
        ok = ok && visit(context, &piece, err);
    }
    arena_free(&arena);
    return ok;
}

/* Errors are ignored here, since sheet_visit meets them again. */
bool sheet_survey(const char *path) {
    Arena arena = {0};
    Error ignored;
    SheetLayout layout;
    bool is_open = sheet_open(&layout, path, &arena, &ignored) != NULL;
    arena_free(&arena);
    if (is_open && layout.title_rows > 0)
        notice("left out   the title of %s, above its header on line %" PRId64, path, layout.line);
    if (is_open && layout.dialect.is_padded)
        notice("left out   the spaces around the cells of %s", path);
    return is_open && layout.known > 0;
}
