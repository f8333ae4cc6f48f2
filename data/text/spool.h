/* data/text/spool.h: a large file that is written from start to end, and is seen only once it is
 * whole.
 *
 * Until then it has no name, so a process that is killed leaves nothing behind. Where the file
 * system cannot do that, it has a name of its own that ends in .partial. */
#pragma once

#include <stdio.h>

#include "base/file.h"

typedef struct {
    const char *path; /* that it is to have */
    Checksum written;
    bool failed; /* a write has, as on a full disk */
    FILE *file;
    Path partial;
    bool is_named;
} Spool;

/* The pool removes a spool that has not been published. */
Spool *spool_open(const char *path, Arena *arena, Error *err);

bool spool_write(Spool *spool, const void *data, int64_t bytes, Error *err);

/* Writes all that `from` holds. */
bool spool_copy(Spool *spool, Spool *from, Error *err);

/* Replaces the first bytes. Only spool_publish may follow. */
bool spool_rewrite_start(Spool *spool, const void *data, int64_t bytes, Error *err);

/* Maps what has been written. The mapping may outlive the spool. */
bool spool_map(Bytes *out, Spool *spool, Arena *arena, Error *err);

/* Atomically creates or replaces the file at its path. */
bool spool_publish(Spool *spool, Error *err);
