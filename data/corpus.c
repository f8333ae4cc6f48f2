#include "data/corpus.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "data/files.h"

/* llm.c's token files start with 256 int32: one of these pairs, and then the count. */
enum { HEADER_BYTES = 1024 };
static const struct {
    int32_t magic, version;
    int token_bytes;
} HEADERS[] = {{20240520, 1, 2}, {20240801, 7, 4}};

static bool describe_tokens(Segment *s, Bytes file, Error *err) {
    uint32_t words[3] = {0};
    if (file.size > 0) memcpy(words, file.data, (size_t)size_min(file.size, sizeof words));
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
                        s->path, words[1], HEADERS[i].version);
        if (file.size != expected)
            return fail(err,
                        "%s has %s bytes, but the %s tokens of its header need %s; write it again",
                        s->path, show_count(file.size).text, show_count(words[2]).text,
                        show_count(expected).text);
    }
    if (file.size % s->token_bytes == 0) return true;
    return fail(err,
                "%s has an odd number of bytes, so it is no file of 16-bit tokens; if it is text, "
                "rename it",
                s->path);
}

static bool describe_text(Segment *s, Bytes file, Error *err) {
    if (is_utf16(file))
        return fail(err, "%s is UTF-16; save it as UTF-8 (iconv -f UTF-16 -t UTF-8)", s->path);
    if (bytes_start_with(file, "\x1f\x8b"))
        return fail(err, "%s is gzipped, which cannot be read yet; unpack it with gunzip", s->path);
    if (ends_with(s->path, ".jsonl"))
        return fail(err, "%s is JSONL, which cannot be read yet; extract its text to a .txt file",
                    s->path);
    if (file.size > 0 && memchr(file.data, 0, (size_t)size_min(file.size, TEXT_PROBE_BYTES)))
        notice("warning: %s has NUL bytes but is read as text; a token file must end in .bin",
               s->path);
    s->token_bytes = 1;
    s->file_offset = file.size - without_mark(file).size;
    return true;
}

static void append(Corpus *corpus, Segment segment) {
    segment.first = corpus->tokens;
    corpus->segments[corpus->segment_count++] = segment;
    corpus->tokens += segment.count;
}

bool corpus_open(Corpus *corpus, const Strings *files, int32_t end_token, Pool *pool, Error *err) {
    *corpus = (Corpus){.segments = pool_array(pool, 2 * files->count, sizeof(Segment), err),
                       .files = files->count};
    int32_t *separator = pool_array(pool, 1, sizeof *separator, err);
    if (!corpus->segments || !separator) return false;
    *separator = end_token;
    for (int64_t i = 0; i < files->count; i++) {
        Segment s = {.path = files->items[i]};
        bool is_text = !is_token_file(s.path);
        Bytes file;
        if (!file_map(&file, s.path, pool, err) ||
            !(is_text ? describe_text : describe_tokens)(&s, file, err))
            return false;
        corpus->text_files += is_text;
        s.count = (file.size - s.file_offset) / s.token_bytes;
        if (s.count == 0) continue;
        s.data = file.data + s.file_offset;
        if (is_text && corpus->tokens > 0)
            append(corpus, (Segment){.data = (char *)separator, .token_bytes = 4, .count = 1});
        append(corpus, s);
    }
    return true;
}

static void segment_read(const Segment *s, int64_t first, int64_t count, int32_t *tokens) {
    if (s->token_bytes == 1)
        for (int64_t i = 0; i < count; i++) tokens[i] = ((const uint8_t *)s->data)[first + i];
    else if (s->token_bytes == 2)
        for (int64_t i = 0; i < count; i++) tokens[i] = ((const uint16_t *)s->data)[first + i];
    else
        memcpy(tokens, (const int32_t *)s->data + first, (size_t)count * sizeof *tokens);
}

void corpus_read(const Corpus *corpus, int64_t first, int64_t count, int32_t *tokens) {
    const Segment *s = corpus->segments;
    for (int64_t span = corpus->segment_count; span > 1; span -= span / 2)
        if (s[span / 2].first <= first) s += span / 2;
    for (int64_t done = 0; done < count; s++) {
        int64_t within = first + done - s->first, part = size_min(count - done, s->count - within);
        segment_read(s, within, part, tokens + done);
        done += part;
    }
}

enum { SCAN_PIECE = 1 << 13, FORGET_EVERY = 1 << 20 };

static bool scan_piece(CorpusSummary *summary, const Segment *s, int64_t first, int64_t count,
                       int64_t vocab, Error *err) {
    uint32_t ids[SCAN_PIECE], largest = 0;
    segment_read(s, first, count, (int32_t *)ids);
    for (int64_t i = 0; i < count; i++) largest = ids[i] > largest ? ids[i] : largest;
    for (int64_t i = 0; largest >= vocab && i < count; i++)
        if (ids[i] >= vocab)
            return fail(err,
                        "%s holds token id %" PRIu32 " at byte offset %" PRId64 " (token %" PRId64
                        "), but the model has only %" PRId64
                        " tokens; use the model that it was tokenised for",
                        s->path, ids[i], s->file_offset + (first + i) * s->token_bytes, first + i,
                        vocab);
    summary->largest_id = size_max(summary->largest_id, largest);
    checksum_add(&summary->checksum, s->data + first * s->token_bytes, count * s->token_bytes);
    return true;
}

bool corpus_scan(CorpusSummary *summary, const Corpus *corpus, int64_t vocab, Error *err) {
    *summary = (CorpusSummary){0};
    for (const Segment *s = corpus->segments; s < corpus->segments + corpus->segment_count; s++) {
        for (int64_t first = 0; first < s->count; first += FORGET_EVERY) {
            int64_t end = size_min(first + FORGET_EVERY, s->count);
            for (int64_t at = first; at < end; at += SCAN_PIECE)
                if (!scan_piece(summary, s, at, size_min(SCAN_PIECE, end - at), vocab, err))
                    return false;
            if (s->path)
                file_forget(s->data + first * s->token_bytes, (end - first) * s->token_bytes);
        }
    }
    return true;
}
