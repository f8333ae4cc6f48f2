#include "data/own_files.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/machine.h"

#define TRUST "NIBBLE_TRUST_LINKS"

bool folder_names(const char *folder, const char *name) {
    Path path;
    Error too_long;
    struct stat status;
    return path_join(&path, folder, name, &too_long) && lstat(path.text, &status) == 0;
}

/* Whether `real` lies below folder[:length] + inner, and is not hidden. Hidden files belong to
 * the user: .git/config may hold the password that the folder was cloned with. */
static bool lies_in(const char *real, const char *folder, size_t length, const char *inner) {
    if (strncmp(real, folder, length) != 0 || !starts_with(real + length, inner)) return false;
    return !strstr(real + length + strlen(inner) - 1, "/.");
}

/* In Hugging Face's cache, the files of models--OWNER--NAME/snapshots/COMMIT are links into
 * models--OWNER--NAME/blobs. Those may be links in turn, into blobs that all models share. */
static bool is_blob_of(const char *real, const char *folder) {
    for (const char *at = folder; (at = strstr(at, "/snapshots/")); at++) {
        const char *model = memrchr(folder, '/', (size_t)(at - folder));
        if (lies_in(real, folder, (size_t)(at - folder), "/blobs/") ||
            (model && starts_with(model, "/models--") &&
             lies_in(real, folder, (size_t)(model - folder), "/blobs/")))
            return true;
    }
    return false;
}

bool check_stays_in(const char *folder, const char *path, Error *err) {
    Path root, real;
    struct stat status;
    if (lstat(path, &status) != 0) return true;
    /* A visible entry that is no link needs no realpath, whose two answers would disagree if the
     * folder were renamed between them. */
    const char *name = starts_with(path, folder) ? path + strlen(folder) : "";
    if (name[0] == '/' && name[1] != '.' && name[1] && !strchr(name + 1, '/') &&
        !S_ISLNK(status.st_mode))
        return true;
    if (!realpath(folder, root.text)) return fail_system(err, "cannot open the folder %s", folder);
    if (!realpath(path, real.text))
        return fail_refused(
            err,
            "%s is a link that leads nowhere; if its folder is a copy from Hugging Face's "
            "cache, copy it again with `cp -rL`",
            path);
    size_t length = text_is(root.text, "/") ? 0 : strlen(root.text);
    const char *trust = machine_setting(TRUST);
    if (lies_in(real.text, root.text, length, "/") ||
        lies_in(real.text, root.text, length, "/.git/annex/objects/") ||
        is_blob_of(real.text, root.text) || (trust && text_is(trust, "1")))
        return true;
    return fail_refused(
        err,
        "%s is a link out of its folder, or to a hidden file (%s); if you trust the "
        "folder, set " TRUST "=1",
        path, real.text);
}

Reader *own_file_open(const char *path, Arena *arena, Error *err) {
    Path folder;
    bool stays = path_parent(&folder, path, err) && check_stays_in(folder.text, path, err);
    return stays ? reader_open(path, arena, err) : NULL;
}

bool own_file_read(Bytes *out, const char *path, int64_t limit, Arena *arena, Error *err) {
    Arena scratch = {0};
    const Reader *file = own_file_open(path, &scratch, err);
    bool ok = file && (file->size <= limit ||
                       fail(err, "%s is larger than the limit of %s; is it the right file?", path,
                            show_bytes(limit).text));
    if (ok) *out = (Bytes){arena_array(arena, file->size + 1, 1, err), file->size};
    ok = ok && out->data && reader_read(file, 0, out->data, out->size, err);
    arena_free(&scratch);
    return ok;
}
