/* train/checkpoint/saved_folder.h: the folders that a run saves: its checkpoints, its model and its
 * best.
 *
 * Each appears under its name only when it is whole. Users add files of their own to them, so every
 * replacement and deletion goes through here, and removes only what nibble wrote. A checkpoint's
 * manifest says what that is, and an export's config.json has a list. Only rank 0 makes these
 * calls. */
#pragma once

#include "base/file.h"

#define OLD_SUFFIX PARTIAL_SUFFIX ".old" /* marks a folder that is being replaced */

/* Has `fill` write into an empty temporary folder, which then replaces `path` as below. */
typedef bool FolderFiller(const void *context, const char *folder, Arena *arena, Error *err);
bool saved_folder_write(const char *path, const char *aside, FolderFiller *fill,
                        const void *context, Error *err);

/* Puts the folder `with`, or nothing if that is NULL, in the place of `path`. The user's files stay
 * in `path`. What nibble wrote there becomes the folder `aside`, or is deleted if that is NULL. */
bool saved_folder_replace(const char *path, const char *with, const char *aside, Error *err);

/* Deletes a folder, if there is one, that was set aside from `path`. */
bool saved_folder_delete(const char *aside, const char *path, Error *err);

/* Clears up after a process that was killed while it wrote or replaced `path`. */
bool saved_folder_recover(const char *path, Error *err);

/* The path of something in the folder that nibble did not write, or NULL. */
bool saved_folder_find_foreign(const char **found, const char *path, Arena *arena, Error *err);

/* The step at which nibble exported the model in this folder, or -1 if it did not. */
bool saved_folder_step(int64_t *step, const char *path, Arena *arena, Error *err);
