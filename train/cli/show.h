/* train/cli/show.h: shows samples as they are trained, with the scored text between « and ». */
#pragma once

#include "data/dataset.h"
#include "model/hf/metadata.h"

/* For `inspect --show`: each of a list of {ids, scored} in full, on standard output. */
bool print_samples(const json_t *shown, const ModelMetadata *meta, Arena *arena, Error *err);

/* For a run's first lines: the first sample, shortened to one line. Other data shows nothing. */
bool announce_sample(const Dataset *data, const ModelMetadata *meta, Arena *arena, Error *err);
