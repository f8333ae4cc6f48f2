/* model/hf/export.h: the final model, as a folder that means the same to transformers.
 *
 * transformers has no stable embedding. Its norm acts on each row of the table alone, so the export
 * holds the normalised table, and a tied head becomes an untied one with the table as it was. */
#pragma once

#include "model/hf/weights.h"

/* All ranks call this, and the folder is rank 0's. */
bool export_write(const Model *model, const ModelMetadata *meta, DType dtype, const char *folder,
                  const Staging *staging, Arena *arena, Error *err);
