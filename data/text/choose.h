/* data/text/choose.h: tells data from the files beside it, such as a README, the script that
 * made the data, or the text that token files came from. */
#pragma once

#include "base/file.h"
#include "data/file_kinds.h"

typedef enum {
    ROLE_TOKENS,
    ROLE_TEXT,      /* or records */
    ROLE_TABLE,     /* records of unknown fields: data for --fields, or an index of the files */
    ROLE_SCRIPT,    /* or settings: text, but data only in a collection of such files */
    ROLE_ABOUT,     /* a README, a licence, a log, or a model's own file */
    ROLE_UNREAD,    /* records or text in a format that nibble does not read */
    ROLE_CONTAINER, /* an archive or a document, which may hold data */
    ROLE_OTHER,     /* such as a picture or a program */
    ROLE_COUNT,
} FileRole;

typedef struct {
    const char *path;
    const char *folder; /* the named folder above it; NULL if the file was named */
    int64_t bytes;
    double modified;
    FileRole role;
    const OtherFormat *format; /* if it is a known format that nibble does not read */
    const char *left_out;      /* the reason; NULL for data */
} Candidate;

/* Sets `left_out` in the sorted files of one folder, or in all individually named files. For
 * named files, `bytes_elsewhere` is the size of the data in named folders. Fails if the user's
 * intent is ambiguous, or if the data is in an unsupported format. */
bool choose_data(Candidate *files, int64_t count, int64_t bytes_elsewhere, Error *err);

/* The same for --data-rules 1, which takes a folder's token files, or else all its text. */
bool choose_data_by_first_rules(Candidate *files, int64_t count, Error *err);
