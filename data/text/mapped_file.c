#include "data/text/mapped_file.h"

#include <assert.h>
#include <setjmp.h>
#include <signal.h>

#include "base/sizes.h"

enum { FORGET_EVERY = 64 }; /* blocks */

/* A page that lies past a file's new end, or that its disk cannot give, raises SIGBUS. */
static _Thread_local sigjmp_buf *volatile copy_in_progress;

static void on_bus_error(int signal_number) {
    if (copy_in_progress) siglongjmp(*copy_in_progress, 1);
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

static bool try_copy(void *to, const void *from, int64_t bytes) {
    sigjmp_buf escape;
    if (sigsetjmp(escape, 0)) {
        copy_in_progress = NULL;
        return false;
    }
    copy_in_progress = &escape;
    __asm__ volatile("" ::: "memory"); /* the copy may not be moved out of the guarded stretch */
    memcpy(to, from, (size_t)bytes);
    __asm__ volatile("" ::: "memory");
    copy_in_progress = NULL;
    return true;
}

MappedFile *mapped_file_adopt(Bytes mapping, const char *path, Arena *arena, Error *err) {
    /* SA_NODEFER leaves the signal unblocked, so the jump has no mask to restore. */
    struct sigaction action = {.sa_handler = on_bus_error, .sa_flags = SA_NODEFER};
    if (sigaction(SIGBUS, &action, NULL) != 0) {
        error_set(err, ERROR_SYSTEM, "cannot guard the mapping of %s", path);
        return NULL;
    }
    MappedFile *file = arena_array(arena, 1, sizeof *file, err);
    if (!file) return NULL;
    *file = (MappedFile){path, mapping};
    int64_t blocks = ceil_div(mapping.size, MAPPED_BLOCK_BYTES);
    file->crc32s = arena_array(arena, blocks, sizeof(uint32_t), err);
    return file->crc32s ? file : NULL;
}

MappedFile *mapped_file_open(const char *path, Arena *arena, Error *err) {
    Bytes mapping;
    return file_map(&mapping, path, arena, err) ? mapped_file_adopt(mapping, path, arena, err)
                                                : NULL;
}

static bool move_cursor(Cursor *cursor, MappedFile *file, int64_t block, Error *err) {
    assert(block <= file->seen);
    int64_t start = block * MAPPED_BLOCK_BYTES, passed = (int64_t)FORGET_EVERY * MAPPED_BLOCK_BYTES;
    int64_t bytes = size_min(MAPPED_BLOCK_BYTES, file->mapping.size - start);
    if (cursor->file == file && cursor->block == block - 1 && block % FORGET_EVERY == 0)
        file_forget(file->mapping.data + start - passed, passed);
    cursor->file = NULL;
    if (!try_copy(cursor->bytes, file->mapping.data + start, bytes))
        return fail(err, "%s has been cut short, or cannot be read, since it was opened",
                    file->path);
    Checksum sum = {0};
    checksum_add(&sum, cursor->bytes, bytes);
    if (block == file->seen) file->crc32s[file->seen++] = sum.crc32;
    if (sum.crc32 != file->crc32s[block])
        return fail(err, "%s has been rewritten since it was opened", file->path);
    cursor->file = file, cursor->block = block;
    return true;
}

bool mapped_file_read(void *to, MappedFile *file, int64_t offset, int64_t bytes, Cursor *cursor,
                      Error *err) {
    assert(offset >= 0 && offset + bytes <= file->mapping.size);
    for (int64_t done = 0, part; done < bytes; done += part) {
        int64_t block = (offset + done) / MAPPED_BLOCK_BYTES;
        int64_t within = (offset + done) % MAPPED_BLOCK_BYTES;
        bool is_held = cursor->file == file && cursor->block == block;
        if (!is_held && !move_cursor(cursor, file, block, err)) return false;
        part = size_min(bytes - done, MAPPED_BLOCK_BYTES - within);
        memcpy((char *)to + done, cursor->bytes + within, (size_t)part);
    }
    return true;
}
