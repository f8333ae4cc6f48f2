/* data/text/samples.h: samples with a score mask, as a cache stores them.
 *
 * A sample is its ids; its labels, if any differs from its id; a bit for each token, set if that is
 * scored; and zeros up to a multiple of 8 bytes. An index says where each one starts. */
#pragma once

#include "data/text/token_file.h"

typedef struct {
    int64_t offset;       /* in the file */
    int32_t tokens;       /* the last of them is scored */
    int32_t first_scored; /* from 1, since nothing predicts token 0; or 0 if none is */
    int32_t has_labels;
    int32_t is_shifted; /* each label is the id that follows its own */
} SampleEntry;

/* Writes the sample to `file`, and its entry to `index`. */
bool sample_write(Writer *file, Writer *index, const Tokens *sample, int token_bytes, Error *err);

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
