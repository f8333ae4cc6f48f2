/* data/text/mapped_file.h: a mapped file whose every read gives what the first one gave, or fails.
 *
 * A run reads its data for days, and meanwhile anyone may rewrite the file or cut it short. So the
 * mapping is never read directly. A block is copied out, and held to the checksum that it had when
 * the file was first read through. That first reading must go from the start to the end. */
#pragma once

#include "base/file.h"

enum { MAPPED_BLOCK_BYTES = 16 << 10 };

typedef struct {
    const char *path;
    Bytes mapping;
    uint32_t *crc32s; /* of the blocks */
    int64_t seen;     /* blocks so far */
} MappedFile;

/* The second takes a mapping that exists. */
MappedFile *mapped_file_open(const char *path, Arena *arena, Error *err);
MappedFile *mapped_file_adopt(Bytes mapping, const char *path, Arena *arena, Error *err);

/* A reader's copy of its latest block, so that neighbouring reads check it once. Start it as zeros.
 * The file's pages are given back as a cursor passes them. */
typedef struct {
    const MappedFile *file;
    int64_t block;
    char bytes[MAPPED_BLOCK_BYTES];
} Cursor;

bool mapped_file_read(void *to, MappedFile *file, int64_t offset, int64_t bytes, Cursor *cursor,
                      Error *err);
