#include "data/files.h"

#include <fnmatch.h>
#include <glob.h>
#include <sys/stat.h>

#include "base/sizes.h"
#include "base/text.h"

typedef struct {
    Strings *files, *validation;
    Pool *pool;
    Error *err;
} Search;

bool is_token_file(const char *path) {
    return ends_with(path, ".bin");
}

static bool is_validation_file(const char *path) {
    const char *name = path_base_name(path);
    return text_is(name, "val.bin") || fnmatch("*_val_*.bin", name, 0) == 0;
}

/* Every regular file below a folder. Links to folders are not followed, since they can loop. */
static bool walk(Strings *found, const char *folder, Pool *pool, Error *err) {
    Strings names;
    if (!folder_list(&names, folder, pool, err)) return false;
    for (int64_t i = 0; i < names.count; i++) {
        Path path;
        struct stat entry, target;
        if (!path_join(&path, folder, names.items[i], err)) return false;
        if (lstat(path.text, &entry) != 0 || stat(path.text, &target) != 0)
            return fail_system(err, "cannot open %s", path.text);
        if (S_ISDIR(entry.st_mode) && !walk(found, path.text, pool, err)) return false;
        if (S_ISDIR(target.st_mode) && !S_ISDIR(entry.st_mode))
            notice("warning: %s is a link to a folder, and is left out unless you name it",
                   path.text);
        if (S_ISREG(target.st_mode) && !strings_add(found, path.text, pool, err)) return false;
    }
    return true;
}

/* Text has no NUL bytes. UTF-16 has, but passes here so that it is refused by name later. */
static bool looks_like_text(bool *is_text, const char *path, Error *err) {
    unsigned char start[TEXT_PROBE_BYTES] = {0};
    Pool pool = {0};
    const Reader *reader = reader_open(path, &pool, err);
    int64_t bytes = reader ? size_min(reader->size, sizeof start) : 0;
    bool ok = reader && reader_read(reader, 0, start, bytes, err);
    pool_free(&pool);
    *is_text = !memchr(start, 0, (size_t)bytes) || is_utf16((Bytes){(char *)start, bytes});
    return ok;
}

/* A folder with token files often holds the text and scripts that made them: those are left out. */
static bool add_folder(Search *search, const char *folder) {
    Strings found = {0};
    if (!walk(&found, folder, search->pool, search->err)) return false;
    bool has_tokens = false;
    for (int64_t i = 0; i < found.count; i++) has_tokens |= is_token_file(found.items[i]);
    int64_t ignored = 0;
    for (int64_t i = 0; i < found.count; i++) {
        const char *path = found.items[i];
        bool wanted = is_token_file(path);
        if (!has_tokens && !looks_like_text(&wanted, path, search->err)) return false;
        bool held_out = search->validation && is_validation_file(path);
        Strings *list = held_out ? search->validation : search->files;
        if (wanted && !strings_add(list, path, search->pool, search->err)) return false;
        ignored += !wanted;
    }
    if (ignored == found.count)
        return fail(search->err, "the folder %s holds no text or token files", folder);
    if (ignored > 0)
        notice("%s: files ignored for not being %s: %s", folder,
               has_tokens ? "token files (.bin)" : "text", show_count(ignored).text);
    return true;
}

static bool add_existing(Search *search, const char *path) {
    return path_is_folder(path) ? add_folder(search, path)
                                : strings_add(search->files, path, search->pool, search->err);
}

static bool add_path(Search *search, const char *path) {
    if (path_exists(path)) return add_existing(search, path);
    if (!strpbrk(path, "*?[")) return fail_system(search->err, "cannot open the data at %s", path);
    glob_t matches = {0};
    bool ok = glob(path, GLOB_NOSORT, NULL, &matches) == 0 ||
              fail(search->err, "no file matches %s; check the pattern", path);
    for (size_t i = 0; ok && i < matches.gl_pathc; i++) {
        ok = add_existing(search, matches.gl_pathv[i]);
        if (search->validation && is_validation_file(matches.gl_pathv[i]))
            notice("warning: %s matches %s and so is trained on; name its folder to hold it out",
                   matches.gl_pathv[i], path);
    }
    globfree(&matches);
    return ok;
}

bool data_files_find(Strings *files, Strings *validation, const Strings *paths, Pool *pool,
                     Error *err) {
    Search search = {files, validation, pool, err};
    for (int64_t i = 0; i < paths->count; i++)
        if (!add_path(&search, paths->items[i])) return false;
    strings_sort(files);
    if (validation) strings_sort(validation);
    return true;
}
