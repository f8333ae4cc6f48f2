/* data/text/corpus.h: data files, seen as one long sequence of tokens or as a list of samples.
 *
 * Token files, and plain text that is read as bytes, are mapped as they are. Other text is mapped
 * from a cache. Nothing is loaded, so a corpus may be larger than memory. */
#pragma once

#include "data/text/samples.h"

typedef struct {
    Segment ids;
    int64_t first; /* their place in the sequence */
} CorpusPart;

typedef struct {
    CorpusPart *parts;
    int64_t part_count, tokens;
    Samples samples;   /* in place of the parts */
    Checksum checksum; /* of the tokens, not of names or headers: moved files give the same */
    Strings caches;    /* the paths of those in use */
} Corpus;

/* Reads everything once, and so finds whatever is wrong with it. */
bool corpus_open(Corpus *corpus, const Strings *files, const TextRules *rules, Pool *pool,
                 Error *err);

/* Of the sequence. */
void corpus_read(const Corpus *corpus, int64_t first, int64_t count, int32_t *tokens);
