/* data/bpe/pipeline.h: what a tokenizer.json says. Text goes through these stages:
 *
 *   1. added tokens are picked out of the raw text;
 *   2. what lies between them is normalised, and the normalised added tokens are picked out;
 *   3. each splitter in turn cuts up what is left;
 *   4. each piece has its spaces marked, may get a leading one, and is split into words;
 *   5. each word is merged into tokens. */
#pragma once

#include "data/bpe/added.h"
#include "data/bpe/settings.h"
#include "data/bpe/vocabulary.h"

enum { MAX_STAGES = 8 };

typedef struct {
    enum { NORMALIZE_NFC, NORMALIZE_PREPEND, NORMALIZE_REPLACE } kind;
    Bytes from, to;
} Normalizer;

typedef struct {
    const Pattern *pattern;
    bool drops_matches, drops_gaps;
    bool joins_matches;   /* each to the gap before it */
    bool is_local;        /* a split depends only on the two characters beside it */
    bool isolates_digits; /* the file calls it Digits, with individual_digits */
    bool is_at_spaces;    /* its pattern is one space */
} Splitter;

/* Stage 4, which the file calls ByteLevel or Metaspace. */
typedef struct {
    Bytes space; /* the replacement for a space; empty without this stage */
    /* Which pieces get a leading space. */
    enum { PREFIX_NEVER, PREFIX_FIRST, PREFIX_ALWAYS } prefix;
    const Pattern *words; /* or NULL */
} Spacing;

/* Tokens that are put around a text. */
typedef struct {
    int32_t ids[MAX_STAGES];
    int count;
} Frame;

typedef struct Pipeline {
    AddedTokens raw_tokens, normalized_tokens; /* as they are matched in the text */
    AddedTokens all_added;                     /* as the file spells them */
    Vector added;                              /* of Token: the same, as a list */
    Normalizer normalizers[MAX_STAGES];
    Splitter splitters[MAX_STAGES];
    int normalizer_count, splitter_count;
    Spacing spacing;
    Vocabulary vocabulary;
    Frame opening, closing;
    bool is_never_cut; /* --data-rules 1 knows no place to cut a text under Tekken's pattern */

    int64_t size;           /* one more than the largest id */
    int64_t listed_size;    /* the same, without tokens added only to fill a role */
    Bytes *texts;           /* (size): each token, decoded; no data for an id that is not used */
    bool drops_first_space; /* when decoding */
} Pipeline;

/* `path` names the file in messages. If `settings` is NULL, the file alone decides. If their
 * class does not suit the file, it is changed to the general class. */
const Pipeline *pipeline_read(Bytes file, Settings *settings, const char *path, Arena *arena,
                              Error *err);

/* The id of a token as the file spells it, or NO_TOKEN. */
int32_t pipeline_find(const Pipeline *p, Bytes spelling);

/* *out is `text` itself or points into `vectors`. Text that is `continued` gets no prefix. */
bool pipeline_normalize(Bytes *out, const Pipeline *p, Bytes text, bool continued,
                        Vector vectors[2], Error *err);
