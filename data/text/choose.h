/* data/text/choose.h: tells data from what lies beside it, such as a README, the script that made
 * it, or the text that its token files came from. */
#pragma once

#include "base/file.h"
#include "data/file_kinds.h"

typedef enum {
    ROLE_TOKENS,
    ROLE_TEXT,      /* or records */
    ROLE_SCRIPT,    /* or settings: text, but data only in a collection of such files */
    ROLE_ABOUT,     /* a README, a licence, a log, or a model's own file */
    ROLE_UNREAD,    /* records or text in a format that nibble does not read */
    ROLE_CONTAINER, /* an archive or a document, which may hold data */
    ROLE_OTHER,     /* such as a picture or a program */
    ROLE_COUNT,
} FileRole;

typedef struct {
    const char *path;
    const char *folder; /* that the user named and that holds it; NULL if it was named itself */
    int64_t bytes;
    double modified;
    FileRole role;
    const OtherFormat *format; /* if that has a name */
    const char *left_out;      /* why; NULL for data */
} Candidate;

/* Sets `left_out` in the files of one folder, or in all the files that were named themselves, which
 * are sorted. `bytes_elsewhere` is the data that the latter come with, in folders. Fails where it
 * is not clear what was meant, or where the data cannot be read. */
bool choose_data(Candidate *files, int64_t count, int64_t bytes_elsewhere, Error *err);

/* The same under the first data rules, which take a folder's token files, or else all its text. */
bool choose_data_by_first_rules(Candidate *files, int64_t count, Error *err);
