/* data/dataset.h: a map-style dataset, as in PyTorch: a number of samples, a way to read sample
 * i, and a shuffled order.
 *
 * Documents and token files are joined into one long sequence of tokens. With a sequence length
 * T, sample i is
 *
 *     inputs  = tokens[i * T     : i * T + T]
 *     targets = tokens[i * T + 1 : i * T + T + 1]
 *
 * Tokens after the last whole sample are dropped, but a sequence shorter than T makes one short
 * sample. A fine-tuning record or an image is a sample by itself. */
#pragma once

#include "data/splits.h"
#include "data/text/corpus.h"

typedef struct {
    Corpus corpus;
    const struct ImageSet *images; /* set in place of a corpus, for an image model */
    Checksum checksum;             /* of the whole corpus, or of the images */
    int64_t first, tokens;         /* the range of the sequence; for records, only a count */
    int64_t first_sample, samples; /* the range of records or images; 0 for a sequence */
    Spread spread;                 /* which records of that range are held out */
    bool is_held_out;              /* this is the validation set: only those records */
    int64_t length;                /* T */
} Dataset;

int64_t dataset_samples(const Dataset *data);

/* Fills `row` with a sample's T inputs and T targets. Fails only if a file has changed on disk. */
bool dataset_read(Row *row, const Dataset *data, int64_t sample, Error *err);

/* Counts of records: how many are truncated at the dataset's T, have no scored token, and so on. */
typedef struct {
    int64_t tokens, longest; /* before truncation; `longest` is the T that fits all */
    int64_t cut, unscored, with_labels, shifted;
} SampleSurvey;

bool dataset_survey(SampleSurvey *survey, const Dataset *data, Error *err);

/* The index of the sample at `position` in an endless run of epochs, each shuffled differently.
 * The order is computed, not stored, so resuming needs only the position. */
int64_t dataset_shuffled(const Dataset *data, int64_t seed, int64_t position);

/* A string that changes with the samples, but not with their files' names. A checkpoint stores
 * it, so that a resumed run can check that it has the same data. */
const char *dataset_fingerprint(const Dataset *data, Arena *arena, Error *err);
