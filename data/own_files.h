/* data/own_files.h: keeps what is read from a model's or a run's folder inside that folder.
 *
 * Such a folder may come from a stranger. Its files are copied into exports and quoted in messages,
 * so a link in it must not lead to the user's own. docs/limits.md has the rules. */
#pragma once

#include "base/file.h"

/* Whether the folder has an entry of this name, even a link that leads nowhere. */
bool folder_names(const char *folder, const char *name);

/* Refuses a `path` below `folder` that a link takes out of it, or nowhere. One that is
 * missing passes. */
bool check_stays_in(const char *folder, const char *path, Error *err);

/* Opens a regular file, if it stays in the folder that its path names. */
Reader *own_file_open(const char *path, Arena *arena, Error *err);

/* Reads all of such a file, and puts a NUL after it. */
bool own_file_read(Bytes *out, const char *path, int64_t limit, Arena *arena, Error *err);
