#include "model/hf/parallel_file.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/sizes.h"
#include "kernels/comm/ranks.h"

enum { PIECE_BYTES = 1 << 18 };

static bool trusts_disk = true;

void shared_files_trust_disk(bool trust) {
    trusts_disk = trust;
}

/* These are the same on all hosts that mount a file, and differ for a copy of it. */
typedef struct {
    int64_t inode, size, seconds, nanoseconds;
} Identity;

static bool identify(Identity *identity, const SharedFile *file, const char *path, Error *err) {
    struct stat s;
    if (fstat(file->reader ? file->reader->descriptor : file->writer->descriptor, &s) != 0)
        return fail_system(err, "cannot examine %s", path);
    *identity = (Identity){(int64_t)s.st_ino, s.st_size, s.st_mtim.tv_sec, s.st_mtim.tv_nsec};
    return true;
}

/* Rank 0 has the file open at `path`, which is NULL on the others. They try to open it too. */
static bool share(SharedFile *file, const char *path, bool writes, Arena *arena, Error *err) {
    struct {
        Path path;
        Identity identity;
    } rank0 = {0};
    if ((path && !(path_format(&rank0.path, err, "%s", path) &&
                   identify(&rank0.identity, file, path, err))) ||
        !ranks_broadcast(&rank0, sizeof rank0, 0, err))
        return false;
    if (ranks()->rank > 0 && trusts_disk) {
        Error ignored; /* whatever goes wrong here, rank 0 can stand in */
        Identity found;
        SharedFile own = {writes ? NULL : reader_open(rank0.path.text, arena, &ignored),
                          writes ? writer_join(rank0.path.text, arena, &ignored) : NULL};
        if ((own.reader || own.writer) && identify(&found, &own, rank0.path.text, &ignored) &&
            memcmp(&found, &rank0.identity, sizeof found) == 0)
            *file = own;
    }
    bool is_direct = file->reader || file->writer;
    file->size = rank0.identity.size;
    return (file->is_direct = arena_array(arena, ranks()->count, sizeof is_direct, err)) &&
           (file->piece = arena_array(arena, ranks()->count > 1 ? PIECE_BYTES : 0, 1, err)) &&
           ranks_gather(file->is_direct, &is_direct, sizeof is_direct, err);
}

bool shared_file_for_reading(SharedFile *file, const Reader *reader, Arena *arena, Error *err) {
    *file = (SharedFile){.reader = reader};
    return share(file, reader ? reader->path : NULL, false, arena, err);
}

bool shared_file_for_writing(SharedFile *file, Writer *writer, Arena *arena, Error *err) {
    *file = (SharedFile){.writer = writer};
    Path real; /* rank 0 may write by a path that only its own process can follow */
    const char *path = writer ? writer->path : NULL;
    return share(file, path && realpath(path, real.text) ? real.text : path, true, arena, err);
}

/* What a rank asks of rank 0. A request for no bytes ends that rank's round. */
typedef struct {
    int64_t offset, bytes;
} Request;

bool shared_file_read(const SharedFile *file, int64_t offset, void *data, int64_t bytes,
                      Error *err) {
    if (file->reader) return reader_read(file->reader, offset, data, bytes, err);
    for (int64_t at = 0; at < bytes; at += PIECE_BYTES) {
        Request request = {offset + at, size_min(PIECE_BYTES, bytes - at)};
        if (!ranks_send(&request, sizeof request, 0, err) ||
            !ranks_receive((char *)data + at, request.bytes, 0, err))
            return false;
    }
    return true;
}

bool shared_file_write(const SharedFile *file, int64_t offset, const void *data, int64_t bytes,
                       Error *err) {
    if (file->writer) return writer_write_at(file->writer, offset, data, bytes, err);
    for (int64_t at = 0; at < bytes; at += PIECE_BYTES) {
        Request request = {offset + at, size_min(PIECE_BYTES, bytes - at)};
        if (!ranks_send(&request, sizeof request, 0, err) ||
            !ranks_send((const char *)data + at, request.bytes, 0, err))
            return false;
    }
    return true;
}

static bool serve(const SharedFile *file, int rank, Error *err) {
    for (Request r; ranks_receive(&r, sizeof r, rank, err);) {
        if (r.bytes == 0) return true;
        if (file->reader ? !reader_read(file->reader, r.offset, file->piece, r.bytes, err) ||
                               !ranks_send(file->piece, r.bytes, rank, err)
                         : !ranks_receive(file->piece, r.bytes, rank, err) ||
                               !writer_write_at(file->writer, r.offset, file->piece, r.bytes, err))
            break;
    }
    return false;
}

bool shared_file_end_round(const SharedFile *file, bool ok, Error *err) {
    const Ranks *job = ranks();
    if (!file->is_direct[job->rank] && !ranks_send(&(Request){0}, sizeof(Request), 0, err))
        return false;
    for (int rank = 1; job->rank == 0 && rank < job->count; rank++)
        if (!file->is_direct[rank] && !(ok && serve(file, rank, err))) return false;
    return ranks_agree(ok, err);
}

bool checksum_add_ranks(Checksum *sum, Checksum own, Error *err) {
    Arena arena = {0};
    Checksum *all = arena_array(&arena, ranks()->count, sizeof own, err);
    bool ok = all && ranks_gather(all, &own, sizeof own, err);
    for (int rank = 0; ok && rank < ranks()->count; rank++) checksum_join(sum, all[rank]);
    arena_free(&arena);
    return ok;
}
