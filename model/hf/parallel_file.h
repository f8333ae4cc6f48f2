/* model/hf/parallel_file.h: one file that all ranks read or write, each its own ranges.
 *
 * Rank 0 opens the file. A rank that finds the very same file under the same path has direct
 * access. Any other rank asks rank 0 to read or write for it, a piece at a time. */
#pragma once

#include "base/file.h"

typedef struct {
    const Reader *reader; /* a rank with direct access has one of these two */
    Writer *writer;
    bool *is_direct; /* for each rank */
    char *piece;     /* rank 0's buffer for serving requests */
    int64_t size;
} SharedFile;

/* Without trust, only rank 0 has direct access. */
void shared_files_trust_disk(bool trust);

/* All ranks call these, and only rank 0 has the second argument. */
bool shared_file_for_reading(SharedFile *file, const Reader *reader, Arena *arena, Error *err);
bool shared_file_for_writing(SharedFile *file, Writer *writer, Arena *arena, Error *err);

/* Work goes in rounds. Each rank reads or writes any ranges, or none, and then all end the round,
 * saying whether they succeeded. Rank 0 serves the requests at that point. */
bool shared_file_read(const SharedFile *file, int64_t offset, void *data, int64_t bytes,
                      Error *err);
bool shared_file_write(const SharedFile *file, int64_t offset, const void *data, int64_t bytes,
                       Error *err);
bool shared_file_end_round(const SharedFile *file, bool ok, Error *err);

/* Extends `sum` by every rank's `own`, whose bytes follow one another in the order of the ranks. */
bool checksum_add_ranks(Checksum *sum, Checksum own, Error *err);
