/* train/checkpoint/run_folder.h: who may write to --out, and what may be deleted there. */
#pragma once

#include "train/config/config.h"

#define BEST_FOLDER "best"
#define EARLIER_BEST_PREFIX ".best-" /* see train/checkpoint/best.h */

bool folder_holds_run(const char *path);

/* Whether `path` is the run's folder, or lies in something that the run writes there. */
bool is_part_of_run(const char *path, const char *run);

/* A run makes every change through `path`, which leads through the descriptor that holds the lock.
 * So a run whose folder is renamed follows it, and never touches what takes the old name. Only
 * rank 0 claims the folder; until then, and on the other ranks, `path` is just the name. */
typedef struct {
    const char *name; /* --out */
    const char *path;
    bool is_locked;
} RunFolder;

/* If the folder exists and is not yet locked: keeps other runs out until the pool is freed, and
 * refuses to go on if that would cost anything that the options did not give up. */
bool run_folder_claim(RunFolder *folder, const Config *config, Arena *arena, Error *err);

/* The first change to the disk. Creates the folder, clears it if asked, saves the settings, and
 * takes away any checkpoint or final model from after `step`. */
bool run_folder_prepare(RunFolder *folder, const Config *config, int64_t step, Arena *arena,
                        Error *err);

bool run_folder_check_exists(const RunFolder *folder, Error *err);

/* Where the user will now find an entry of the folder. */
Path run_folder_show(const RunFolder *folder, const char *entry);
