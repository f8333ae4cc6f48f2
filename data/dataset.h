/* data/dataset.h: what is trained on or scored, cut into samples, and the order to visit them in.
 *
 * Text and token files are one sequence. Its sample i is tokens i * T to i * T + T: the inputs and,
 * shifted by one, the targets. Tokens after the last whole sample are left out, unless there is
 * none, when they make one short sample. A record or an image is a sample by itself. */
#pragma once

#include "data/text/corpus.h"

typedef struct {
    Corpus corpus;
    const struct ImageSet *images; /* in place of a corpus */
    Checksum checksum;             /* of the whole corpus, or of the images */
    int64_t first, tokens;         /* the range of a sequence; of records, only how many tokens */
    int64_t first_sample, samples; /* the range of records or images; none in a sequence */
    int64_t length;                /* T */
} Dataset;

int64_t dataset_samples(const Dataset *data);

/* Writes T inputs and T targets, of which those that are missing or unscored are `padding`.
 * Returns how many of the T are needed: no later target is scored. */
int64_t dataset_read(const Dataset *data, int64_t sample, int32_t *inputs, int32_t *targets,
                     int32_t padding);

/* The sample at `position` of an endless sequence of epochs, each in an order of its own. */
int64_t dataset_shuffled(const Dataset *data, int64_t seed, int64_t position);

/* Changes with the samples, but not with where they are stored. Checkpoints hold this text. */
const char *dataset_fingerprint(const Dataset *data, Pool *pool, Error *err);
