#include "data/hub.h"

#include <stdlib.h>

#include "base/file.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

bool hub_is_name(const char *name) {
    size_t owner = strspn(name, NAME_CHARACTERS);
    if (owner == 0 || name[0] == '.' || name[owner] != '/') return false;
    const char *model = name + owner + 1;
    return *model && *model != '.' && !model[strspn(model, NAME_CHARACTERS)];
}

static const char *cache_folder(Pool *pool, Error *err) {
    static const char *const PLACES[][2] = {{"HF_HUB_CACHE", ""},
                                            {"HF_HOME", "/hub"},
                                            {"XDG_CACHE_HOME", "/huggingface/hub"},
                                            {"HOME", "/.cache/huggingface/hub"}};
    for (int i = 0; i < COUNT(PLACES); i++) {
        const char *value = getenv(PLACES[i][0]);
        if (value && *value) return pool_format(pool, err, "%s%s", value, PLACES[i][1]);
    }
    error_set(err, ERROR_FAILURE, "there is no home folder to keep models in; set HF_HOME");
    return NULL;
}

bool hub_find(const char **folder, const char *name, bool with_weights, Pool *pool, Error *err) {
    const char *cache = cache_folder(pool, err), *model = strchr(name, '/') + 1;
    Path root, ref;
    Bytes commit;
    if (!cache ||
        !path_format(&root, err, "%s/models--%.*s--%s", cache, (int)(model - name - 1), name,
                     model) ||
        !path_join(&ref, root.text, "refs/main", err))
        return false;
    if (!path_exists(ref.text))
        return fail(err, "%s is neither a folder nor a model in the cache at %s", name, cache);
    if (!file_read(&commit, ref.text, 64, pool, err)) return false;
    *folder = pool_format(pool, err, "%s/snapshots/%s", root.text, commit.data);
    return *folder != NULL;
}

const char *hub_library_version(void) {
    return NULL;
}
