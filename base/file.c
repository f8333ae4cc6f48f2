/* The parts of base/file.h that read and write a file's contents. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/machine.h"
#include "base/random.h"
#include "base/sizes.h"

void checksum_add(Checksum *sum, const void *data, int64_t bytes) {
    if (bytes == 0) return; /* zlib takes a null pointer as a request to start over */
    sum->crc32 = (uint32_t)crc32_z(sum->crc32, data, (size_t)bytes);
    sum->bytes += bytes;
}

void checksum_join(Checksum *sum, Checksum next) {
    sum->crc32 = (uint32_t)crc32_combine(sum->crc32, next.crc32, next.bytes);
    sum->bytes += next.bytes;
}

static void close_descriptor(void *descriptor) {
    close(*(int *)descriptor);
}

const int *file_open(const char *path, int flags, Arena *arena, Error *err) {
    int *descriptor = arena_array(arena, 1, sizeof *descriptor, err);
    if (!descriptor) return NULL;
    if ((*descriptor = open(path, flags | O_CLOEXEC, 0666)) >= 0)
        return arena_adopt(arena, close_descriptor, descriptor, err) ? descriptor : NULL;
    error_set(err, ERROR_SYSTEM, "cannot %s %s", flags & O_WRONLY ? "write" : "open", path);
    return NULL;
}

Reader *reader_open(const char *path, Arena *arena, Error *err) {
    Reader *reader = arena_array(arena, 1, sizeof *reader, err);
    if (!reader || !(reader->path = arena_format(arena, err, "%s", path))) return NULL;
    /* O_NONBLOCK: a named pipe with no writer must be refused, not waited for. */
    const int *descriptor = file_open(path, O_RDONLY | O_NONBLOCK, arena, err);
    struct stat status;
    if (!descriptor ||
        !(fstat(*descriptor, &status) == 0 || fail_system(err, "cannot examine %s", path)) ||
        !(S_ISREG(status.st_mode) ||
          fail(err, "%s is not a regular file; save its contents to one", path)))
        return NULL;
    reader->descriptor = *descriptor;
    reader->size = status.st_size;
    return reader;
}

bool reader_read(const Reader *reader, int64_t offset, void *data, int64_t bytes, Error *err) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t got =
            pread(reader->descriptor, (char *)data + done, (size_t)(bytes - done), offset + done);
        if (got == 0) return fail(err, "%s is cut short; copy or download it again", reader->path);
        if (got < 0 && errno != EINTR) return fail_system(err, "cannot read %s", reader->path);
        done += size_max(got, 0);
    }
    return true;
}

bool file_read(Bytes *out, const char *path, int64_t limit, Arena *arena, Error *err) {
    const int *descriptor = file_open(path, O_RDONLY, arena, err);
    if (!descriptor) return false;
    *out = (Bytes){0};
    for (int64_t capacity = 0; out->size <= limit;) {
        if (out->size == capacity) {
            capacity = size_max(4 * capacity, 4096);
            char *larger = arena_array(arena, capacity + 1, 1, err);
            if (!larger) return false;
            if (out->size > 0) memcpy(larger, out->data, (size_t)out->size);
            out->data = larger;
        }
        ssize_t got = read(*descriptor, out->data + out->size, (size_t)(capacity - out->size));
        if (got == 0) return true;
        if (got < 0 && errno != EINTR) return fail_system(err, "cannot read %s", path);
        out->size += size_max(got, 0);
    }
    return fail(err, "%s is larger than the limit of %s; is it the right file?", path,
                show_bytes(limit).text);
}

static void unmap(void *mapping) {
    munmap(((Bytes *)mapping)->data, (size_t)((Bytes *)mapping)->size);
}

bool reader_map(Bytes *out, const Reader *reader, Arena *arena, Error *err) {
    *out = (Bytes){0};
    if (reader->size == 0) return true;
    Bytes *mapping = arena_array(arena, 1, sizeof *mapping, err);
    if (!mapping) return false;
    void *data = mmap(NULL, (size_t)reader->size, PROT_READ, MAP_SHARED, reader->descriptor, 0);
    if (data == MAP_FAILED) return fail_system(err, "cannot map %s", reader->path);
    *out = *mapping = (Bytes){data, reader->size};
    return arena_adopt(arena, unmap, mapping, err);
}

bool file_map(Bytes *out, const char *path, Arena *arena, Error *err) {
    Arena scratch = {0};
    const Reader *reader = reader_open(path, &scratch, err);
    bool ok = reader && reader_map(out, reader, arena, err);
    arena_free(&scratch);
    return ok;
}

void file_forget(const void *data, int64_t bytes) {
    size_t into_page = (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise((char *)data - into_page, (size_t)bytes + into_page, MADV_DONTNEED); /* only advice */
}

bool reader_checksum(Checksum *out, const Reader *reader, int64_t offset, int64_t bytes,
                     Error *err) {
    for (*out = (Checksum){0}; out->bytes < bytes;) {
        char piece[1 << 16];
        int64_t part = size_min(sizeof piece, bytes - out->bytes);
        if (!reader_read(reader, offset + out->bytes, piece, part, err)) return false;
        checksum_add(out, piece, part);
    }
    return true;
}

bool file_checksum(Checksum *out, const char *path, Error *err) {
    Arena arena = {0};
    const Reader *reader = reader_open(path, &arena, err);
    bool ok = reader && reader_checksum(out, reader, 0, reader->size, err);
    arena_free(&arena);
    return ok;
}

bool file_sampled_checksum(Checksum *out, const char *path, Error *err) {
    enum { PIECES = 256, PIECE_BYTES = 1 << 16 };
    Arena arena = {0};
    const Reader *reader = reader_open(path, &arena, err);
    bool ok = reader != NULL;
    int64_t size = ok ? reader->size : 0, stride = size_max(size / PIECES, PIECE_BYTES);
    *out = (Checksum){0};
    for (int64_t at = 0; ok && at < size; at += stride) {
        Checksum piece;
        ok = reader_checksum(&piece, reader, at, size_min(PIECE_BYTES, size - at), err);
        checksum_join(out, piece);
    }
    out->bytes = size;
    arena_free(&arena);
    return ok;
}

#define OWN_DESCRIPTORS "/proc/self/fd" /* the only way to give a nameless file a name */

typedef struct AtomicState {
    Path partial; /* the file's temporary name, once it `is_named` */
    bool is_named;
    int64_t buffered;
    char buffer[1 << 16];
} AtomicState;

static bool write_failed(Writer *writer, Error *err) {
    writer->failed = true;
    return fail_system(err, "cannot write %s", writer->path);
}

static void close_writer(void *object) {
    const Writer *writer = object;
    if (writer->descriptor >= 0) close(writer->descriptor);
    if (writer->atomic && writer->atomic->is_named) unlink(writer->atomic->partial.text);
}

/* Takes over a descriptor from open(2), or reports why there is none. */
static Writer *writer_start(int descriptor, const char *path, AtomicState *atomic, Arena *arena,
                            Error *err) {
    Writer fresh = {path, descriptor, .atomic = atomic}, *writer = NULL;
    if (descriptor < 0) return write_failed(&fresh, err), NULL;
    if ((fresh.path = arena_format(arena, err, "%s", path)))
        writer = arena_array(arena, 1, sizeof *writer, err);
    if (!writer) return close_writer(&fresh), NULL;
    *writer = fresh;
    return arena_adopt(arena, close_writer, writer, err) ? writer : NULL;
}

Writer *writer_open(const char *path, bool append, Arena *arena, Error *err) {
    int flags = O_WRONLY | O_CLOEXEC | O_CREAT | (append ? O_APPEND : O_TRUNC);
    return writer_start(open(path, flags, 0666), path, NULL, arena, err);
}

Writer *writer_join(const char *path, Arena *arena, Error *err) {
    return writer_start(open(path, O_WRONLY | O_CLOEXEC), path, NULL, arena, err);
}

/* A sole writer uses PATH.partial, and so replaces what a killed process has left. Concurrent
 * writers need unique names that nobody would clean up, so their files stay nameless until they
 * are published, if the file system allows it. */
static Writer *start_atomic(const char *path, bool is_concurrent, Arena *arena, Error *err) {
    AtomicState *atomic = arena_array(arena, 1, sizeof *atomic, err);
    char unique[24] = "";
    if (is_concurrent) /* two machines that share a folder may have the same process id */
        snprintf(unique, sizeof unique, ".%016" PRIx64,
                 random_fold((uint64_t)getpid(), (uint64_t)(machine_seconds() * 1e9)));
    Path folder;
    if (!atomic || !path_format(&atomic->partial, err, "%s%s" PARTIAL_SUFFIX, path, unique) ||
        !path_parent(&folder, path, err))
        return NULL;
    int flags = O_RDWR | O_CLOEXEC, descriptor = -1;
    if (is_concurrent && path_exists(OWN_DESCRIPTORS))
        descriptor = open(folder.text, flags | O_TMPFILE, 0666);
    if ((atomic->is_named = descriptor < 0)) {
        unlink(atomic->partial.text); /* or else a link of that name would be followed */
        descriptor = open(atomic->partial.text, flags | O_CREAT | O_TRUNC, 0666);
    }
    return writer_start(descriptor, path, atomic, arena, err);
}

Writer *writer_open_atomic(const char *path, Arena *arena, Error *err) {
    return start_atomic(path, true, arena, err);
}

/* Writes at `offset`, or at the file's position if `offset` is -1. */
static bool write_all(Writer *writer, int64_t offset, const char *data, int64_t bytes, Error *err) {
    for (int64_t done = 0; done < bytes;) {
        size_t left = (size_t)(bytes - done);
        ssize_t put = offset < 0 ? write(writer->descriptor, data + done, left)
                                 : pwrite(writer->descriptor, data + done, left, offset + done);
        if (put < 0 && errno != EINTR) return write_failed(writer, err);
        done += size_max(put, 0);
    }
    return true;
}

static bool flush(Writer *writer, Error *err) {
    AtomicState *atomic = writer->atomic;
    if (!atomic) return true;
    int64_t bytes = atomic->buffered;
    atomic->buffered = 0;
    return write_all(writer, -1, atomic->buffer, bytes, err);
}

bool writer_write(Writer *writer, const void *data, int64_t bytes, Error *err) {
    AtomicState *atomic = writer->atomic;
    if (atomic && bytes > 0 && atomic->buffered + bytes <= COUNT(atomic->buffer)) {
        memcpy(atomic->buffer + atomic->buffered, data, (size_t)bytes);
        atomic->buffered += bytes;
    } else if (bytes > 0 && !(flush(writer, err) && write_all(writer, -1, data, bytes, err))) {
        return false;
    }
    checksum_add(&writer->written, data, bytes);
    return true;
}

bool writer_write_at(Writer *writer, int64_t offset, const void *data, int64_t bytes, Error *err) {
    return flush(writer, err) && write_all(writer, offset, data, bytes, err);
}

/* A network file system may write back a whole cached page, or the page that it takes for the
 * file's last, over what another host has written. So set the final size and drop the cache. */
bool writer_make_room(Writer *writer, int64_t bytes, Error *err) {
    if (ftruncate(writer->descriptor, writer->written.bytes + bytes) != 0)
        return write_failed(writer, err);
    if (!writer_sync(writer, err)) return false;
    posix_fadvise(writer->descriptor, 0, 0, POSIX_FADV_DONTNEED); /* only advice */
    return true;
}

bool writer_read_back(Reader *reader, Writer *writer, Error *err) {
    *reader = (Reader){writer->path, writer->descriptor, writer->written.bytes};
    return flush(writer, err);
}

bool writer_sync(Writer *writer, Error *err) {
    return flush(writer, err) && (fsync(writer->descriptor) == 0 || write_failed(writer, err));
}

bool writer_finish(Writer *writer, Error *err) {
    if (!writer_sync(writer, err)) return false;
    AtomicState *atomic = writer->atomic;
    if (atomic && !atomic->is_named) { /* closing would delete a nameless file */
        char link[64];
        snprintf(link, sizeof link, OWN_DESCRIPTORS "/%d", writer->descriptor);
        atomic->is_named =
            linkat(AT_FDCWD, link, AT_FDCWD, atomic->partial.text, AT_SYMLINK_FOLLOW) == 0;
        if (!atomic->is_named) return write_failed(writer, err);
    }
    int status = close(writer->descriptor);
    writer->descriptor = -1;
    return status == 0 || write_failed(writer, err);
}

bool writer_publish(Writer *writer, Error *err) {
    writer->failed = !writer_finish(writer, err) ||
                     !path_publish(writer->atomic->partial.text, writer->path, err);
    if (!writer->failed) writer->atomic->is_named = false;
    return !writer->failed;
}

bool file_write(const char *path, const void *data, int64_t bytes, Error *err) {
    Arena arena = {0};
    Writer *writer = start_atomic(path, false, &arena, err);
    bool ok = writer && writer_write(writer, data, bytes, err) && writer_publish(writer, err);
    arena_free(&arena);
    return ok;
}
