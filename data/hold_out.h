/* data/hold_out.h: splits a validation set off data that has none.
 *
 * Data is often sorted by source, so its end is not a fair sample. Every part of the data
 * contributes in proportion instead. The choice depends only on the data, not on the run's seed. */
#pragma once

#include "data/dataset.h"

/* Moves about `count` tokens of a sequence to `held`: the end of each long document, and evenly
 * spaced short documents whole. A single document gives exactly its last `count` tokens. */
bool hold_out_tokens(Dataset *data, Dataset *held, int64_t count, Arena *arena, Error *err);

/* Moves `count` evenly spaced records to `held`. */
void hold_out_samples(Dataset *data, Dataset *held, int64_t count);

/* For --data-rules 1: moves the last `count` tokens or records to `held`. */
void hold_out_end(Dataset *data, Dataset *held, int64_t count);
