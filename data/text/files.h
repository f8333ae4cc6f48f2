/* data/text/files.h: turns the files, folders and globs that a user names into a list of data
 * files. */
#pragma once

#include "base/file.h"
#include "data/file_kinds.h"

/* Appends to `files`, sorted bytewise. Where `validation` is not NULL, a folder's val.bin and
 * *_val_*.bin go there instead. */
bool data_files_find(Strings *files, Strings *validation, const Strings *paths, Pool *pool,
                     Error *err);
