#include "data/text/spool.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/random.h"

#define OWN_DESCRIPTORS "/proc/self/fd" /* the only way to give a nameless file a name */

static void discard(void *object) {
    Spool *spool = object;
    fclose(spool->file);
    if (spool->is_named) unlink(spool->partial.text);
}

static bool fail_to_write(Spool *spool, Error *err) {
    spool->failed = true;
    return fail_system(err, "cannot write %s", spool->path);
}

static bool create(Spool *spool, Arena *arena, Error *err) {
    const char *path = spool->path;
    /* Two machines that share a folder may have processes of one number. */
    uint64_t unique = random_fold((uint64_t)getpid(), (uint64_t)(machine_seconds() * 1e9));
    Path folder;
    if (!path_format(&spool->partial, err, "%s.%016" PRIx64 PARTIAL_SUFFIX, path, unique) ||
        !path_format(&folder, err, "%.*s.", (int)(path_base_name(path) - path), path))
        return false;
    int flags = O_RDWR | O_CLOEXEC;
    int descriptor = path_exists(OWN_DESCRIPTORS) ? open(folder.text, flags | O_TMPFILE, 0666) : -1;
    spool->is_named = descriptor < 0;
    if (spool->is_named) descriptor = open(spool->partial.text, flags | O_CREAT | O_EXCL, 0666);
    if (descriptor < 0) return fail_to_write(spool, err);
    if ((spool->file = fdopen(descriptor, "w+"))) return arena_adopt(arena, discard, spool, err);
    close(descriptor);
    if (spool->is_named) unlink(spool->partial.text);
    return fail(err, "out of memory while opening %s", path);
}

Spool *spool_open(const char *path, Arena *arena, Error *err) {
    Spool *spool = arena_array(arena, 1, sizeof *spool, err);
    if (!spool || !(spool->path = arena_format(arena, err, "%s", path))) return NULL;
    return create(spool, arena, err) ? spool : NULL;
}

bool spool_write(Spool *spool, const void *data, int64_t bytes, Error *err) {
    checksum_add(&spool->written, data, bytes);
    return (int64_t)fwrite(data, 1, (size_t)bytes, spool->file) == bytes ||
           fail_to_write(spool, err);
}

static bool go_to_start(Spool *spool, Error *err) {
    return fseek(spool->file, 0, SEEK_SET) == 0 || fail_to_write(spool, err);
}

bool spool_copy(Spool *spool, Spool *from, Error *err) {
    char piece[1 << 16];
    if (!go_to_start(from, err)) return false;
    for (size_t got = sizeof piece; got == sizeof piece;) {
        got = fread(piece, 1, sizeof piece, from->file);
        if (ferror(from->file)) return fail_to_write(from, err);
        if (!spool_write(spool, piece, (int64_t)got, err)) return false;
    }
    return true;
}

bool spool_rewrite_start(Spool *spool, const void *data, int64_t bytes, Error *err) {
    return go_to_start(spool, err) && spool_write(spool, data, bytes, err);
}

bool spool_map(Bytes *out, Spool *spool, Arena *arena, Error *err) {
    if (fflush(spool->file) != 0) return fail_to_write(spool, err);
    return reader_map(out, &(Reader){spool->path, fileno(spool->file), spool->written.bytes}, arena,
                      err);
}

bool spool_publish(Spool *spool, Error *err) {
    Path link;
    if (!path_format(&link, err, OWN_DESCRIPTORS "/%d", fileno(spool->file))) return false;
    if (fflush(spool->file) != 0 || fsync(fileno(spool->file)) != 0 ||
        (!spool->is_named &&
         linkat(AT_FDCWD, link.text, AT_FDCWD, spool->partial.text, AT_SYMLINK_FOLLOW) != 0))
        return fail_to_write(spool, err);
    spool->is_named = true;
    spool->failed = !path_publish(spool->partial.text, spool->path, err);
    return !spool->failed;
}
