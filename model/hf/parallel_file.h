/* model/hf/parallel_file.h: one file that all ranks read or write, each its own ranges.
 *
 * Rank 0 opens it. A rank that finds the very same file under the same path goes to the disk
 * itself. Any other has rank 0 do that for it, a piece at a time. */
#pragma once

#include "base/file.h"

typedef struct {
    const Reader *reader; /* this rank has one of these two, or neither if it is cut off */
    Writer *writer;
    bool *is_direct; /* for each rank: it is not cut off */
    char *piece;     /* on its way through rank 0 */
    int64_t size;
} SharedFile;

/* If not, every rank but the first counts as cut off. */
void shared_files_trust_disk(bool trust);

/* All ranks call these, and only rank 0 has the second argument. */
bool shared_file_for_reading(SharedFile *file, const Reader *reader, Arena *arena, Error *err);
bool shared_file_for_writing(SharedFile *file, Writer *writer, Arena *arena, Error *err);

/* Work goes in rounds. Each rank reads or writes any ranges, or none, and then all end the round,
 * saying how they fared. That is when rank 0 serves those that are cut off. */
bool shared_file_read(const SharedFile *file, int64_t offset, void *data, int64_t bytes,
                      Error *err);
bool shared_file_write(const SharedFile *file, int64_t offset, const void *data, int64_t bytes,
                       Error *err);
bool shared_file_end_round(const SharedFile *file, bool ok, Error *err);

/* True, on all ranks, once what each has written is on the disk. */
bool shared_file_finish(const SharedFile *file, Error *err);

/* Extends `sum` by every rank's `own`, whose bytes follow one another in the order of the ranks. */
bool checksum_add_ranks(Checksum *sum, Checksum own, Error *err);
