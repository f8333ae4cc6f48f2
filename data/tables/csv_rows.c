#include "data/tables/csv_rows.h"

#include <inttypes.h>

#include "data/text/piece.h"

#define QUOTE_REMEDY "put the whole cell in quotes, and double each quote within it"

static int is_never_space(unsigned char c) {
    return false;
}

static int is_plain_space(unsigned char c) {
    return c == ' ';
}

static void free_parser(void *parser) {
    csv_free(parser);
}

CsvRows *csv_rows_open(const char *path, Bytes start, int64_t line, TextFile *file, Dialect dialect,
                       Arena *arena, Error *err) {
    CsvRows *r = arena_array(arena, 1, sizeof *r, err);
    if (!r) return NULL;
    *r = (CsvRows){.path = path, .file = file, .rest = start, .next_line = line};
    csv_init(&r->parser, 0); /* fails only for NULL */
    csv_set_delim(&r->parser, (unsigned char)dialect.delimiter);
    /* By default libcsv trims cells, but a completion may well start with a space. */
    csv_set_space_func(&r->parser, dialect.is_padded ? is_plain_space : is_never_space);
    csv_set_blk_size(&r->parser, 1 << 16);
    return arena_adopt(arena, free_parser, &r->parser, err) &&
                   vector_in_arena(&r->text, arena, err) && vector_in_arena(&r->ends, arena, err)
               ? r
               : NULL;
}

static void take_cell(void *text, size_t size, void *rows) {
    CsvRows *r = rows;
    r->cells++;
    r->is_out_of_memory |= !vector_add(&r->text, text, (int64_t)size, r->err) ||
                           !vector_add(&r->ends, &r->text.size, sizeof r->text.size, r->err);
}

static void end_row(int ending, void *rows) {
    CsvRows *r = rows;
    r->ending = (char)(ending < 0 ? 0 : ending);
    r->row_is_done = true;
}

/* Strictly, or else a stray quote in a quoted cell would swallow the rows after it. But a quote
 * inside a cell that has none around it, as in 5" nail, can mean only itself. */
static bool parse(CsvRows *r, Bytes text, Error *err) {
    for (bool is_strict = true; text.size > 0; is_strict = !is_strict) {
        size_t wanted = is_strict ? (size_t)text.size : 1;
        csv_set_opts(&r->parser, CSV_REPALL_NL | (is_strict ? CSV_STRICT : 0));
        size_t done = csv_parse(&r->parser, text.data, wanted, take_cell, end_row, r);
        if (done < wanted && csv_error(&r->parser) != CSV_EPARSE)
            return fail(err, "out of memory while reading %s", r->path);
        if (done < wanted && r->parser.quoted)
            return fail(err,
                        "%s, line %" PRId64 ": cell %" PRId64
                        " starts with a quote, but goes on after the next one; " QUOTE_REMEDY,
                        r->path, r->line, r->cells + 1);
        text = slice(text, (int64_t)done, text.size);
    }
    return true;
}

/* libcsv is given one line at a time, so that it stops at a row's end, on a known line. */
static bool read_row(CsvRows *r, Error *err) {
    r->line = r->next_line;
    r->cells = r->text.size = r->ends.size = 0;
    r->row_is_done = false;
    for (int64_t bytes = 0; !r->row_is_done;) {
        if (r->rest.size == 0 && r->file && !text_file_read(&r->rest, r->file, err)) return false;
        if (r->rest.size == 0) {
            csv_set_opts(&r->parser, CSV_STRICT | CSV_STRICT_FINI);
            if (csv_fini(&r->parser, take_cell, end_row, r) == 0) break;
            return fail(err,
                        "%s, line %" PRId64 ": the quote that opens cell %" PRId64
                        " is never closed; if the file is not cut short, " QUOTE_REMEDY,
                        r->path, r->line, r->cells + 1);
        }
        int64_t size = 0;
        char last = 0;
        while (size < r->rest.size && last != '\n' && last != '\r') last = r->rest.data[size++];
        r->next_line += last == '\r' || (last == '\n' && !(size == 1 && r->after_return));
        r->after_return = last == '\r';
        if (!parse(r, slice(r->rest, 0, size), err)) return false;
        r->rest = slice(r->rest, size, r->rest.size);
        if ((bytes += size) > MAX_RECORD_BYTES || r->cells > MAX_COLUMNS)
            return fail(err,
                        "%s, line %" PRId64 ": the row is over %s, or has over %s cells; look "
                        "there for a quote that is not closed, or split the row",
                        r->path, r->line, show_bytes(MAX_RECORD_BYTES).text,
                        show_count(MAX_COLUMNS).text);
    }
    return !r->is_out_of_memory;
}

bool csv_rows_next(CsvRows *r, Error *err) {
    r->err = err;
    do {
        if (!read_row(r, err)) return false;
    } while (r->row_is_done && cell_trimmed(vector_text(&r->text)).size == 0);
    return true;
}

Bytes csv_cell(const CsvRows *r, int64_t column) {
    const int64_t *ends = r->ends.data;
    if (column >= r->cells) return literal("");
    return slice(vector_text(&r->text), column > 0 ? ends[column - 1] : 0, ends[column]);
}

Bytes cell_trimmed(Bytes cell) {
    static const char *const SPACES[] = {" ", "\t", "\r", "\n", "\xc2\xa0", "\xef\xbb\xbf"};
    for (int64_t before = 0; cell.size > 0 && cell.size != before;) {
        before = cell.size;
        for (int64_t i = 0; i < COUNT(SPACES); i++) {
            int64_t size = literal(SPACES[i]).size;
            if (bytes_start_with(cell, SPACES[i])) cell = slice(cell, size, cell.size);
            if (cell.size >= size &&
                bytes_start_with(slice(cell, cell.size - size, cell.size), SPACES[i]))
                cell.size -= size;
        }
    }
    return cell;
}
