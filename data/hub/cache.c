#include "data/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "data/hub/settings.h"

enum { MAX_REF_BYTES = 4096 };

static bool consists_of(const char *text, const char *characters) {
    return text[strspn(text, characters)] == '\0';
}

bool is_plain_name(const char *text) {
    return *text && *text != '.' && strlen(text) <= MAX_PLAIN_NAME &&
           consists_of(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
}

bool is_hexadecimal(const char *text, int64_t digits) {
    return (int64_t)strlen(text) == digits && consists_of(text, "0123456789abcdef");
}

bool hub_cache_choose(HubCache *cache, const char *commit, Arena *arena, Error *err) {
    return (cache->commit = arena_format(arena, err, "%s", commit)) &&
           (cache->snapshot = arena_format(arena, err, "%s/snapshots/%s", cache->folder, commit));
}

bool hub_cache_open(HubCache *cache, const char *name, Arena *arena, Error *err) {
    int owner = (int)strcspn(name, "/");
    const char *entry = arena_format(arena, err, "models--%.*s--%s", owner, name, name + owner + 1);
    *cache = (HubCache){0};
    if (!(entry && (cache->root = hub_cache_folder(arena, err)) &&
          (cache->folder = arena_format(arena, err, "%s/%s", cache->root, entry)) &&
          (cache->locks = arena_format(arena, err, "%s/.locks/%s", cache->root, entry))))
        return false;
    Path path;
    Bytes ref;
    if (!path_join(&path, cache->folder, "refs/main", err)) return false;
    if (!path_exists(path.text)) return true;
    if (!file_read(&ref, path.text, MAX_REF_BYTES, arena, err)) return false;
    ref.data[strcspn(ref.data, "\r\n")] = '\0';
    if (is_hexadecimal(ref.data, COMMIT_DIGITS))
        return hub_cache_choose(cache, ref.data, arena, err);
    return fail(err, "%s does not name a commit; delete it, and it is fetched again", path.text);
}

/* A link whose blob has been deleted does not count. */
static bool is_file(const char *folder, const char *name) {
    Path path;
    Error unused;
    struct stat status;
    return path_join(&path, folder, name, &unused) && stat(path.text, &status) == 0 &&
           S_ISREG(status.st_mode);
}

bool hub_cache_has(const HubCache *cache, const char *file) {
    return cache->commit && is_file(cache->snapshot, file);
}

static bool absences_folder(Path *path, const HubCache *cache, Error *err) {
    return path_format(path, err, "%s/.no_exist/%s", cache->folder, cache->commit);
}

bool hub_cache_knows(const HubCache *cache, const char *file) {
    Path absences;
    Error unused;
    return hub_cache_has(cache, file) ||
           (cache->commit && absences_folder(&absences, cache, &unused) &&
            is_file(absences.text, file));
}

static bool cannot_write(Error *err) {
    return fail(err, "%s; set HF_HOME or HF_HUB_CACHE to a folder that you can write to",
                err->message);
}

bool hub_cache_prepare(const HubCache *cache, Error *err) {
    Path blobs, refs, absences;
    return (path_join(&blobs, cache->folder, "blobs", err) && folder_create(blobs.text, err) &&
            path_join(&refs, cache->folder, "refs", err) && folder_create(refs.text, err) &&
            absences_folder(&absences, cache, err) && folder_create(absences.text, err) &&
            folder_create(cache->snapshot, err) && folder_create(cache->locks, err)) ||
           cannot_write(err);
}

bool hub_cache_note_absence(const HubCache *cache, const char *file, Error *err) {
    Path absences, mark;
    Arena arena = {0};
    bool ok = absences_folder(&absences, cache, err) &&
              path_join(&mark, absences.text, file, err) &&
              file_open(mark.text, O_WRONLY | O_CREAT, &arena, err);
    arena_free(&arena);
    return ok || cannot_write(err);
}

/* The lock is held until the arena is freed or the process ends. Some clusters' file systems
 * have no locks; there the checks of size and checksum catch a second writer. */
static bool lock(const HubCache *cache, const char *name, const char *file, Arena *arena,
                 Error *err) {
    Path path;
    if (!path_format(&path, err, "%s/%s.lock", cache->locks, name)) return false;
    const int *descriptor = file_open(path.text, O_WRONLY | O_CREAT, arena, err);
    if (!descriptor) return cannot_write(err);
    if (flock(*descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return true;
    notice("download   waiting for another process that is fetching %s", file);
    return flock(*descriptor, LOCK_EX) == 0 || fail_system(err, "cannot lock %s", path.text);
}

bool hub_cache_note_commit(const HubCache *cache, Error *err) {
    Path ref;
    if (!path_join(&ref, cache->folder, "refs/main", err)) return false;
    if (path_exists(ref.text)) return true;
    Arena arena = {0};
    bool ok = lock(cache, "refs", "the same model", &arena, err) &&
              (path_exists(ref.text) || file_write(ref.text, cache->commit, COMMIT_DIGITS, err));
    arena_free(&arena);
    return ok;
}

/* On a file system without links, the blob itself moves into the snapshot. */
static bool link_blob(const HubCache *cache, const char *file, const char *blob, Error *err) {
    Path link, target;
    if (!path_join(&link, cache->snapshot, file, err) ||
        !path_join(&target, "../../blobs", path_base_name(blob), err))
        return false;
    unlink(link.text); /* any existing link is broken */
    if (symlink(target.text, link.text) == 0) return true;
    if (errno == EPERM || errno == EOPNOTSUPP) return path_publish(blob, link.text, err);
    error_set(err, ERROR_SYSTEM, "cannot write %s", link.text);
    return cannot_write(err);
}

bool hub_cache_add(const HubCache *cache, const char *file, const char *etag,
                   BlobCompleter *complete, void *context, Error *err) {
    Path blob, partial;
    Arena arena = {0};
    bool ok = path_format(&blob, err, "%s/blobs/%s", cache->folder, etag) &&
              path_format(&partial, err, "%s.incomplete", blob.text) &&
              lock(cache, etag, file, &arena, err);
    if (ok && !hub_cache_has(cache, file)) {
        ok = path_exists(blob.text) ||
             (complete(context, partial.text, err) && path_publish(partial.text, blob.text, err));
        ok = ok && link_blob(cache, file, blob.text, err);
    }
    arena_free(&arena);
    return ok;
}
