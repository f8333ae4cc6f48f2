#include "data/splits.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/file.h"

static const struct {
    const char *word;
    Split split;
} WORDS[] = {
    {"train", SPLIT_TRAIN},           {"training", SPLIT_TRAIN}, {"val", SPLIT_VALIDATION},
    {"valid", SPLIT_VALIDATION},      {"dev", SPLIT_VALIDATION}, {"eval", SPLIT_TEST},
    {"validation", SPLIT_VALIDATION}, {"test", SPLIT_TEST},      {"testing", SPLIT_TEST},
};

/* Bytes beyond ASCII count as letters, so that "val" is no word of "valeur" or of "valík". */
static bool is_letter(char c) {
    return isalpha((unsigned char)c) || (c & 0x80);
}

Split split_of_name(Bytes name) {
    const char *text = name.data;
    Split split = bytes_start_with(name, "t10k") ? SPLIT_TEST : SPLIT_UNNAMED; /* MNIST's */
    for (int64_t start = 0, end; start < name.size; start = end) {
        end = start + 1;
        while (end < name.size && is_letter(text[start]) && is_letter(text[end]) &&
               !(islower((unsigned char)text[end - 1]) && isupper((unsigned char)text[end])))
            end++;
        for (int64_t i = 0; i < COUNT(WORDS); i++)
            if (literal(WORDS[i].word).size == end - start &&
                strncasecmp(text + start, WORDS[i].word, (size_t)(end - start)) == 0)
                split = WORDS[i].split;
    }
    return split;
}

typedef struct {
    const char *rest; /* of its path, below the folder that is being looked at */
    Split *split;
} Entry;

static int compare_entries(const void *a, const void *b) {
    return strcmp(((const Entry *)a)->rest, ((const Entry *)b)->rest);
}

static Bytes first_name(const Entry *entry) {
    return (Bytes){(char *)entry->rest, (int64_t)strcspn(entry->rest, "/")};
}

/* The entries are sorted, so those of one sub-folder follow one another. */
static void assign_in_folder(Entry *entries, int64_t count) {
    bool has_training = false;
    for (int64_t i = 0; i < count && !has_training; i++)
        has_training = split_of_name(first_name(&entries[i])) == SPLIT_TRAIN;
    for (int64_t first = 0, end; first < count; first = end) {
        Bytes name = first_name(&entries[first]);
        Split split = has_training ? split_of_name(name) : SPLIT_UNNAMED;
        bool is_folder = name.data[name.size] == '/';
        for (end = first;
             end < count && !strncmp(entries[end].rest, name.data, (size_t)name.size + 1); end++) {
            if (split != SPLIT_UNNAMED) *entries[end].split = split;
            entries[end].rest += name.size + is_folder;
        }
        if (is_folder && !is_held_out(split)) assign_in_folder(entries + first, end - first);
    }
}

/* Makes a path absolute and removes . and .., without resolving links. */
static const char *plain_path(const char *path, Arena *arena, Error *err) {
    const char *absolute = path_absolute(path, arena, err);
    char *plain = absolute ? arena_format(arena, err, "%s", absolute) : NULL, *to = plain;
    if (!plain) return NULL;
    for (const char *name = absolute + 1; *name; name += *name == '/') {
        size_t length = strcspn(name, "/");
        if (length == 2 && starts_with(name, "..")) {
            while (to > plain && *--to != '/') continue;
        } else if (length > 1 || (length == 1 && *name != '.')) {
            *to++ = '/';
            to = mempcpy(to, name, length);
        }
        name += length;
    }
    *to = '\0';
    return plain;
}

Split *splits_of_paths(const Strings *paths, Arena *arena, Error *err) {
    Arena scratch = {0};
    Split *splits = arena_array(arena, paths->count, sizeof *splits, err);
    Entry *entries = splits ? arena_array(&scratch, paths->count, sizeof *entries, err) : NULL;
    bool ok = entries != NULL;
    for (int64_t i = 0; ok && i < paths->count; i++) {
        entries[i] = (Entry){plain_path(paths->items[i], &scratch, err), &splits[i]};
        ok = entries[i].rest != NULL;
    }
    if (ok) qsort(entries, (size_t)paths->count, sizeof *entries, compare_entries);
    if (ok) assign_in_folder(entries, paths->count);
    arena_free(&scratch);
    return ok ? splits : NULL;
}

Split scored_split(const Split *splits, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (splits[i] == SPLIT_VALIDATION) return SPLIT_VALIDATION;
    return SPLIT_TEST;
}

typedef struct {
    uint64_t device, inode, place;
} Identity;

static int compare_identities(const void *left, const void *right) {
    const Identity *a = left, *b = right;
    if (a->device != b->device) return a->device < b->device ? -1 : 1;
    if (a->inode != b->inode) return a->inode < b->inode ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

/* A path that stat fails on is not a repeat. The error is reported when the file is opened. */
bool *find_repeats(const Strings *paths, Arena *arena, Error *err) {
    bool *repeats = arena_array(arena, paths->count, sizeof *repeats, err);
    Identity *files = repeats ? arena_array(arena, paths->count, sizeof *files, err) : NULL;
    if (!files) return NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < paths->count; i++) {
        struct stat status;
        if (stat(paths->items[i], &status) == 0)
            files[count++] = (Identity){status.st_dev, status.st_ino, (uint64_t)i};
    }
    qsort(files, (size_t)count, sizeof *files, compare_identities);
    for (const Identity *f = files + 1; f < files + count; f++)
        repeats[f->place] = f->device == f[-1].device && f->inode == f[-1].inode;
    return repeats;
}
