/* data/hold_out.h: cuts a validation set from data that has none of its own.
 *
 * Data is often in the order of its sources, so its end is no fair sample of it. Each part gives
 * its share instead. The choice depends on the data alone, and not on the run's seed. */
#pragma once

#include "data/dataset.h"

/* Moves about `count` tokens of a sequence to `held`: the end of each long document, and whole
 * short ones at even steps. The end of a lone document is exactly that many. */
bool hold_out_tokens(Dataset *data, Dataset *held, int64_t count, Arena *arena, Error *err);

/* Moves `count` records to `held`, at even steps. */
void hold_out_samples(Dataset *data, Dataset *held, int64_t count);

/* The first data rules take the last tokens, or the last records. */
void hold_out_end(Dataset *data, Dataset *held, int64_t count);
