/* data/images/folders.h: finds the files in a folder that has one sub-folder for each class. */
#pragma once

#include "base/file.h"

typedef struct {
    const char *path;
    const char *name; /* the end of `path`, from the class's folder on */
    const char *class_name;
} ClassFile;

typedef struct {
    ClassFile *items;
    int64_t count;
    int64_t ignored; /* hidden entries, files outside any class, and what is no regular file */
} ClassFiles;

/* Appends every file at any depth below the sub-folders, in no order. It opens none of them. */
bool class_files_add(ClassFiles *files, const char *folder, Pool *pool, Error *err);

/* Where a folder's classes are. `training` is the folder itself unless it is split, and
 * `validation` may be NULL. */
typedef struct {
    const char *training, *validation;
    Strings others;  /* the folders beside those two that hold images */
    int64_t ignored; /* all the entries beside them */
} FolderParts;

bool folder_parts(FolderParts *parts, const char *folder, Pool *pool, Error *err);

/* Whether images are at least half of the first few files in and below it. */
bool folder_is_mostly_images(const char *folder);
