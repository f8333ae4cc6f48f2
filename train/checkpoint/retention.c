#include "train/checkpoint/retention.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "data/own_files.h"
#include "kernels/comm/ranks.h"
#include "train/checkpoint/saved_folder.h"

static int newest_first(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a < b) - (a > b);
}

bool checkpoints_list(Checkpoints *list, const char *run, Arena *arena, Error *err) {
    *list = (Checkpoints){0};
    Strings names = {0};
    if (!path_join(&list->folder, run, CHECKPOINTS_FOLDER, err) ||
        !check_stays_in(run, list->folder.text, err))
        return false;
    bool is_absent = !path_exists(list->folder.text) && (errno == ENOENT || errno == ENOTDIR);
    if (!is_absent && !folder_list(&names, list->folder.text, arena, err)) return false;
    list->steps = arena_array(arena, names.count, sizeof *list->steps, err);
    if (!list->steps) return false;
    for (int64_t i = 0; i < names.count; i++) {
        if (!starts_with(names.items[i], "step-")) continue;
        const char *digits = names.items[i] + strlen("step-");
        char *rest = NULL;
        int64_t step = strtoll(digits, &rest, 10);
        Path path;
        if (*digits < '1' || *digits > '9') continue;
        if (!*rest) list->steps[list->count++] = step;
        Strings *others = text_is(rest, PARTIAL_SUFFIX)   ? &list->partial
                          : text_is(rest, DAMAGED_SUFFIX) ? &list->damaged
                                                          : NULL;
        if (others && (!path_join(&path, list->folder.text, names.items[i], err) ||
                       !strings_add(others, path.text, arena, err)))
            return false;
    }
    qsort(list->steps, (size_t)list->count, sizeof *list->steps, newest_first);
    return true;
}

bool checkpoints_path(Path *path, const Checkpoints *list, int64_t step, Error *err) {
    return path_format(path, err, "%s/step-%" PRId64, list->folder.text, step);
}

bool checkpoints_newest(Manifest *manifest, const char *run, Verify verify, Arena *arena,
                        Error *err) {
    Checkpoints list;
    *manifest = (Manifest){0};
    if (!checkpoints_list(&list, run, arena, err)) return false;
    for (int64_t i = 0; i < list.partial.count; i++)
        notice("skipping %s, which was not written to its end", list.partial.items[i]);
    for (int64_t i = 0; i < list.count; i++) {
        Path path;
        if (!checkpoints_path(&path, &list, list.steps[i], err)) return false;
        if (check_stays_in(run, path.text, err) &&
            manifest_read(manifest, path.text, verify, arena, err))
            return true;
        if (manifest->format > CHECKPOINT_FORMAT || !ranks_are_well(err)) return false;
        if (err->kind != ERROR_FAILURE)
            return fail(err, "%s; mend that, or move %s away to use an older checkpoint",
                        err->message, path.text);
        if (i + 1 < list.count) notice("skipping %s: %s", path.text, err->message);
    }
    return list.count == 0 ||
           fail(err,
                "%s; no whole checkpoint is left, so restore one from a copy, or train again with "
                "--overwrite",
                err->message);
}

/* A file that is open elsewhere cannot be removed from NFS, which is no reason to end a run. */
static void remove_partial(const char *path) {
    Error problem;
    if (!path_remove(path, &problem)) notice("warning: %s; delete it yourself", problem.message);
}

/* It is renamed first, so that one which is half deleted cannot pass for a checkpoint. */
static bool remove_unless_shared(const char *path, Arena *arena, Error *err) {
    const char *foreign;
    Path partial;
    if (!saved_folder_find_foreign(&foreign, path, arena, err)) return false;
    if (foreign) return notice("keeping %s, since nibble did not write %s", path, foreign), true;
    if (!path_format(&partial, err, "%s" PARTIAL_SUFFIX, path) ||
        !path_publish(path, partial.text, err))
        return false;
    remove_partial(partial.text);
    return true;
}

bool checkpoints_prune(const char *run, int64_t keep, Error *err) {
    Arena arena = {0};
    Checkpoints list;
    Path path;
    bool ok = checkpoints_list(&list, run, &arena, err);
    for (int64_t i = keep; ok && i < list.count; i++)
        ok = checkpoints_path(&path, &list, list.steps[i], err) &&
             remove_unless_shared(path.text, &arena, err);
    arena_free(&arena);
    return ok;
}

bool checkpoints_find_foreign(const char **found, const char *run, Arena *arena, Error *err) {
    Checkpoints list;
    Path path;
    *found = NULL;
    if (!checkpoints_list(&list, run, arena, err)) return false;
    Strings all = list.damaged;
    for (int64_t i = 0; i < list.count; i++)
        if (!checkpoints_path(&path, &list, list.steps[i], err) ||
            !strings_add(&all, path.text, arena, err))
            return false;
    for (int64_t i = 0; !*found && i < all.count; i++)
        if (!saved_folder_find_foreign(found, all.items[i], arena, err)) return false;
    return true;
}

bool checkpoints_clear(const char *run, Arena *arena, Error *err) {
    Checkpoints list;
    if (!checkpoints_list(&list, run, arena, err)) return false;
    for (int64_t i = 0; i < list.partial.count; i++)
        if (!path_remove(list.partial.items[i], err)) return false;
    for (int64_t i = 0; i < list.damaged.count; i++)
        if (!saved_folder_replace(list.damaged.items[i], NULL, NULL, err)) return false;
    if (!checkpoints_prune(run, 0, err)) return false;
    rmdir(list.folder.text); /* fails, as it should, if anything else is in it */
    return true;
}

bool checkpoints_tidy(const char *run, int64_t step, Arena *arena, Error *err) {
    Checkpoints list;
    Path path, damaged;
    if (!checkpoints_list(&list, run, arena, err)) return false;
    for (int64_t i = 0; i < list.partial.count; i++) remove_partial(list.partial.items[i]);
    for (int64_t i = 0; i < list.count && list.steps[i] > step; i++) {
        if (!checkpoints_path(&path, &list, list.steps[i], err) ||
            !path_format(&damaged, err, "%s" DAMAGED_SUFFIX, path.text) ||
            !saved_folder_replace(damaged.text, path.text, NULL, err))
            return false;
        notice("%s is now %s", path.text, damaged.text);
    }
    return true;
}
