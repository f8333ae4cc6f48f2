/* train/run_folder.h: who may write to --out, and what may be deleted there. */
#pragma once

#include "train/config.h"

bool folder_holds_run(const char *path);

/* Whether `path` is the run's folder, or lies in something that the run writes there. */
bool is_part_of_run(const char *path, const char *run);

/* If the folder exists and is not yet `*locked`: keeps other runs out until the pool is freed, and
 * refuses to go on if that would cost anything that the options did not give up. */
bool run_folder_claim(bool *locked, const Config *config, Pool *pool, Error *err);

/* The first change to the disk. Creates the folder, clears it if asked, and saves the settings. */
bool run_folder_prepare(bool *locked, const Config *config, Pool *pool, Error *err);
