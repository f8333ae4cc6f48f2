/* data/text/mapped_file.h: a memory-mapped file that detects changes after it is opened.
 *
 * A run reads its data for days, and meanwhile anyone may rewrite or truncate the file. So each
 * block is copied out of the mapping, and compared with the checksum from its first read. The
 * first reading of the file must go from start to end. */
#pragma once

#include "base/file.h"

enum { MAPPED_BLOCK_BYTES = 16 << 10 };

typedef struct {
    const char *path;
    Bytes mapping;
    uint32_t *crc32s; /* of the blocks */
    int64_t seen;     /* blocks so far */
} MappedFile;

/* mapped_file_adopt wraps a mapping that already exists. */
MappedFile *mapped_file_open(const char *path, Arena *arena, Error *err);
MappedFile *mapped_file_adopt(Bytes mapping, const char *path, Arena *arena, Error *err);

/* A reader's copy of its latest block, so that neighbouring reads verify it only once.
 * Initialise it with {0}. The file's pages are released as the cursor passes them. */
typedef struct {
    const MappedFile *file;
    int64_t block;
    char bytes[MAPPED_BLOCK_BYTES];
} Cursor;

bool mapped_file_read(void *to, MappedFile *file, int64_t offset, int64_t bytes, Cursor *cursor,
                      Error *err);
