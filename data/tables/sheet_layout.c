#include "data/tables/sheet_layout.h"

#include <strings.h>

#include "data/file_kinds.h"

enum { MAX_TITLE_ROWS = 10, PROBED_ROWS = 2 * MAX_TITLE_ROWS };

/* Only hints at where the header is. data/text/record.c says what fields mean. */
static const char *const USUAL_NAMES[] = {
    "text",          "prompt",    "completion", "instruction", "input",   "output",
    "response",      "question",  "answer",     "system",      "context", "messages",
    "conversations", "input_ids", "labels",     "rejected",    "chosen"};

typedef struct {
    int64_t line, cells;
    int64_t filled, known; /* cells with text, and with a usual name */
    bool is_padded;        /* a space follows each delimiter */
} RowShape;

static RowShape shape_of(const CsvRows *row) {
    RowShape shape = {row->line, row->cells, .is_padded = row->cells > 1};
    for (int64_t i = 0; i < row->cells; i++) {
        Bytes cell = csv_cell(row, i), name = cell_trimmed(cell);
        shape.filled += name.size > 0;
        shape.is_padded &= i == 0 || bytes_start_with(cell, " ");
        for (int64_t k = 0; k < COUNT(USUAL_NAMES); k++)
            shape.known += literal(USUAL_NAMES[k]).size == name.size &&
                           strncasecmp(name.data, USUAL_NAMES[k], (size_t)name.size) == 0;
    }
    return shape;
}

/* The header is the first row, unless a later one is evidently better and the rows above it could
 * be a title. Data can hold a usual name by chance, but hardly two in a row of a nameless sheet. */
static int64_t find_header(const RowShape *rows, int64_t count) {
    int64_t header = 0, widest = rows[0].filled;
    for (int64_t i = 1; i < count && i <= MAX_TITLE_ROWS; i++) {
        int64_t alike = 0; /* later rows with as many cells */
        for (int64_t k = i + 1; k < count; k++) alike += rows[k].cells == rows[i].cells;
        bool is_wider = rows[i].filled > widest, is_unnamed = rows[header].known == 0;
        if (rows[i].known > rows[header].known
                ? is_wider || widest == 1 || (is_unnamed && rows[i].known > 1)
                : is_unnamed && is_wider && widest == 1 && 4 * alike > 3 * (count - i - 1))
            header = i;
        if (rows[i].filled > widest) widest = rows[i].filled;
    }
    return header;
}

/* A fault in the text only ends the probe, since the real reading meets it again. */
static bool probe(SheetLayout *layout, Bytes start, int64_t line, Dialect dialect, Error *err) {
    Arena arena = {0};
    Error ignored;
    RowShape shapes[PROBED_ROWS] = {0};
    int64_t count = 0;
    CsvRows *rows = csv_rows_open("", start, line, NULL, dialect, &arena, err);
    while (rows && count < PROBED_ROWS && csv_rows_next(rows, &ignored) && rows->cells > 0)
        shapes[count++] = shape_of(rows);
    arena_free(&arena);
    int64_t at = find_header(shapes, count);
    *layout = (SheetLayout){dialect, at, shapes[at].line, shapes[at].filled, shapes[at].known};
    bool pads_a_row = false;
    for (int64_t i = at + 1; i < count; i++) pads_a_row |= shapes[i].is_padded;
    if (!rows || dialect.is_padded || !shapes[at].is_padded || !pads_a_row) return rows != NULL;
    return probe(layout, start, line, (Dialect){dialect.delimiter, true}, err);
}

/* Excel's way to name the delimiter: a first line such as sep=; */
static bool take_separator_line(char *delimiter, Bytes *start) {
    const char *text = start->data;
    int64_t quotes = bytes_start_with(*start, "\""), end = 5 + 2 * quotes;
    if (start->size <= end || strncasecmp(text + quotes, "sep=", 4) != 0 ||
        (text[end] != '\n' && text[end] != '\r'))
        return false;
    *delimiter = text[quotes + 4];
    *start = slice(*start, end, start->size);
    *start = slice(*start, bytes_start_with(*start, "\r\n") ? 2 : 1, start->size);
    return true;
}

CsvRows *sheet_open(SheetLayout *layout, const char *path, Arena *arena, Error *err) {
    Bytes start;
    TextFile *file = text_file_open(path, BAD_UTF8_FAILS, arena, err);
    if (!file || !text_file_read(&start, file, err)) return NULL;

    /* The file's name only breaks ties: Excel writes semicolons into .csv in much of the world. */
    char named[2] = "";
    int64_t line = 1 + take_separator_line(named, &start);
    const char *delimiters = *named ? named : name_kind(path) == NAMED_TSV ? "\t,;|" : ",;\t|";
    *layout = (SheetLayout){.names = -1};
    for (; *delimiters; delimiters++) {
        SheetLayout other;
        if (!probe(&other, start, line, (Dialect){*delimiters}, err)) return NULL;
        bool is_less_titled = layout->names < 2 || other.title_rows <= layout->title_rows;
        if (other.known != layout->known ? other.known > layout->known
                                         : other.names > layout->names && is_less_titled)
            *layout = other;
    }

    CsvRows *rows = csv_rows_open(path, start, line, file, layout->dialect, arena, err);
    for (int64_t i = 0; rows && i <= layout->title_rows; i++)
        if (!csv_rows_next(rows, err)) return NULL;
    return rows;
}
