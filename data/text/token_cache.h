/* data/text/token_cache.h: tokenises a set of text files once, into one memory-mapped file.
 *
 * The cache is named by a hash of the files' contents and of everything else that decides their
 * tokens. So it is found again if the files move, and never if they change. See docs/text.md. */
#pragma once

#include "data/text/token_stream.h"

/* Fine-tuning samples, as a cache stores them: the ids; the labels, if any differs from its id;
 * a loss mask of one bit for each token; and zeros up to a multiple of 8 bytes. An index holds a
 * SampleEntry for each sample. */

typedef struct {
    int64_t offset;       /* in the file */
    int32_t tokens;       /* the last token is always scored */
    int32_t first_scored; /* from 1, since nothing predicts token 0; or 0 if none is */
    int32_t has_labels;
    int32_t is_shifted; /* each label is the next id: the user has shifted them */
} SampleEntry;

typedef struct {
    MappedFile *file;
    int64_t index_offset, count;
    int token_bytes;
} Samples;

bool sample_entry(SampleEntry *entry, const Samples *samples, int64_t sample, Cursor *cursor,
                  Error *err);

/* One sample: T inputs and T targets. A missing or unscored target is `padding`, the loss's
 * ignore index. */
typedef struct {
    int32_t *inputs, *targets;
    int32_t padding;
    int64_t needed; /* positions from here on have no scored target */
} Row;

bool sample_read(Row *row, const Samples *samples, int64_t sample, int64_t length, Error *err);

typedef struct {
    const char *path;            /* NULL for a temporary file */
    Segment sequence;            /* either a sequence of documents, */
    int64_t joins_offset, joins; /* with its document boundaries, as int64s in the file, */
    Samples samples;             /* or samples */
    Checksum checksum;           /* of the tokens and the labels, whatever the layout of the file */
    RecordCounts records;
} TokenCache;

/* Builds the file if it is missing or damaged. Two processes may do so at once. */
bool token_cache_open(TokenCache *cache, const Strings *files, const TextRules *rules, Arena *arena,
                      Error *err);
