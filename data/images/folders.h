/* data/images/folders.h: finds the files in a folder that has one sub-folder for each class. */
#pragma once

#include "base/file.h"
#include "data/splits.h"

typedef struct {
    const char *path;
    const char *name; /* the end of `path`, from the class's folder on */
    const char *class_name;
    Split split;
} ClassFile;

typedef struct {
    ClassFile *items;
    int64_t count;
    int64_t ignored; /* hidden entries, files outside any class, and what is no regular file */
} ClassFiles;

/* Appends every file at any depth below the sub-folders, in no order, without opening any. Links
 * to folders inside a class are followed, except under --data-rules 1. */
bool class_files_add(ClassFiles *files, const char *folder, bool by_first_rules, Arena *arena,
                     Error *err);

/* The folders that hold a folder's classes: one for each of its splits, or else the folder itself.
 * Beside splits, other folders of images are left out. */
typedef struct {
    Strings folders, others;
    int64_t ignored; /* all the entries beside the splits */
} FolderParts;

bool folder_parts(FolderParts *parts, const char *folder, bool by_first_rules, Arena *arena,
                  Error *err);

/* Whether images are at least half of the first few files in and below it. */
bool folder_is_mostly_images(const char *folder);
