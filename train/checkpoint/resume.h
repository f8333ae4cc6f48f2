/* train/checkpoint/resume.h: which settings a resumed run has, and which it may change. */
#pragma once

#include "train/checkpoint/manifest.h"
#include "train/config/config.h"

/* Finds the newest whole checkpoint, if any. All ranks make these calls, and rank 0 reads the
 * files. */
bool resume_find_checkpoint(Manifest *checkpoint, const char *run, Arena *arena, Error *err);

/* Reads the arguments again, this time over the settings that were saved in config->out. */
bool resume_settings(Config *config, Arguments arguments, const Manifest *checkpoint, Arena *arena,
                     Error *err);

/* A text by which a resume recognises a model that has moved. It is "" for no folder. */
bool fingerprint_weights(const char **fingerprint, const char *folder, Arena *arena, Error *err);

/* Refuses by name a resolved option that the checkpoint cannot honour, and reports
 * other changes. */
bool resume_check_settings(Config *config, const Manifest *checkpoint, Arena *arena, Error *err);

bool resume_check_data(const Dataset *data, const Dataset *validation, const Manifest *checkpoint,
                       Arena *arena, Error *err);
