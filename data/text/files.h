/* data/text/files.h: turns the files, folders and globs that a user names into the data's
 * splits. choose.h decides which files are data, and data/splits.h which of them are held out. */
#pragma once

#include "base/file.h"
#include "data/file_kinds.h"

typedef struct {
    const Strings *data, *validation; /* the user's paths; `validation` may be NULL or empty */
    bool by_first_rules;
    /* Whether nibble itself reads or writes this file or folder, for another purpose. */
    bool (*is_own)(const char *path, const void *context);
    const void *context;
} DataSearch;

/* The three lists of files are sorted bytewise, and each file occurs once in all. */
typedef struct {
    Strings training, validation;
    Strings unused;  /* held out, but not validated on: a test split beside a validation split */
    Strings remarks; /* for the user, on what was left out */
} DataFiles;

bool data_files_find(DataFiles *files, const DataSearch *search, Arena *arena, Error *err);

/* Every split in one sorted list. */
bool data_files_join(Strings *all, const DataFiles *files, Arena *arena, Error *err);
