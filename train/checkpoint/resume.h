/* train/checkpoint/resume.h: which settings a resumed run has, and which it may change. */
#pragma once

#include "train/checkpoint/manifest.h"
#include "train/config/config.h"

/* The newest that is whole, if any. All ranks make these calls, and the leader reads the files. */
bool resume_find_checkpoint(Manifest *checkpoint, const char *run, Arena *arena, Error *err);

/* Reads the arguments again, this time over the settings that were saved in config->out. */
bool resume_settings(Config *config, Arguments arguments, const Manifest *checkpoint, Arena *arena,
                     Error *err);

/* What a resume knows a model by once it has moved. It is "" for no folder. */
bool fingerprint_weights(const char **fingerprint, const char *folder, Arena *arena, Error *err);

/* Refuses by name a settled setting that the checkpoint cannot honour, and reports
 * other changes. */
bool resume_check_settings(Config *config, const Manifest *checkpoint, Arena *arena, Error *err);

bool resume_check_data(const Dataset *data, const Dataset *validation, const Manifest *checkpoint,
                       Arena *arena, Error *err);
