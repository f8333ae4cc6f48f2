#include "data/text/text_file.h"

#include <iconv.h>
#include <inttypes.h>

#include "base/sizes.h"
#include "data/file_kinds.h"

enum { PIECE_BYTES = 1 << 16, MAX_CHARACTER_BYTES = 4 };
enum { CONVERTED_BYTES = PIECE_BYTES / 2 * 3 }; /* two bytes of UTF-16 become at most three */

struct TextFile {
    const char *path;
    Unpacker *from;
    Utf8Rule rule;
    bool at_end;          /* nothing follows what is in `raw` */
    int64_t held, used;   /* bytes in `raw`, and how many of them are done with */
    int64_t offset, line; /* of raw[0] */
    char raw[PIECE_BYTES];
    char *converted; /* NULL unless the file is UTF-16 */
    iconv_t converter;
};

static bool refill(TextFile *f, Error *err) {
    int64_t kept = f->held - f->used, got;
    memmove(f->raw, f->raw + f->used, (size_t)kept);
    f->offset += f->used;
    if (!unpack_read(&got, f->from, f->raw + kept, PIECE_BYTES - kept, err)) return false;
    f->held = kept + got;
    f->used = 0;
    f->at_end = f->held < PIECE_BYTES;
    return true;
}

bool text_file_is_plain(bool *is_plain, const char *path, Error *err) {
    char probe[TEXT_PROBE_BYTES];
    Arena arena = {0};
    const Reader *reader = reader_open(path, &arena, err);
    Bytes start = {probe, reader ? size_min(reader->size, sizeof probe) : 0};
    bool ok = reader && reader_read(reader, 0, probe, start.size, err);
    arena_free(&arena);
    *is_plain = ok && name_kind(path) == NAMED_TEXT && !is_gzip(start) && !is_zstd(start) &&
                !is_utf16(start) && !other_format(start);
    return ok;
}

static void close_converter(void *converter) {
    iconv_close(converter);
}

/* Refuses what is evidently not text, skips the byte-order mark, and prepares to convert. */
static bool read_start(TextFile *f, Arena *arena, Error *err) {
    if (!refill(f, err)) return false;
    Bytes start = {f->raw, f->held};
    const OtherFormat *other = other_format(start);
    if (other) return fail(err, "%s is %s, not text; %s", f->path, other->what, other->remedy);
    if (ends_with(f->path, ".bin.gz") || (f->from->zstd && ends_with(f->path, ".bin.zst")))
        return fail(err, "%s is a compressed token file, which cannot be mapped; unpack it",
                    f->path);
    if (f->rule == BAD_UTF8_FAILS && is_full_of_nuls(start))
        return fail(err, "%s is full of NUL bytes; " NULS_REMEDY, f->path);
    f->used = start.size - without_mark(start).size;
    if (!is_utf16(start)) return true;
    f->converter = iconv_open("UTF-8", text_encoding(start));
    if ((intptr_t)f->converter == -1) return fail_system(err, "cannot convert %s", f->path);
    return arena_adopt(arena, close_converter, f->converter, err) &&
           (f->converted = arena_array(arena, CONVERTED_BYTES, 1, err));
}

TextFile *text_file_open(const char *path, Utf8Rule rule, Arena *arena, Error *err) {
    TextFile *f = arena_array(arena, 1, sizeof *f, err);
    if (!f || !(f->from = unpack_open(path, arena, err))) return NULL;
    f->path = f->from->reader->path;
    f->rule = rule;
    f->line = 1;
    return read_start(f, arena, err) ? f : NULL;
}

bool text_file_read(Bytes *piece, TextFile *f, Error *err) {
    if (!refill(f, err)) return false;
    *piece = (Bytes){f->raw, f->held};
    if (f->converted) {
        char *in = f->raw, *out = f->converted;
        size_t in_left = (size_t)f->held, out_left = CONVERTED_BYTES;
        iconv(f->converter, &in, &in_left, &out, &out_left); /* stops before an invalid character */
        *piece = (Bytes){f->converted, out - f->converted};
        f->used = in - f->raw;
    } else {
        f->used = piece->size = f->rule == BAD_UTF8_PASSES ? f->held : utf8_prefix(*piece);
    }
    int64_t lines = 0;
    for (int64_t i = 0; i < piece->size; i++) lines += piece->data[i] == '\n';
    f->line += lines;

    /* A few leftover bytes may be a character that the end of the buffer has cut in two. */
    if (f->used == f->held || (!f->at_end && f->held - f->used < MAX_CHARACTER_BYTES)) return true;
    if (f->converted)
        return fail(err,
                    "%s, line %" PRId64 ": its UTF-16 has half a character at byte offset %" PRId64
                    "; save the text again, as UTF-8",
                    f->path, f->line, f->offset + f->used);
    error_set(err, ERROR_FAILURE,
              "%s, line %" PRId64 ": byte 0x%02x at offset %" PRId64
              "%s is not UTF-8; if the text is Latin-1 or Windows-1252, convert it (iconv -f "
              "WINDOWS-1252 -t UTF-8)",
              f->path, f->line, (uint8_t)f->raw[f->used], f->offset + f->used,
              is_packed(f->from) ? " of the unpacked text" : "");
    if (f->rule == BAD_UTF8_FAILS) return false;
    notice("warning: %s; as it is, only a model that reads bytes can use it", err->message);
    f->rule = BAD_UTF8_PASSES;
    f->used = piece->size = f->held;
    return true;
}

int64_t text_file_consumed(const TextFile *file) {
    return file->from->consumed;
}
