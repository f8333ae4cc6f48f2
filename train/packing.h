/* train/packing.h: takes the padding out of a micro-batch. With samples a, b and c, of which only
 * the capitals' targets are scored:
 *
 *     padded    tokens      a A . .   b b B B   C . . .
 *
 *     packed    tokens      a A   b b B B   C
 *               positions   0 1   0 1 2 3   0
 *               starts      0, 2, 6, 7        attention stays within each sample
 *               scored      1, 4, 5, 6        the LM head takes only these rows, and their targets
 *
 * No sample is split, moved to another micro-batch or reordered, so the loss is that of the padded
 * batch. A micro-batch starts where it would if it were padded, and only ends sooner. */
#pragma once

#include "train/task.h"

/* Plans the buffers for `rows` samples. */
void packing_reserve(RankBatch *samples, const Spec *spec, int64_t rows, Memory *memory);

/* Packs each micro-batch of `count` padded samples in the host's buffers, and starts the upload of
 * samples->packing. The caller uploads the tokens, positions and targets. */
void packing_pack(RankBatch *samples, const Spec *spec, int64_t count);

/* Narrows the view of a padded micro-batch, from sample `first` on, to its packed rows. */
void packing_view(Batch *batch, const RankBatch *samples, const Spec *spec, int64_t first);
