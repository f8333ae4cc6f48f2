/* The file is a Header; a sequence of ids and then the places where its documents are joined, or
 * samples and then their index; and a Trailer. */
#include "data/text/token_cache.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/machine.h"
#include "base/random.h"
#include "base/sizes.h"
#include "data/bpe/containers.h"
#include "data/file_kinds.h"
#include "data/text/record.h"

enum { PIECE = 1 << 13 }; /* tokens; a multiple of 8 */

/* Writes the sample to `file`, and its entry to `index`. */
static bool sample_write(Writer *file, Writer *index, const Tokens *sample, int token_bytes,
                         Error *err) {
    SampleEntry entry = {file->written.bytes, (int32_t)sample->count};
    int64_t compared = 0, shifted = 0;
    for (int32_t i = entry.tokens - 1; i >= 1; i--) {
        if (sample->labels[i] == NO_LABEL) continue;
        entry.first_scored = i;
        entry.has_labels |= sample->labels[i] != sample->ids[i];
        if (i + 1 < entry.tokens) compared++, shifted += sample->labels[i] == sample->ids[i + 1];
    }
    entry.is_shifted = entry.has_labels && compared > 0 && shifted == compared;
    if (!(writer_write(index, &entry, sizeof entry, err) &&
          ids_write(file, sample->ids, token_bytes, sample->count, err) &&
          (!entry.has_labels || ids_write(file, sample->labels, token_bytes, sample->count, err))))
        return false;
    for (int64_t first = 0; first < sample->count; first += PIECE) {
        uint8_t bits[PIECE / 8] = {0};
        int64_t count = size_min(PIECE, sample->count - first);
        for (int64_t i = 0; i < count; i++)
            bits[i / 8] |= (sample->labels[first + i] != NO_LABEL) << i % 8;
        if (!writer_write(file, bits, ceil_div(count, 8), err)) return false;
    }
    return writer_write(file, &(int64_t){0}, round_up(file->written.bytes, 8) - file->written.bytes,
                        err);
}

bool sample_entry(SampleEntry *entry, const Samples *samples, int64_t sample, Cursor *cursor,
                  Error *err) {
    return mapped_file_read(entry, samples->file,
                            samples->index_offset + sample * (int64_t)sizeof *entry, sizeof *entry,
                            cursor, err);
}

bool sample_read(Row *row, const Samples *samples, int64_t sample, int64_t length, Error *err) {
    Cursor cursor = {0};
    SampleEntry entry;
    if (!sample_entry(&entry, samples, sample, &cursor, err)) return false;
    int64_t size = (int64_t)entry.tokens * samples->token_bytes;
    Segment ids = {samples->file, samples->token_bytes, entry.offset}, labels = ids;
    labels.file_offset += entry.has_labels * size;
    int64_t present = size_min(length, size_max(entry.tokens - 1, 0));
    if (!segment_read(row->inputs, &ids, 0, present, &cursor, err) ||
        !segment_read(row->targets, &labels, 1, present, &cursor, err))
        return false;
    uint8_t mask = 0;
    row->needed = 0;
    for (int64_t t = 0; t < length; t++) {
        if (t < present && (t == 0 || (t + 1) % 8 == 0) &&
            !mapped_file_read(&mask, samples->file, labels.file_offset + size + (t + 1) / 8, 1,
                              &cursor, err))
            return false;
        if (t >= present) row->inputs[t] = 0;
        if (t < present && mask >> (t + 1) % 8 & 1)
            row->needed = t + 1;
        else
            row->targets[t] = row->padding;
    }
    return true;
}

#define MAGIC "nibble tokens"
enum { VERSION = 4 }; /* raise this with any change to the layout or to the tokens */

typedef struct {
    char magic[16];
    uint64_t version, key;
} Header;

typedef struct {
    int64_t tokens, samples, index_offset;
    RecordCounts records;
    int64_t checksum_bytes;
    uint32_t checksum_crc32;
    uint32_t file_crc32; /* of all that comes before it */
} Trailer;

static int token_bytes_for(const TextRules *rules) {
    return rules->vocab <= UINT8_MAX + 1 ? 1 : rules->vocab <= UINT16_MAX + 1 ? 2 : 4;
}

static bool make_key(uint64_t *key, const Strings *files, const TextRules *rules, Error *err) {
    const Tokenizer *tokenizer = rules->tokenizer;
    Checksum sum = tokenizer ? tokenizer_checksum(tokenizer) : (Checksum){0};
    const int64_t settings[] = {VERSION,
                                tokenizer ? tokenizer->kind : TOKENIZER_NONE,
                                sum.bytes,
                                sum.crc32,
                                rules->end_token,
                                rules->vocab,
                                rules->by_first_rules,
                                rules->records.template,
                                rules->chat ? rules->chat->checksum.bytes : 0,
                                rules->chat ? rules->chat->checksum.crc32 : 0};
    *key = 0;
    for (int64_t i = 0; i < COUNT(settings); i++) *key = random_fold(*key, (uint64_t)settings[i]);
    for (int role = 0; role < FIELD_ROLES; role++) {
        const char *name = rules->records.fields[role];
        *key = random_fold(*key, name ? hash_bytes(literal(name)) : 0);
    }
    /* Hash the contents, because sizes and times can stay the same through an edit. */
    bool ok = true;
    for (int64_t f = 0; ok && f < files->count; f++) {
        const char *path = files->items[f];
        Arena arena = {0};
        const Reader *reader = reader_open(path, &arena, err);
        ok = reader != NULL;
        if (ok) *key = random_fold(random_fold(*key, name_kind(path)), (uint64_t)reader->size);
        uint64_t words[1 << 13];
        for (int64_t at = 0; ok && at < reader->size; at += sizeof words) {
            int64_t bytes = size_min(sizeof words, reader->size - at), count = ceil_div(bytes, 8);
            words[count - 1] = 0;
            ok = reader_read(reader, at, words, bytes, err);
            for (int64_t i = 0; ok && i < count; i++) *key = random_fold(*key, words[i]);
        }
        arena_free(&arena);
    }
    return ok;
}

/* Verifies the whole file's checksum, and fills in `cache` from the trailer. */
static bool verify_and_open(TokenCache *cache, MappedFile *file, uint64_t key, int token_bytes,
                            Error *err) {
    Header header, expected = {MAGIC, VERSION, key};
    Trailer t;
    Cursor cursor = {0};
    Checksum sum = {0};
    int64_t size = file->mapping.size, summed = size - (int64_t)sizeof t.file_crc32;
    if (size < (int64_t)(sizeof header + sizeof t)) return fail(err, "%s is cut short", file->path);
    while (sum.bytes < summed) {
        char piece[MAPPED_BLOCK_BYTES];
        int64_t bytes = size_min(sizeof piece, summed - sum.bytes);
        if (!mapped_file_read(piece, file, sum.bytes, bytes, &cursor, err)) return false;
        checksum_add(&sum, piece, bytes);
    }
    if (!mapped_file_read(&t, file, size - (int64_t)sizeof t, sizeof t, &cursor, err) ||
        !mapped_file_read(&header, file, 0, sizeof header, &cursor, err))
        return false;
    if (sum.crc32 != t.file_crc32 || memcmp(&header, &expected, sizeof header) != 0)
        return fail(err, "%s is damaged", file->path);
    *cache = (TokenCache){file->path, .checksum = {t.checksum_bytes, t.checksum_crc32},
                          .records = t.records};
    cache->records.first_shortened[sizeof t.records.first_shortened - 1] = 0;
    if (t.samples > 0) {
        cache->samples = (Samples){file, t.index_offset, t.samples, token_bytes};
        return true;
    }
    cache->sequence = (Segment){file, token_bytes, sizeof header, t.tokens};
    cache->joins_offset = t.index_offset;
    cache->joins = (size - (int64_t)sizeof t - t.index_offset) / (int64_t)sizeof(int64_t);
    return true;
}

typedef struct {
    const Strings *files;
    const TextRules *rules;
    uint64_t key;
    Writer *file, *index;
    int64_t tokens, samples;
    TokensKind latest;
    Checksum checksum;
    RecordCounts records;
} Build;

/* Appends tokens to the cache. A sequence gets the checksum that it would have without a cache:
 * that of a token file or, for a byte model, that of the text with 32-bit end tokens. */
static bool store(void *build, const Tokens *t, Error *err) {
    Build *b = build;
    int token_bytes = token_bytes_for(b->rules);
    /* Documents that spell out their own end tokens meet without a join. */
    bool meet = t->kind == TOKENS_JOIN ||
                (t->kind == TOKENS_OPENING && b->tokens > 0 && b->latest != TOKENS_JOIN);
    if (meet && !writer_write(b->index, &b->tokens, sizeof b->tokens, err)) return false;
    record_counts_add(&b->records, t);
    b->latest = t->kind;
    b->tokens += t->count;
    if (t->kind != TOKENS_SAMPLE) {
        int summed_bytes = !reads_bytes(b->rules) ? token_bytes : t->kind == TOKENS_JOIN ? 4 : 1;
        ids_checksum(&b->checksum, t->ids, summed_bytes, t->count);
        return ids_write(b->file, t->ids, token_bytes, t->count, err);
    }
    b->samples++;
    checksum_add(&b->checksum, &t->count, sizeof t->count);
    ids_checksum(&b->checksum, t->ids, 4, t->count);
    ids_checksum(&b->checksum, t->labels, 4, t->count);
    return sample_write(b->file, b->index, t, token_bytes, err);
}

static bool write_contents(Build *b, Error *err) {
    Header header = {MAGIC, VERSION, b->key};
    uint64_t key_afterwards;
    if (!writer_write(b->file, &header, sizeof header, err) ||
        !tokens_visit(b->files, b->rules, store, b, err) ||
        !make_key(&key_afterwards, b->files, b->rules, err))
        return false;
    if (key_afterwards != b->key)
        return fail(err, "%s%s changed while it was being read; try again once it is written",
                    b->files->items[0], b->files->count > 1 ? " or a file after it" : "");
    Trailer trailer = {b->tokens,  b->samples,        b->file->written.bytes,
                       b->records, b->checksum.bytes, b->checksum.crc32};
    Reader index;
    if (!writer_read_back(&index, b->index, err)) return false;
    char piece[1 << 16];
    for (int64_t at = 0; at < index.size; at += sizeof piece) {
        int64_t bytes = size_min(sizeof piece, index.size - at);
        if (!reader_read(&index, at, piece, bytes, err) ||
            !writer_write(b->file, piece, bytes, err))
            return false;
    }
    if (!writer_write(b->file, &trailer, offsetof(Trailer, file_crc32), err)) return false;
    trailer.file_crc32 = b->file->written.crc32;
    return writer_write(b->file, &trailer.file_crc32, sizeof trailer.file_crc32, err);
}

typedef enum { BUILT, BAD_DATA, CANNOT_WRITE } Outcome;

static Outcome build_at(TokenCache *cache, Build b, const char *path, bool keep, Arena *arena,
                        Error *err) {
    Arena scratch = {0};
    Outcome outcome = CANNOT_WRITE;
    Reader reader;
    Bytes mapping;
    MappedFile *file;
    if ((b.file = writer_open_atomic(path, &scratch, err)) &&
        (b.index = writer_open_atomic(path, &scratch, err))) {
        if (write_contents(&b, err) && writer_read_back(&reader, b.file, err) &&
            reader_map(&mapping, &reader, arena, err) && (!keep || writer_publish(b.file, err)) &&
            (file = mapped_file_adopt(mapping, path, arena, err)) &&
            verify_and_open(cache, file, b.key, token_bytes_for(b.rules), err))
            outcome = BUILT;
        else if (!b.file->failed && !b.index->failed)
            outcome = BAD_DATA;
    }
    arena_free(&scratch);
    return outcome;
}

static bool find_folder(Path *folder, Error *err) {
    static const char *const PLACES[][2] = {{"NIBBLE_CACHE", "tokens"},
                                            {"XDG_CACHE_HOME", "nibble/tokens"},
                                            {"HOME", ".cache/nibble/tokens"}};
    for (int64_t i = 0; i < COUNT(PLACES); i++)
        if (machine_setting(PLACES[i][0]))
            return path_join(folder, machine_setting(PLACES[i][0]), PLACES[i][1], err);
    return fail(err, "HOME is not set");
}

static Outcome find_or_build(TokenCache *cache, Build b, Arena *arena, Error *err) {
    Path folder;
    const char *path;
    if (!find_folder(&folder, err) || !folder_create(folder.text, err) ||
        !(path = arena_format(arena, err, "%s/%016" PRIx64 ".tokens", folder.text, b.key)))
        return CANNOT_WRITE;
    if (path_exists(path)) {
        MappedFile *file = mapped_file_open(path, arena, err);
        if (file && verify_and_open(cache, file, b.key, token_bytes_for(b.rules), err))
            return BUILT;
        notice("the cache %s is damaged or cannot be read, and is built again", path);
    }
    return build_at(cache, b, path, true, arena, err);
}

bool token_cache_open(TokenCache *cache, const Strings *files, const TextRules *rules, Arena *arena,
                      Error *err) {
    Build b = {files, rules};
    if (!make_key(&b.key, files, rules, err)) return false;
    Outcome outcome = find_or_build(cache, b, arena, err);
    if (outcome != CANNOT_WRITE) return outcome == BUILT;
    notice("warning: the tokens go into a temporary file (%s); set NIBBLE_CACHE to keep them",
           err->message);
    const char *folder = machine_setting("TMPDIR") ? machine_setting("TMPDIR") : "/tmp";
    const char *path = arena_format(arena, err, "%s/nibble.tokens", folder);
    if (!path) return false;
    outcome = build_at(cache, b, path, false, arena, err);
    cache->path = NULL;
    if (outcome != CANNOT_WRITE) return outcome == BUILT;
    return fail(err, "%s; set NIBBLE_CACHE to a folder with room for the tokens", err->message);
}
