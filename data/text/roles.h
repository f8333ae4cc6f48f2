/* data/text/roles.h: what a file among the data is, by its name and its first bytes. */
#pragma once

#include <sys/stat.h>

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

Candidate candidate_of(const char *path, const char *folder, const struct stat *status);

/* Sets `role` and `format`. */
bool find_role(Candidate *file, Error *err);

bool is_text_by_first_rules(bool *is_text, const char *path, Error *err);

/* Whether a file's name fits one of some patterns, in any case, with | between them. */
bool name_matches(const char *path, const char *patterns);
