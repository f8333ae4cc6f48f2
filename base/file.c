/* The parts of base/file.h that deal in contents. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/sizes.h"
#include "base/text.h"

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
    if (*(int *)descriptor >= 0) close(*(int *)descriptor);
}

/* Opens into *descriptor, which must itself live in the pool. */
static bool open_in_arena(int *descriptor, const char *path, int flags, Arena *arena, Error *err) {
    *descriptor = open(path, flags | O_CLOEXEC, 0666);
    if (*descriptor >= 0) return arena_adopt(arena, close_descriptor, descriptor, err);
    return fail_system(err, "cannot %s %s", flags & O_WRONLY ? "write" : "open", path);
}

const int *file_open(const char *path, int flags, Arena *arena, Error *err) {
    int *descriptor = arena_array(arena, 1, sizeof *descriptor, err);
    return descriptor && open_in_arena(descriptor, path, flags, arena, err) ? descriptor : NULL;
}

static bool reader_start(Reader *reader, Arena *arena, Error *err) {
    struct stat status;
    /* O_NONBLOCK: a named pipe with no writer must be refused, not waited for. */
    if (!open_in_arena(&reader->descriptor, reader->path, O_RDONLY | O_NONBLOCK, arena, err))
        return false;
    if (fstat(reader->descriptor, &status) != 0)
        return fail_system(err, "cannot examine %s", reader->path);
    if (!S_ISREG(status.st_mode))
        return fail(err, "%s is not a regular file; save its contents to one", reader->path);
    reader->size = status.st_size;
    return true;
}

Reader *reader_open(const char *path, Arena *arena, Error *err) {
    Reader *reader = arena_array(arena, 1, sizeof *reader, err);
    if (!reader || !(reader->path = arena_format(arena, err, "%s", path))) return NULL;
    return reader_start(reader, arena, err) ? reader : NULL;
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

static Writer *writer_start(const char *path, int flags, Arena *arena, Error *err) {
    Writer *writer = arena_array(arena, 1, sizeof *writer, err);
    if (!writer || !(writer->path = arena_format(arena, err, "%s", path))) return NULL;
    return open_in_arena(&writer->descriptor, path, O_WRONLY | flags, arena, err) ? writer : NULL;
}

Writer *writer_open(const char *path, bool append, Arena *arena, Error *err) {
    return writer_start(path, O_CREAT | (append ? O_APPEND : O_TRUNC), arena, err);
}

Writer *writer_join(const char *path, Arena *arena, Error *err) {
    return writer_start(path, 0, arena, err);
}

/* A network file system may write back a whole page that it has cached, or that it takes to be the
 * file's last, over what another host has put there. So neither is left. */
bool writer_make_room(Writer *writer, int64_t bytes, Error *err) {
    if (ftruncate(writer->descriptor, writer->written.bytes + bytes) != 0)
        return fail_system(err, "cannot write %s", writer->path);
    if (!writer_sync(writer, err)) return false;
    posix_fadvise(writer->descriptor, 0, 0, POSIX_FADV_DONTNEED); /* only advice */
    return true;
}

bool writer_write_at(Writer *writer, int64_t offset, const void *data, int64_t bytes, Error *err) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t put = pwrite(writer->descriptor, (const char *)data + done, (size_t)(bytes - done),
                             offset + done);
        if (put < 0 && errno != EINTR) return fail_system(err, "cannot write %s", writer->path);
        done += size_max(put, 0);
    }
    return true;
}

bool writer_write(Writer *writer, const void *data, int64_t bytes, Error *err) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t put = write(writer->descriptor, (const char *)data + done, (size_t)(bytes - done));
        if (put < 0 && errno != EINTR) return fail_system(err, "cannot write %s", writer->path);
        done += size_max(put, 0);
    }
    checksum_add(&writer->written, data, bytes);
    return true;
}

bool writer_sync(Writer *writer, Error *err) {
    return fsync(writer->descriptor) == 0 || fail_system(err, "cannot write %s", writer->path);
}

bool writer_finish(Writer *writer, Error *err) {
    if (!writer_sync(writer, err)) return false;
    int status = close(writer->descriptor);
    writer->descriptor = -1;
    return status == 0 || fail_system(err, "cannot write %s", writer->path);
}

bool file_write(const char *path, const void *data, int64_t bytes, Error *err) {
    Path partial;
    if (!path_format(&partial, err, "%s" PARTIAL_SUFFIX, path)) return false;
    unlink(partial.text); /* a link of that name would be followed */
    Arena arena = {0};
    Writer *writer = writer_open(partial.text, false, &arena, err);
    bool ok = writer && writer_write(writer, data, bytes, err) && writer_finish(writer, err) &&
              path_publish(partial.text, path, err);
    arena_free(&arena);
    if (!ok) unlink(partial.text);
    return ok;
}
