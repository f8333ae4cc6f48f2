/* base/file.h: paths, folders, and files that a crash never leaves half written.
 *
 * A file or folder is replaced atomically: it is built under a temporary name, flushed to the
 * disk, and then renamed. */
#pragma once

#include <limits.h>

#include "base/arena.h"
#include "base/text.h"

#define PARTIAL_SUFFIX ".partial" /* marks a file or folder that is still being written */

typedef struct {
    char text[PATH_MAX];
} Path;

PRINTF_LIKE(3) bool path_format(Path *path, Error *err, const char *format, ...);
bool path_join(Path *path, const char *folder, const char *name, Error *err);
bool path_parent(Path *folder, const char *path, Error *err); /* a/b gives "a/." */
const char *path_base_name(const char *path);
bool path_exists(const char *path);
bool path_is_folder(const char *path);

/* Whether both paths exist and lead to the same file or folder. */
bool path_is_same(const char *a, const char *b);

/* Replaces a leading ~ or ~USER, as a shell does. Any other path is returned as it is. */
const char *path_expand_home(const char *path, Arena *arena, Error *err);

/* Prefixes the working directory to a relative path, which need not exist. */
const char *path_absolute(const char *path, Arena *arena, Error *err);

/* A length and a CRC-32, which detect accidental changes. */
typedef struct {
    int64_t bytes;
    uint32_t crc32;
} Checksum;

void checksum_add(Checksum *sum, const void *data, int64_t bytes);
void checksum_join(Checksum *sum, Checksum next); /* as if next's bytes had been added */

/* open(2), with a descriptor that the arena closes. */
const int *file_open(const char *path, int flags, Arena *arena, Error *err);

/* A regular file, open until its arena is freed. */
typedef struct {
    const char *path;
    int descriptor;
    int64_t size;
} Reader;

Reader *reader_open(const char *path, Arena *arena, Error *err);
bool reader_read(const Reader *reader, int64_t offset, void *data, int64_t bytes, Error *err);
bool reader_checksum(Checksum *out, const Reader *reader, int64_t offset, int64_t bytes,
                     Error *err);

/* Reads a small file, or a pipe, and puts a NUL after it. */
bool file_read(Bytes *out, const char *path, int64_t limit, Arena *arena, Error *err);

/* Maps a file of any size, read-only. The mapping needs no open file. */
bool reader_map(Bytes *out, const Reader *reader, Arena *arena, Error *err);
bool file_map(Bytes *out, const char *path, Arena *arena, Error *err);

/* Lets the kernel drop pages of a mapped file that have been read, to keep memory use low. */
void file_forget(const void *data, int64_t bytes);

bool file_checksum(Checksum *out, const char *path, Error *err);

/* Like file_checksum, but reads at most 16 MiB, in evenly spaced pieces. That is enough to tell
 * one model's weights from another's. */
bool file_sampled_checksum(Checksum *out, const char *path, Error *err);

/* Writes a file from start to end. The arena closes a writer that is never finished. */
typedef struct {
    const char *path;
    int descriptor;
    Checksum written;
    bool failed;                /* a write has failed, as on a full disk */
    struct AtomicState *atomic; /* NULL if the file is written in place */
} Writer;

Writer *writer_open(const char *path, bool append, Arena *arena, Error *err);
bool writer_write(Writer *writer, const void *data, int64_t bytes, Error *err);

/* For a file that several processes write: one process extends the file by `bytes`, and the
 * others then join. writer_write_at does not update `written`. */
bool writer_make_room(Writer *writer, int64_t bytes, Error *err);
Writer *writer_join(const char *path, Arena *arena, Error *err);
bool writer_write_at(Writer *writer, int64_t offset, const void *data, int64_t bytes, Error *err);

/* Returns once everything written so far is on the disk. */
bool writer_sync(Writer *writer, Error *err);

/* Syncs and closes. */
bool writer_finish(Writer *writer, Error *err);

/* An atomic writer's file appears at `path` only in writer_publish, and otherwise the arena removes
 * it. Writes are buffered, and several processes may write the same path at once. */
Writer *writer_open_atomic(const char *path, Arena *arena, Error *err);
bool writer_publish(Writer *writer, Error *err);

/* Gives a reader of what an atomic writer has written so far. */
bool writer_read_back(Reader *reader, Writer *writer, Error *err);

/* Creates or replaces a small file atomically. Only one process may do so at a time. */
bool file_write(const char *path, const void *data, int64_t bytes, Error *err);

/* Creates the folder and any missing parents. */
bool folder_create(const char *path, Error *err);

bool folder_has(const char *folder, const char *name);

/* Every entry but . and .., in no order. `type` is readdir's, such as DT_REG or DT_UNKNOWN. */
typedef bool EntryVisitor(void *context, const char *name, int type, Arena *arena, Error *err);
bool folder_visit(const char *path, EntryVisitor *visit, void *context, Arena *arena, Error *err);

/* The names in a folder, sorted, without those that start with a dot. */
bool folder_list(Strings *names, const char *path, Arena *arena, Error *err);

/* Removes a file or a whole tree without following links. A missing path is no error. */
bool path_remove(const char *path, Error *err);

/* Renames, and flushes the new name to the disk. A file at `to` is replaced. */
bool path_publish(const char *from, const char *to, Error *err);
