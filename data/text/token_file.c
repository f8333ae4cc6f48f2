#include "data/text/token_file.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/sizes.h"
#include "data/file_kinds.h"

enum { PIECE = 1 << 13 }; /* in ids */

typedef union {
    uint8_t u8[PIECE];
    uint16_t u16[PIECE];
    int32_t i32[PIECE];
} Packed;

bool segment_read(int32_t *ids, const Segment *s, int64_t first, int64_t count, Cursor *cursor,
                  Error *err) {
    Packed packed;
    for (int64_t at = 0; at < count; at += PIECE) {
        int64_t part = size_min(PIECE, count - at);
        if (!mapped_file_read(&packed, s->file, s->file_offset + (first + at) * s->token_bytes,
                              part * s->token_bytes, cursor, err))
            return false;
        if (s->token_bytes == 1)
            for (int64_t i = 0; i < part; i++) ids[at + i] = packed.u8[i];
        else if (s->token_bytes == 2)
            for (int64_t i = 0; i < part; i++) ids[at + i] = packed.u16[i];
        else
            memcpy(ids + at, packed.i32, (size_t)part * sizeof *ids);
    }
    return true;
}

/* Narrows up to PIECE ids to `token_bytes` each, and returns their size in bytes. */
static int64_t pack(Packed *out, const int32_t *ids, int token_bytes, int64_t count) {
    count = size_min(count, PIECE);
    if (token_bytes == 1)
        for (int64_t i = 0; i < count; i++) out->u8[i] = (uint8_t)ids[i];
    else if (token_bytes == 2)
        for (int64_t i = 0; i < count; i++) out->u16[i] = (uint16_t)ids[i];
    else
        memcpy(out->i32, ids, (size_t)count * sizeof *ids);
    return count * token_bytes;
}

bool ids_write(Writer *file, const int32_t *ids, int token_bytes, int64_t count, Error *err) {
    Packed packed;
    for (int64_t at = 0; at < count; at += PIECE)
        if (!writer_write(file, &packed, pack(&packed, ids + at, token_bytes, count - at), err))
            return false;
    return true;
}

void ids_checksum(Checksum *sum, const int32_t *ids, int token_bytes, int64_t count) {
    Packed packed;
    for (int64_t at = 0; at < count; at += PIECE)
        checksum_add(sum, &packed, pack(&packed, ids + at, token_bytes, count - at));
}

/* llm.c's token files start with 256 int32: one of these pairs, and then the count. It ignores the
 * rest, where nibble puts a mark of its own and a checksum of the tokenizer's vocabulary. */
enum { HEADER_BYTES = 1024, HEADER_WORDS = 5, OWN_MARK = 0x6c62696e /* "nibl" */ };
static const struct {
    int32_t magic, version;
    int token_bytes;
} HEADERS[] = {{20240520, 1, 2}, {20240801, 7, 4}};

static bool read_header(Segment *s, const uint32_t words[HEADER_WORDS], Error *err) {
    Bytes file = s->file->mapping;
    s->token_bytes = 2; /* nanoGPT's files have no header */
    for (int64_t i = 0; i < COUNT(HEADERS); i++) {
        if (words[0] != (uint32_t)HEADERS[i].magic) continue;
        s->token_bytes = HEADERS[i].token_bytes;
        s->file_offset = HEADER_BYTES;
        int64_t expected = HEADER_BYTES + (int64_t)words[2] * s->token_bytes;
        if (words[1] != (uint32_t)HEADERS[i].version)
            return fail(err,
                        "%s is version %" PRIu32
                        " of llm.c's token format; write it again as version %d",
                        s->file->path, words[1], HEADERS[i].version);
        if (file.size != expected)
            return fail(err,
                        "%s has %s bytes, but the %s tokens of its header need %s; write it again",
                        s->file->path, show_count(file.size).text, show_count(words[2]).text,
                        show_count(expected).text);
    }
    if (file.size % s->token_bytes == 0) return true;
    return fail(err,
                "%s has an odd number of bytes, so it is no file of 16-bit tokens; if it is text, "
                "rename it",
                s->file->path);
}

/* Guesses what a headerless file holds if it is not 16-bit ids; NULL if it looks right. Wider
 * ids, read as 16 bits, are almost zero in every other place. Text has no control codes, whereas
 * the high bytes of common token ids are control codes. */
static const char *seems_to_hold(Bytes start) {
    enum { MIN_BYTES = 64, MIN_TEXT_BYTES = 512, MAX_HIGH_BITS = 3 };
    if (start.size < MIN_BYTES) return NULL;
    int largest[2] = {0}, control_codes = 0;
    for (int64_t at = 0; at + 1 < start.size; at += 2) {
        int id = (uint8_t)start.data[at] | (uint8_t)start.data[at + 1] << 8;
        if (id > largest[at / 2 % 2]) largest[at / 2 % 2] = id;
    }
    for (int64_t at = 0; at < start.size; at++)
        control_codes += is_control_code(start.data[at]) && !isspace(start.data[at]);
    if ((largest[0] > MAX_HIGH_BITS) != (largest[1] > MAX_HIGH_BITS)) return "wider ones";
    return control_codes == 0 && start.size >= MIN_TEXT_BYTES ? "text, or ids of 8 bits" : NULL;
}

bool token_file_map(Segment *segment, const char *path, const TextRules *rules, Arena *arena,
                    Error *err) {
    Cursor cursor = {0};
    uint32_t words[HEADER_WORDS] = {0};
    *segment = (Segment){mapped_file_open(path, arena, err)};
    if (!segment->file) return false;
    int64_t size = segment->file->mapping.size;
    if (!mapped_file_read(words, segment->file, 0, size_min(size, sizeof words), &cursor, err) ||
        !read_header(segment, words, err))
        return false;
    segment->count = (size - segment->file_offset) / segment->token_bytes;
    if (rules->by_first_rules) return true;
    if (segment->file_offset > 0) {
        uint32_t *wanted = rules->vocabulary_checksum;
        if (words[3] != OWN_MARK || !wanted) return true;
        if (*wanted == 0) *wanted = words[4];
        return words[4] == *wanted ||
               fail(err,
                    "%s was made with another tokenizer than this model's or the other token "
                    "files'; tokenize its text again with this --model, or give the model that it "
                    "was made for",
                    path);
    }
    const char *other = seems_to_hold((Bytes){cursor.bytes, size_min(size, sizeof cursor.bytes)});
    return !other || fail(err,
                          "%s has no header and so must hold 16-bit ids, but seems to hold %s; "
                          "write it as little-endian uint16, or with llm.c's header",
                          path, other);
}

static bool check_ids(const Segment *s, const uint32_t *ids, int64_t first, int64_t count,
                      int64_t vocab, Error *err) {
    uint32_t largest = 0;
    for (int64_t i = 0; i < count; i++) largest = ids[i] > largest ? ids[i] : largest;
    for (int64_t i = 0; largest >= vocab && i < count; i++)
        if (ids[i] >= vocab)
            return fail(err,
                        "%s holds token id %" PRIu32 " at byte offset %" PRId64 " (token %" PRId64
                        "), but the model has only %" PRId64
                        " tokens; use the model that it was tokenised for",
                        s->file->path, ids[i], s->file_offset + (first + i) * s->token_bytes,
                        first + i, vocab);
    return true;
}

bool segment_visit(const Segment *s, int64_t vocab, Checksum *sum, IdVisitor *visit, void *context,
                   Error *err) {
    Cursor cursor = {0};
    for (int64_t at = 0; at < s->count; at += PIECE) {
        int32_t ids[PIECE];
        int64_t count = size_min(PIECE, s->count - at);
        if (!segment_read(ids, s, at, count, &cursor, err) ||
            !check_ids(s, (const uint32_t *)ids, at, count, vocab, err) ||
            (visit && !visit(context, ids, count, err)))
            return false;
        if (sum) ids_checksum(sum, ids, s->token_bytes, count);
    }
    return true;
}

bool token_writer_open(TokenWriter *writer, const char *path, int64_t vocab, Arena *arena,
                       Error *err) {
    static const char blank[HEADER_BYTES];
    *writer = (TokenWriter){writer_open_atomic(path, arena, err), vocab <= UINT16_MAX + 1 ? 2 : 4};
    return writer->file && writer_write(writer->file, blank, sizeof blank, err);
}

bool token_writer_add(TokenWriter *writer, const int32_t *ids, int64_t count, Error *err) {
    writer->count += count;
    if (writer->count > INT32_MAX)
        return fail(err,
                    "%s would hold more than %s tokens, which its header cannot count; tokenize "
                    "the data in parts, into one folder",
                    writer->file->path, show_count(INT32_MAX).text);
    return ids_write(writer->file, ids, writer->token_bytes, count, err);
}

bool token_writer_publish(TokenWriter *writer, Error *err) {
    int format = writer->token_bytes == HEADERS[0].token_bytes ? 0 : 1;
    uint32_t words[HEADER_WORDS] = {
        (uint32_t)HEADERS[format].magic, (uint32_t)HEADERS[format].version, (uint32_t)writer->count,
        writer->vocabulary_checksum ? OWN_MARK : 0, writer->vocabulary_checksum};
    return writer_write_at(writer->file, 0, words, sizeof words, err) &&
           writer_publish(writer->file, err);
}
