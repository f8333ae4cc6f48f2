/* data/files.h: turns the files, folders and globs that a user names into a list of data files. */
#pragma once

#include "base/file.h"

enum { TEXT_PROBE_BYTES = 4096 }; /* a file with a NUL this early is not text */

bool is_token_file(const char *path);

/* Appends to `files`, sorted bytewise. Where `validation` is not NULL, a folder's val.bin and
 * *_val_*.bin go there instead. */
bool data_files_find(Strings *files, Strings *validation, const Strings *paths, Pool *pool,
                     Error *err);
