/* data/text/token_cache.h: the tokens of a set of text files, made once and kept in one mapped
 * file.
 *
 * The file is named by a hash of the files' contents and of all that decides their tokens, so it is
 * found again when they move, and never when they change. docs/text.md describes it. */
#pragma once

#include "data/text/token_stream.h"

/* Samples with a score mask, as a cache stores them.
 *
 * A sample is its ids; its labels, if any differs from its id; a bit for each token, set if that is
 * scored; and zeros up to a multiple of 8 bytes. An index says where each one starts. */

typedef struct {
    int64_t offset;       /* in the file */
    int32_t tokens;       /* the last of them is scored */
    int32_t first_scored; /* from 1, since nothing predicts token 0; or 0 if none is */
    int32_t has_labels;
    int32_t is_shifted; /* each label is the id that follows its own */
} SampleEntry;

typedef struct {
    MappedFile *file;
    int64_t index_offset, count;
    int token_bytes;
} Samples;

bool sample_entry(SampleEntry *entry, const Samples *samples, int64_t sample, Cursor *cursor,
                  Error *err);

/* T inputs and T targets, of which those that are missing or unscored are `padding`. */
typedef struct {
    int32_t *inputs, *targets;
    int32_t padding;
    int64_t needed; /* of the T: no later target is scored */
} Row;

bool sample_read(Row *row, const Samples *samples, int64_t sample, int64_t length, Error *err);

typedef struct {
    const char *path;            /* NULL for a temporary file */
    Segment sequence;            /* either this, with: */
    int64_t joins_offset, joins; /* the places where its documents meet, as int64 in the file */
    Samples samples;             /* or these */
    Checksum checksum;           /* of the tokens and the labels, whatever the layout of the file */
} TokenCache;

/* Builds the file if it is missing or damaged. Two processes may do so at once. */
bool token_cache_open(TokenCache *cache, const Strings *files, const TextRules *rules, Arena *arena,
                      Error *err);
