/* data/own_files.h: stops symbolic links from leading out of a model's or a run's folder.
 *
 * Such a folder may be untrusted. Its files are copied into exports and quoted in messages, so a
 * link to one of the user's private files would leak that file. docs/limits.md has the rules. */
#pragma once

#include "base/file.h"

/* Whether the folder has an entry of this name, even a link that leads nowhere. */
bool folder_names(const char *folder, const char *name);

/* Refuses a `path` below `folder` that is a broken link or leads outside. A missing path passes. */
bool check_stays_in(const char *folder, const char *path, Error *err);

/* Opens a regular file, after check_stays_in on the file's parent folder. */
Reader *own_file_open(const char *path, Arena *arena, Error *err);

/* Reads all of such a file, and puts a NUL after it. */
bool own_file_read(Bytes *out, const char *path, int64_t limit, Arena *arena, Error *err);
