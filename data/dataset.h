/* data/dataset.h: what is trained on or scored, cut into samples, and the order to visit them in.
 *
 * Text and token files are one sequence. Its sample i is tokens i * T to i * T + T: the inputs and,
 * shifted by one, the targets. Tokens after the last whole sample are left out, unless there is
 * none, when they make one short sample. A record or an image is a sample by itself. */
#pragma once

#include "data/splits.h"
#include "data/text/corpus.h"

typedef struct {
    Corpus corpus;
    const struct ImageSet *images; /* in place of a corpus */
    Checksum checksum;             /* of the whole corpus, or of the images */
    int64_t first, tokens;         /* the range of a sequence; of records, only how many tokens */
    int64_t first_sample, samples; /* the range of records or images; none in a sequence */
    Spread spread;                 /* of the records that are held out from that range */
    bool is_held_out;              /* the samples are those, and not the others */
    int64_t length;                /* T */
} Dataset;

int64_t dataset_samples(const Dataset *data);

/* Fails only if a file has changed since it was opened. */
bool dataset_read(Row *row, const Dataset *data, int64_t sample, Error *err);

/* What becomes of records at the dataset's T. */
typedef struct {
    int64_t tokens, longest; /* before cutting; `longest` is the T that would cut none */
    int64_t cut, unscored, with_labels, shifted;
} SampleSurvey;

bool dataset_survey(SampleSurvey *survey, const Dataset *data, Error *err);

/* The sample at `position` of an endless sequence of epochs, each in an order of its own. */
int64_t dataset_shuffled(const Dataset *data, int64_t seed, int64_t position);

/* Changes with the samples, but not with where they are stored. Checkpoints hold this text. */
const char *dataset_fingerprint(const Dataset *data, Arena *arena, Error *err);
