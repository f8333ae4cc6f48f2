/* data/dataset.h: a range of a corpus, cut into samples, and the order to visit them in.
 *
 * Sample i is tokens i * T to i * T + T: its inputs and, shifted by one, its targets. Tokens after
 * the last whole sample are left out, unless there is none, when they make one short sample. */
#pragma once

#include "data/corpus.h"

typedef struct {
    Corpus corpus;
    Checksum checksum;     /* of the whole corpus */
    int64_t first, tokens; /* the range */
    int64_t length;        /* T */
} Dataset;

int64_t dataset_samples(const Dataset *data);

/* Writes T inputs and T targets. A short sample's missing targets are `padding`. */
void dataset_read(const Dataset *data, int64_t sample, int32_t *inputs, int32_t *targets,
                  int32_t padding);

/* The sample at `position` of an endless sequence of epochs, each in an order of its own. */
int64_t dataset_shuffled(const Dataset *data, int64_t seed, int64_t position);
