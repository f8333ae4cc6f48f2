/* data/text/corpus.h: data files, seen as one long sequence of tokens or as a list of samples.
 *
 * Token files, and plain text that is read as bytes, are mapped as they are. Other text is mapped
 * from a cache. Nothing is loaded, so a corpus may be larger than memory. */
#pragma once

#include "data/text/token_cache.h"

typedef struct {
    Segment ids;                 /* without a file: the end token between two documents */
    int64_t first;               /* the position of these ids in the sequence */
    int64_t joins_offset, joins; /* as in a TokenCache, which holds many documents */
} CorpusPart;

typedef struct {
    CorpusPart *parts;
    int64_t part_count, tokens;
    int32_t end_token;
    Samples samples;   /* used in place of `parts` for fine-tuning records */
    Checksum checksum; /* of the tokens, not of names or headers: moved files give the same */
    Strings caches;    /* the paths of the token caches in use */
    RecordCounts records;
} Corpus;

/* Reads all the data once, so that any error shows before training starts. */
bool corpus_open(Corpus *corpus, const Strings *files, const TextRules *rules, Arena *arena,
                 Error *err);

/* The functions below are for a sequence. A read fails if a file has changed since it was
 * opened. */
bool corpus_read(int32_t *tokens, const Corpus *corpus, int64_t first, int64_t count,
                 Cursor *cursor, Error *err);

/* Visits the end position of each document, in order. A token file counts as one document, and
 * an end token belongs to the document after it. */
typedef bool EndVisitor(void *context, int64_t end, Error *err);
bool corpus_visit_documents(const Corpus *corpus, EndVisitor *visit, void *context, Error *err);

/* Appends a range of `from` to a corpus that started as {0}. The result supports only
 * corpus_read. */
bool corpus_append(Corpus *corpus, const Corpus *from, int64_t first, int64_t count, Arena *arena,
                   Error *err);
