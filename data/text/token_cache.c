/* The file is a Header; a sequence of ids, or samples and then their index; and a Trailer. */
#include "data/text/token_cache.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/machine.h"
#include "base/random.h"
#include "base/sizes.h"
#include "data/file_kinds.h"

enum { VERSION = 1 }; /* raise it with any change to the layout, or to the tokens that data gives */

typedef struct {
    char magic[16];
    uint64_t version, key;
} Header;

typedef struct {
    int64_t tokens, samples, index_offset;
    int64_t checksum_bytes;
    uint32_t checksum_crc32;
    uint32_t file_crc32; /* of all that comes before it */
} Trailer;

static Header header_for(uint64_t key) {
    return (Header){"nibble tokens", VERSION, key};
}

static int token_bytes_for(const TextRules *rules) {
    return rules->vocab <= UINT8_MAX + 1 ? 1 : rules->vocab <= UINT16_MAX + 1 ? 2 : 4;
}

/* Contents, because sizes and times can stay the same through an edit. */
static bool fold_file(uint64_t *key, const char *path, Error *err) {
    Pool pool = {0};
    const Reader *reader = reader_open(path, &pool, err);
    bool ok = reader != NULL;
    if (ok) *key = random_fold(random_fold(*key, name_kind(path)), (uint64_t)reader->size);
    uint64_t words[1 << 13];
    for (int64_t at = 0; ok && at < reader->size; at += sizeof words) {
        int64_t bytes = size_min(sizeof words, reader->size - at), count = ceil_div(bytes, 8);
        words[count - 1] = 0;
        ok = reader_read(reader, at, words, bytes, err);
        for (int64_t i = 0; ok && i < count; i++) *key = random_fold(*key, words[i]);
    }
    pool_free(&pool);
    return ok;
}

static bool make_key(uint64_t *key, const Strings *files, const TextRules *rules, Error *err) {
    const Tokenizer *tokenizer = rules->tokenizer;
    Checksum sum = tokenizer ? tokenizer_checksum(tokenizer) : (Checksum){0};
    const int64_t settings[] = {VERSION,          tokenizer ? tokenizer->kind : TOKENIZER_NONE,
                                sum.bytes,        sum.crc32,
                                rules->end_token, rules->vocab};
    *key = 0;
    for (int64_t i = 0; i < COUNT(settings); i++) *key = random_fold(*key, (uint64_t)settings[i]);
    for (int64_t i = 0; i < files->count; i++)
        if (!fold_file(key, files->items[i], err)) return false;
    return true;
}

static Trailer trailer_of(Bytes file) {
    Trailer trailer;
    memcpy(&trailer, file.data + file.size - sizeof trailer, sizeof trailer);
    return trailer;
}

static bool is_whole(Bytes file, uint64_t key) {
    enum { PIECE = 1 << 20 };
    Header header = header_for(key);
    if (file.size < (int64_t)(sizeof header + sizeof(Trailer)) ||
        memcmp(file.data, &header, sizeof header) != 0)
        return false;
    Checksum sum = {0};
    for (int64_t end = file.size - (int64_t)sizeof sum.crc32; sum.bytes < end;) {
        Bytes piece = {file.data + sum.bytes, size_min(PIECE, end - sum.bytes)};
        checksum_add(&sum, piece.data, piece.size);
        file_forget(piece.data, piece.size);
    }
    return sum.crc32 == trailer_of(file).file_crc32;
}

static TokenCache describe(Bytes file, const char *path, int token_bytes) {
    Trailer t = trailer_of(file);
    TokenCache cache = {path, .checksum = {t.checksum_bytes, t.checksum_crc32}};
    if (t.samples > 0)
        cache.samples = (Samples){file.data, (const SampleEntry *)(file.data + t.index_offset),
                                  t.samples, token_bytes};
    else
        cache.sequence =
            (Segment){path, file.data + sizeof(Header), token_bytes, sizeof(Header), t.tokens};
    return cache;
}

typedef struct {
    const Strings *files;
    const TextRules *rules;
    uint64_t key;
    Spool *file, *index;
    int64_t tokens, samples;
    Checksum checksum;
} Build;

/* A sequence gets the checksum that it would have without a cache: that of a token file, or for a
 * model that reads bytes, that of the text with 32-bit end tokens. */
static bool store(void *build, const Tokens *t, Error *err) {
    Build *b = build;
    int token_bytes = token_bytes_for(b->rules);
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
    Header header = header_for(b->key);
    uint64_t key_afterwards;
    if (!spool_write(b->file, &header, sizeof header, err) ||
        !tokens_visit(b->files, b->rules, store, b, err) ||
        !make_key(&key_afterwards, b->files, b->rules, err))
        return false;
    if (key_afterwards != b->key)
        return fail(err, "%s%s changed while it was being read; try again once it is written",
                    b->files->items[0], b->files->count > 1 ? " or a file after it" : "");
    Trailer trailer = {b->tokens, b->samples, b->file->written.bytes, b->checksum.bytes,
                       b->checksum.crc32};
    if (!spool_copy(b->file, b->index, err) ||
        !spool_write(b->file, &trailer, offsetof(Trailer, file_crc32), err))
        return false;
    trailer.file_crc32 = b->file->written.crc32;
    return spool_write(b->file, &trailer.file_crc32, sizeof trailer.file_crc32, err);
}

typedef enum { BUILT, BAD_DATA, BAD_PLACE } Outcome;

static Outcome build_at(Bytes *file, Build b, const char *path, bool keep, Pool *pool, Error *err) {
    Pool scratch = {0};
    Outcome outcome = BAD_PLACE;
    if ((b.file = spool_open(path, &scratch, err)) && (b.index = spool_open(path, &scratch, err))) {
        if (write_contents(&b, err) && (!keep || spool_publish(b.file, err)) &&
            spool_map(file, b.file, pool, err))
            outcome = BUILT;
        else if (!b.file->failed && !b.index->failed)
            outcome = BAD_DATA;
    }
    pool_free(&scratch);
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

static Outcome find_or_build(Bytes *file, const char **path, Build b, Pool *pool, Error *err) {
    Path folder;
    if (!find_folder(&folder, err) || !folder_create(folder.text, err) ||
        !(*path = pool_format(pool, err, "%s/%016" PRIx64 ".tokens", folder.text, b.key)))
        return BAD_PLACE;
    if (path_exists(*path)) {
        if (file_map(file, *path, pool, err) && is_whole(*file, b.key)) return BUILT;
        notice("the cache %s is damaged or cannot be read, and is built again", *path);
    }
    return build_at(file, b, *path, true, pool, err);
}

static bool build_temporary(Bytes *file, Build b, Pool *pool, Error *err) {
    Path path;
    if (!path_join(&path, machine_setting("TMPDIR") ? machine_setting("TMPDIR") : "/tmp",
                   "nibble.tokens", err))
        return false;
    Outcome outcome = build_at(file, b, path.text, false, pool, err);
    if (outcome != BAD_PLACE) return outcome == BUILT;
    return fail(err, "%s; set NIBBLE_CACHE to a folder with room for the tokens", err->message);
}

bool token_cache_open(TokenCache *cache, const Strings *files, const TextRules *rules, Pool *pool,
                      Error *err) {
    Build b = {files, rules};
    Bytes file;
    const char *path = NULL;
    if (!make_key(&b.key, files, rules, err)) return false;
    Outcome outcome = find_or_build(&file, &path, b, pool, err);
    if (outcome == BAD_DATA) return false;
    if (outcome == BAD_PLACE) {
        notice("warning: the tokens go into a temporary file (%s); set NIBBLE_CACHE to keep them",
               err->message);
        path = NULL;
        if (!build_temporary(&file, b, pool, err)) return false;
    }
    *cache = describe(file, path, token_bytes_for(rules));
    return true;
}
