/* data/unpack.h: reads a file from start to end, and decompresses gzip and zstd. */
#pragma once

#include "base/file.h"

enum { MAX_UNPACKED_BYTES = 1 << 30 }; /* bytes in one read */

typedef struct {
    const Reader *reader;
    int64_t consumed;      /* bytes read from the disk */
    struct Inflater *gzip; /* NULL if it is not gzipped */
    struct Zstd *zstd;     /* likewise */
} Unpacker;

bool is_gzip(Bytes start);
bool is_zstd(Bytes start);

static inline bool is_packed(const Unpacker *file) {
    return file->gzip || file->zstd;
}

Unpacker *unpack_open(const char *path, Arena *arena, Error *err);

/* Gets fewer than `wanted` bytes only at the end. All gzip members and zstd frames are read, and
 * one that is cut short or fails its checksum is an error. */
bool unpack_read(int64_t *got, Unpacker *from, char *data, int64_t wanted, Error *err);
