/* The parts of base/file.h that work on paths and folders. */
#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/machine.h"

bool path_format(Path *path, Error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path->text, sizeof path->text, format, args);
    va_end(args);
    if (length >= 0 && length < (int)sizeof path->text) return true;
    return fail(err, "the path %.80s... is too long; use a shorter one", path->text);
}

bool path_join(Path *path, const char *folder, const char *name, Error *err) {
    return path_format(path, err, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name);
}

const char *path_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_parent(Path *folder, const char *path, Error *err) {
    return path_format(folder, err, "%.*s.", (int)(path_base_name(path) - path), path);
}

bool path_exists(const char *path) {
    struct stat status;
    return stat(path, &status) == 0;
}

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_is_same(const char *a, const char *b) {
    struct stat x, y;
    return stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

const char *path_expand_home(const char *path, Arena *arena, Error *err) {
    int length = (int)strcspn(path, "/");
    const char *home = NULL;
    if (path[0] == '~' && (length > 1 || !(home = machine_setting("HOME")))) {
        const char *name = arena_format(arena, err, "%.*s", length - 1, path + 1);
        if (!name) return NULL;
        const struct passwd *user = *name ? getpwnam(name) : getpwuid(getuid());
        home = user ? user->pw_dir : NULL;
    }
    return home ? arena_format(arena, err, "%s%s", home, path + length) : path;
}

const char *path_absolute(const char *path, Arena *arena, Error *err) {
    if (path[0] == '/') return path;
    Path here;
    if (getcwd(here.text, sizeof here.text))
        return arena_format(arena, err, "%s/%s", here.text, path);
    error_set(err, ERROR_SYSTEM, "cannot find the working directory");
    return NULL;
}

/* A new name is an entry in the parent folder, and is on the disk only once that folder is. */
static bool sync_parent(const char *path, Error *err) {
    Path parent;
    if (!path_parent(&parent, path, err)) return false;
    int descriptor = open(parent.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0 && errno == EACCES) return true; /* a write-only folder */
    if (descriptor < 0) return fail_system(err, "cannot open the folder of %s", path);
    bool ok = fsync(descriptor) == 0 || errno == EINVAL || /* some file systems have no such call */
              fail_system(err, "cannot flush the folder of %s", path);
    close(descriptor);
    return ok;
}

/* Another process may be creating the same folder. */
static bool create_one_folder(const char *path, Error *err) {
    if (path_is_folder(path)) return true;
    if (mkdir(path, 0777) == 0) return sync_parent(path, err);
    return (errno == EEXIST && path_is_folder(path)) ||
           fail_system(err, "cannot create the folder %s", path);
}

bool folder_create(const char *path, Error *err) {
    Path prefix;
    if (!path_format(&prefix, err, "%s/", path)) return false;
    for (char *slash = strchr(prefix.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (!create_one_folder(prefix.text, err)) return false;
        *slash = '/';
    }
    return true;
}

bool folder_has(const char *folder, const char *name) {
    Path path;
    Error too_long;
    return path_join(&path, folder, name, &too_long) && path_exists(path.text);
}

bool folder_visit(const char *path, EntryVisitor *visit, void *context, Arena *arena, Error *err) {
    DIR *folder = opendir(path);
    if (!folder) return fail_system(err, "cannot open the folder %s", path);
    bool ok = true;
    while (ok) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry && errno != 0) ok = fail_system(err, "cannot read the folder %s", path);
        if (!entry) break;
        if (!text_is(entry->d_name, ".") && !text_is(entry->d_name, ".."))
            ok = visit(context, entry->d_name, entry->d_type, arena, err);
    }
    closedir(folder);
    return ok;
}

static bool add_name(void *names, const char *name, int type, Arena *arena, Error *err) {
    return name[0] == '.' || strings_add(names, name, arena, err);
}

bool folder_list(Strings *names, const char *path, Arena *arena, Error *err) {
    *names = (Strings){0};
    if (!folder_visit(path, add_name, names, arena, err)) return false;
    strings_sort(names);
    return true;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

bool path_remove(const char *path, Error *err) {
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT) return true;
    return fail_system(err, "cannot remove %s", path);
}

bool path_publish(const char *from, const char *to, Error *err) {
    if (rename(from, to) != 0) return fail_system(err, "cannot rename %s to %s", from, to);
    return sync_parent(to, err);
}
