/* train/checkpoint/retention.h: a run's folder of checkpoints: finding the newest that is whole,
 * and deleting the others. Only rank 0 makes these calls. */
#pragma once

#include "train/checkpoint/manifest.h"

typedef struct {
    Path folder;
    int64_t *steps; /* of the published checkpoints, newest first */
    int64_t count;
    Strings partial; /* the paths of those whose writing was cut off */
    Strings damaged; /* and of those that a resume has set aside */
} Checkpoints;

bool checkpoints_list(Checkpoints *list, const char *run, Arena *arena, Error *err);
bool checkpoints_path(Path *path, const Checkpoints *list, int64_t step, Error *err);

/* Names and skips any that is partial or damaged. It is an error if only damaged ones exist, or if
 * one cannot or may not be read, which says nothing against it. */
bool checkpoints_newest(Manifest *manifest, const char *run, Verify verify, Arena *arena,
                        Error *err);

/* Deletes all but the newest `keep`. One that holds anything of the user's stays whole. */
bool checkpoints_prune(const char *run, int64_t keep, Error *err);

/* The path of something in a checkpoint, whole or damaged, that nibble did not write; or NULL. */
bool checkpoints_find_foreign(const char **found, const char *run, Arena *arena, Error *err);

/* Deletes every one, whole or not, but nothing that the user has put beside them. */
bool checkpoints_clear(const char *run, Arena *arena, Error *err);

/* Removes partial checkpoints. Any after `step` is of no use, and is renamed as damaged. */
bool checkpoints_tidy(const char *run, int64_t step, Arena *arena, Error *err);
