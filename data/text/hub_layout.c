#include "data/text/hub_layout.h"

#include <stdlib.h>

#include "base/file.h"

enum { DIGITS = 5, MAX_REF_BYTES = 256 };

const char *hub_snapshot_or(const char *path, Arena *arena, Error *err) {
    if (!folder_has(path, "snapshots") || !folder_has(path, "blobs")) return path;
    Path ref;
    Bytes commit;
    if (!path_join(&ref, path, "refs/main", err) ||
        !file_read(&commit, ref.text, MAX_REF_BYTES, arena, err)) {
        error_set(err, ERROR_FAILURE, "%s; name one of the folders in %s/snapshots", err->message,
                  path);
        return NULL;
    }
    int length = (int)strspn(commit.data, "0123456789abcdef");
    if (length > 0) return arena_format(arena, err, "%s/snapshots/%.*s", path, length, commit.data);
    error_set(err, ERROR_FAILURE, "%s names no commit; name one of the folders in %s/snapshots",
              ref.text, path);
    return NULL;
}

/* Where "00000-of-00003" starts in the file's name, or NULL. */
static const char *find_numbers(const char *path) {
    const char *name = path_base_name(path), *of = strstr(name, "-of-");
    bool has_both = of && of - name >= DIGITS && strspn(of - DIGITS, "0123456789") == DIGITS &&
                    strspn(of + strlen("-of-"), "0123456789") == DIGITS;
    return has_both ? of - DIGITS : NULL;
}

void hub_hold_out_shards(Split *splits, const Strings *paths) {
    bool has_training = false;
    for (int64_t i = 0; i < paths->count; i++) has_training |= splits[i] == SPLIT_TRAIN;
    for (int64_t i = 0; has_training && i < paths->count; i++) {
        Split split = split_of_name(literal(path_base_name(paths->items[i])));
        if (splits[i] == SPLIT_UNNAMED && find_numbers(paths->items[i])) splits[i] = split;
    }
}

void hub_count_shard(ShardSeries *series, const char *path) {
    const char *numbers = find_numbers(path);
    if (numbers && series->first && find_numbers(series->first) - series->first == numbers - path &&
        strncmp(path, series->first, (size_t)(numbers - path)) == 0) {
        series->found++;
        return;
    }
    if (series->found < series->total)
        notice("warning: %s is one of %s shards, of which its folder has only %s", series->first,
               show_count(series->total).text, show_count(series->found).text);
    *series = numbers ? (ShardSeries){path, 1, strtoll(numbers + strlen("00000-of-"), NULL, 10)}
                      : (ShardSeries){0};
}
