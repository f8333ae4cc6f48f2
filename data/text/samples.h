/* data/text/samples.h: samples with a score mask, as a cache stores them.
 *
 * A sample is its ids; its labels, if any differs from its id; a bit for each token, set if that is
 * scored; and zeros up to a multiple of 8 bytes. An index says where each one starts. */
#pragma once

#include "data/text/token_file.h"
#include "data/text/token_stream.h"

typedef struct {
    int64_t offset;       /* in the file */
    int32_t tokens;       /* the last of them is scored */
    int32_t first_scored; /* from 1, since nothing predicts token 0; or 0 if none is */
    int64_t has_labels;
} SampleEntry;

/* Writes the sample to `file`, and its entry to `index`. */
bool sample_write(Spool *file, Spool *index, const Tokens *sample, int token_bytes, Error *err);

typedef struct {
    const char *file; /* mapped */
    const SampleEntry *index;
    int64_t count;
    int token_bytes;
} Samples;

/* As dataset_read, for a T of `length`. */
int64_t sample_read(const Samples *samples, int64_t sample, int64_t length, int32_t *inputs,
                    int32_t *targets, int32_t padding);

/* What becomes of a range of samples at a T of `length`. */
typedef struct {
    int64_t tokens, longest; /* before cutting; `longest` is the T that would cut none */
    int64_t cut, unscored, with_labels;
} SampleSurvey;

SampleSurvey samples_survey(const Samples *samples, int64_t first, int64_t count, int64_t length);
