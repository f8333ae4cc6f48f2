#include "data/text/text_file.h"

#include <inttypes.h>
#include <utf8proc.h>

#include "base/sizes.h"
#include "data/file_kinds.h"

enum { PIECE_BYTES = 1 << 16, LONGEST_CHARACTER = 4 };

typedef enum { UTF8, UTF16_LITTLE, UTF16_BIG } Encoding;

struct TextFile {
    const char *path;
    Unpacker *from;
    Encoding encoding;
    Utf8Rule rule;
    bool at_end;          /* nothing follows what is in `raw` */
    int64_t held, used;   /* bytes in `raw`, and how many of them are done with */
    int64_t offset, line; /* of raw[0] */
    char raw[PIECE_BYTES];
    char *converted; /* for UTF-16, whose two bytes become at most three */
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

static bool is_utf32(Bytes start) {
    return start.size >= 4 && (memcmp(start.data, "\xff\xfe\0\0", 4) == 0 ||
                               memcmp(start.data, "\0\0\xfe\xff", 4) == 0);
}

bool text_file_is_plain(bool *is_plain, const char *path, Error *err) {
    char probe[TEXT_PROBE_BYTES];
    Arena arena = {0};
    const Reader *reader = reader_open(path, &arena, err);
    Bytes start = {probe, reader ? size_min(reader->size, sizeof probe) : 0};
    bool ok = reader && reader_read(reader, 0, probe, start.size, err);
    arena_free(&arena);
    *is_plain = ok && name_kind(path) == NAMED_TEXT && !is_gzip(start) && !is_utf16(start) &&
                !is_utf32(start) && !other_format(start);
    return ok;
}

static bool check_is_text(const TextFile *f, Bytes start, Error *err) {
    const OtherFormat *other = other_format(start);
    if (other) return fail(err, "%s is %s, not text; %s", f->path, other->what, other->remedy);
    if (is_utf32(start))
        return fail(err, "%s is UTF-32; save it as UTF-8 (iconv -f UTF-32 -t UTF-8)", f->path);
    if (ends_with(f->path, ".bin.gz"))
        return fail(err, "%s is a gzipped token file, which cannot be mapped; unpack it", f->path);
    if (is_utf16(start)) return true;
    /* NUL is valid UTF-8, so nothing later would notice English in UTF-16: half of that is NULs. */
    int64_t nuls = early_nuls(start), probed = size_min(start.size, TEXT_PROBE_BYTES);
    if (f->rule == BAD_UTF8_FAILS && nuls >= 4 && nuls >= probed / 4)
        return fail(err,
                    "%s is full of NUL bytes; if it is UTF-16 without a byte-order mark, save it "
                    "as UTF-8, and if it holds tokens, end its name in .bin",
                    f->path);
    return true;
}

TextFile *text_file_open(const char *path, Utf8Rule rule, Arena *arena, Error *err) {
    TextFile *f = arena_array(arena, 1, sizeof *f, err);
    if (!f || !(f->from = unpack_open(path, arena, err))) return NULL;
    f->path = f->from->reader->path;
    f->rule = rule;
    f->line = 1;
    if (!refill(f, err)) return NULL;
    Bytes start = {f->raw, f->held};
    if (!check_is_text(f, start, err)) return NULL;
    f->used = start.size - without_mark(start).size;
    if (!is_utf16(start)) return f;
    f->encoding = bytes_start_with(start, "\xff") ? UTF16_LITTLE : UTF16_BIG;
    f->used = 2;
    f->converted = arena_array(arena, PIECE_BYTES / 2, 3, err);
    return f->converted ? f : NULL;
}

static int64_t count_lines(const char *text, int64_t size) {
    int64_t lines = 0;
    for (int64_t i = 0; i < size; i++) lines += text[i] == '\n';
    return lines;
}

/* Whether what could not be decoded may be a character that the buffer's end has cut in two. */
static bool may_go_on(const TextFile *f) {
    return !f->at_end && f->held - f->used < LONGEST_CHARACTER;
}

static int64_t valid_prefix(const uint8_t *text, int64_t size) {
    int64_t at = 0;
    while (at < size) {
        utf8proc_int32_t point;
        int64_t length = text[at] < 0x80 ? 1 : utf8proc_iterate(text + at, size - at, &point);
        if (length < 0) break;
        at += length;
    }
    return at;
}

static bool take_utf8(Bytes *piece, TextFile *f, Error *err) {
    if (f->rule != BAD_UTF8_PASSES) {
        f->used = valid_prefix((const uint8_t *)f->raw, f->held);
        f->line += count_lines(f->raw, f->used);
    }
    if (f->rule != BAD_UTF8_PASSES && f->used < f->held && !may_go_on(f)) {
        error_set(err, ERROR_FAILURE,
                  "%s, line %" PRId64 ": byte 0x%02x at offset %" PRId64
                  "%s is not UTF-8; if the text is Latin-1 or Windows-1252, convert it (iconv -f "
                  "WINDOWS-1252 -t UTF-8)",
                  f->path, f->line, (uint8_t)f->raw[f->used], f->offset + f->used,
                  f->from->gzip ? " of the unpacked text" : "");
        if (f->rule == BAD_UTF8_FAILS) return false;
        notice("warning: %s; as it is, only a model that reads bytes can use it", err->message);
        f->rule = BAD_UTF8_PASSES;
    }
    if (f->rule == BAD_UTF8_PASSES) f->used = f->held;
    *piece = (Bytes){f->raw, f->used};
    return true;
}

static int32_t unit_at(const TextFile *f, int64_t at) {
    const uint8_t *bytes = (const uint8_t *)f->raw + at;
    return f->encoding == UTF16_LITTLE ? bytes[0] | bytes[1] << 8 : bytes[0] << 8 | bytes[1];
}

/* A character beyond U+FFFF takes two units, from D800 and from DC00, with ten of its bits each. */
static bool take_utf16(Bytes *piece, TextFile *f, Error *err) {
    *piece = (Bytes){f->converted, 0};
    while (f->used + 2 <= f->held) {
        int32_t point = unit_at(f, f->used);
        if ((point & 0xf800) == 0xd800) {
            int32_t low = f->used + 4 <= f->held ? unit_at(f, f->used + 2) : 0;
            if (point >= 0xdc00 || (low & 0xfc00) != 0xdc00) break;
            point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff));
            f->used += 2;
        }
        f->used += 2;
        f->line += point == '\n';
        piece->size += utf8proc_encode_char(point, (uint8_t *)piece->data + piece->size);
    }
    return f->used == f->held || may_go_on(f) ||
           fail(err,
                "%s, line %" PRId64 ": its UTF-16 has half a character at byte offset %" PRId64
                "; save the text again, as UTF-8",
                f->path, f->line, f->offset + f->used);
}

bool text_file_read(Bytes *piece, TextFile *file, Error *err) {
    return refill(file, err) && (file->encoding == UTF8 ? take_utf8 : take_utf16)(piece, file, err);
}

int64_t text_file_consumed(const TextFile *file) {
    return file->from->consumed;
}
