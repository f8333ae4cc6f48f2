/* data/corpus.h: text and token files, seen as one long sequence of tokens.
 *
 * Files are mapped, never loaded, so a corpus may be larger than memory. */
#pragma once

#include "base/file.h"

typedef struct {
    const char *path; /* NULL for the end token between two documents */
    const char *data;
    int token_bytes; /* 1, 2 or 4 */
    int64_t file_offset;
    int64_t first, count; /* its place in the corpus */
} Segment;

typedef struct {
    Segment *segments;
    int64_t segment_count, files, text_files;
    int64_t tokens;
} Corpus;

/* A token file is taken as it is. Text is read as bytes, with `end_token` between two files. */
bool corpus_open(Corpus *corpus, const Strings *files, int32_t end_token, Pool *pool, Error *err);

void corpus_read(const Corpus *corpus, int64_t first, int64_t count, int32_t *tokens);

typedef struct {
    Checksum checksum; /* of the tokens, not of names or headers: moved files give the same */
    int64_t largest_id;
} CorpusSummary;

/* Reads everything once, and names the first id that is not below `vocab`. */
bool corpus_scan(CorpusSummary *summary, const Corpus *corpus, int64_t vocab, Error *err);
