/* train/checkpoint/checkpoint.h: everything that a run needs to go on with the same bits.
 *
 * A checkpoint is a Hugging Face folder with three more files: the optimizer's state exactly as it
 * is held, the run's settings, and a manifest. It appears under its name only when it is whole.
 * All ranks save, load and export together, and the files do not show how many there were. */
#pragma once

#include "train/checkpoint/manifest.h"
#include "train/run.h"

bool checkpoint_save(const Run *run, Error *err);

/* The weights come from the same folder, by trainer_start. */
bool checkpoint_load_optimizer(Trainer *t, const Manifest *manifest, Arena *arena, Error *err);

/* The size of one, apart from the tokenizer's files. */
bool checkpoint_bytes(int64_t *bytes, const Trainer *t, Arena *arena, Error *err);

/* The weights alone, as a Hugging Face folder of this name in the run's. The one that it replaces
 * moves to the path `aside`, unless that is NULL. */
bool model_export(const Run *run, const char *name, const char *aside, Error *err);
