#include "data/text/files.h"

#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/sizes.h"
#include "data/splits.h"
#include "data/text/choose.h"
#include "data/text/hub_layout.h"

enum { MAX_FOLDER_DEPTH = 256 };

typedef struct {
    Candidate *items;
    int64_t count;
} Candidates;

typedef struct {
    const DataSearch *rules;
    Candidates named; /* the individually named files, which are judged together */
    Candidates data;
    Strings *remarks;
    Arena *arena;
    Error *err;
} Search;

static bool add(Candidates *list, Candidate file, Search *s) {
    list->items = arena_grow(s->arena, list->items, list->count, sizeof file, s->err);
    if (list->items) list->items[list->count++] = file;
    return list->items != NULL;
}

static bool add_found(Candidates *list, const char *path, const char *folder,
                      const struct stat *status, Search *s) {
    path = arena_format(s->arena, s->err, "%s", path);
    double modified = (double)status->st_mtim.tv_sec + 1e-9 * (double)status->st_mtim.tv_nsec;
    return path && add(list, (Candidate){path, folder, status->st_size, modified}, s);
}

static bool is_own(const Search *s, const char *path) {
    return s->rules->is_own && s->rules->is_own(path, s->rules->context);
}

/* The chain of folders up to the one that the user named. It detects loops of links. */
typedef struct FolderChain {
    const char *path;
    struct stat status;
    const struct FolderChain *above;
} FolderChain;

static bool walk(Candidates *found, const FolderChain *folder, Search *s) {
    Strings names;
    const FolderChain *top = folder;
    for (int depth = 1; top->above; depth++) {
        top = top->above;
        if (top->status.st_dev == folder->status.st_dev &&
            top->status.st_ino == folder->status.st_ino)
            return true;
        if (depth > MAX_FOLDER_DEPTH)
            return fail(s->err, "%.100s... lies over %d folders deep; move its files up",
                        folder->path, MAX_FOLDER_DEPTH);
    }
    if (!folder_list(&names, folder->path, s->arena, s->err)) return false;
    for (int64_t i = 0; i < names.count; i++) {
        Path path;
        struct stat link;
        FolderChain entry = {path.text, .above = folder};
        if (!path_join(&path, folder->path, names.items[i], s->err)) return false;
        if (lstat(path.text, &link) != 0 || stat(path.text, &entry.status) != 0)
            return fail_system(s->err, "cannot open %s", path.text);
        if (is_own(s, path.text)) continue;
        bool is_folder = S_ISDIR(s->rules->by_first_rules ? link.st_mode : entry.status.st_mode);
        if (is_folder && !walk(found, &entry, s)) return false;
        if (S_ISREG(entry.status.st_mode) &&
            !add_found(found, path.text, top->path, &entry.status, s))
            return false;
    }
    return true;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(((const Candidate *)a)->path, ((const Candidate *)b)->path);
}

static bool keep_data(Candidates files, Search *s) {
    if (files.count == 0) return true;
    qsort(files.items, (size_t)files.count, sizeof *files.items, compare_paths);
    int64_t bytes_elsewhere = 0;
    ShardSeries series = {0};
    for (int64_t i = 0; i < s->data.count && !files.items[0].folder; i++)
        bytes_elsewhere += s->data.items[i].bytes;
    if (!(s->rules->by_first_rules
              ? choose_data_by_first_rules(files.items, files.count, s->err)
              : choose_data(files.items, files.count, bytes_elsewhere, s->err)))
        return false;
    for (int64_t i = 0; i < files.count; i++) {
        const Candidate *file = &files.items[i];
        if (!file->left_out && !add(&s->data, *file, s)) return false;
        if (!file->left_out && file->folder && !s->rules->by_first_rules)
            hub_count_shard(&series, file->path);
    }
    hub_count_shard(&series, "");
    /* One remark for each reason to leave files out, with an example. */
    for (Candidate *file = files.items, *end = file + files.count; file < end; file++) {
        const char *why = file->left_out;
        int64_t more = -1;
        if (!why) continue;
        for (Candidate *other = file; other < end; other++)
            if (other->left_out == why) other->left_out = NULL, more++;
        const char *line = more ? arena_format(s->arena, s->err, "%s and %s more (%s)", file->path,
                                               show_count(more).text, why)
                                : arena_format(s->arena, s->err, "%s (%s)", file->path, why);
        if (!line || !strings_add(s->remarks, line, s->arena, s->err)) return false;
    }
    return true;
}

/* `is_match` says that a glob found the path. A glob may match folders that hold no data. */
static bool add_existing(Search *s, const char *path, bool is_match) {
    FolderChain folder = {arena_format(s->arena, s->err, "%s", path)};
    Candidates found = {0};
    int64_t before = s->data.count;
    if (folder.path && !s->rules->by_first_rules)
        folder.path = hub_snapshot_or(folder.path, s->arena, s->err);
    if (!folder.path) return false;
    if (stat(folder.path, &folder.status) != 0) return fail_system(s->err, "cannot open %s", path);
    if (is_match && is_own(s, path)) return true;
    if (!S_ISDIR(folder.status.st_mode)) return add_found(&s->named, path, NULL, &folder.status, s);
    return walk(&found, &folder, s) && keep_data(found, s) &&
           (s->data.count > before || is_match ||
            fail(s->err, "the folder %s holds no text or token files that are data", path));
}

/* Escapes glob characters in the pattern's leading folders if those folders exist as written,
 * such as "books [2020]". */
static const char *quote_folders(const char *pattern, Arena *arena, Error *err) {
    char *quoted = arena_array(arena, 2 * (int64_t)strlen(pattern) + 1, 1, err);
    if (!quoted) return NULL;
    const char *rest = pattern;
    for (const char *slash = pattern; (slash = strchr(slash, '/')); rest = ++slash) {
        *(char *)mempcpy(quoted, pattern, (size_t)(slash + 1 - pattern)) = '\0';
        if (!path_is_folder(quoted)) break;
    }
    char *to = quoted;
    for (const char *c = pattern; *c; *to++ = *c++)
        if (c < rest && strchr("*?[\\", *c)) *to++ = '\\';
    *to = '\0';
    return quoted;
}

static bool add_path(Search *s, const char *path, bool is_one_of_several) {
    if (path_exists(path)) return add_existing(s, path, is_one_of_several);
    if (!strpbrk(path, "*?[")) return fail_system(s->err, "cannot open the data at %s", path);
    const char *pattern = quote_folders(path, s->arena, s->err);
    if (!pattern) return false;
    glob_t matches = {0};
    bool ok = glob(pattern, GLOB_NOSORT, NULL, &matches) == 0 ||
              fail(s->err, "no file matches %s; check the pattern", path);
    for (size_t i = 0; ok && i < matches.gl_pathc; i++)
        ok = add_existing(s, matches.gl_pathv[i], true);
    globfree(&matches);
    return ok;
}

/* llm.c's and nanoGPT's validation shards are held out whatever the files beside them are called.
 */
static bool is_validation_shard(const char *path) {
    const char *name = path_base_name(path);
    return text_is(name, "val.bin") || fnmatch("*_val_*.bin", name, 0) == 0;
}

/* The data files that some paths stand for, sorted, and the split of each. */
typedef struct {
    Strings paths;
    Split *splits;
} Found;

static bool find(Found *found, const Strings *paths, Search s) {
    *found = (Found){0};
    for (int64_t i = 0; i < paths->count; i++)
        if (!add_path(&s, paths->items[i], paths->count > 1)) return false;
    if (!keep_data(s.named, &s)) return false;
    if (s.data.count == 0)
        return fail(s.err, "%s holds no text or token files that are data", paths->items[0]);
    qsort(s.data.items, (size_t)s.data.count, sizeof *s.data.items, compare_paths);
    for (int64_t i = 0; i < s.data.count; i++)
        if (!strings_add(&found->paths, s.data.items[i].path, s.arena, s.err)) return false;
    if (!(found->splits = splits_of_paths(&found->paths, s.arena, s.err))) return false;
    int64_t shards = 0;
    for (int64_t i = 0; i < s.data.count; i++) shards += is_validation_shard(found->paths.items[i]);
    for (int64_t i = 0; i < s.data.count; i++) {
        bool may_hold =
            s.rules->by_first_rules ? s.data.items[i].folder != NULL : shards < s.data.count;
        if (s.rules->by_first_rules) found->splits[i] = SPLIT_UNNAMED;
        if (may_hold && is_validation_shard(found->paths.items[i]))
            found->splits[i] = SPLIT_VALIDATION;
    }
    if (!s.rules->by_first_rules) hub_hold_out_shards(found->splits, &found->paths);
    return true;
}

enum { PIECE = 1 << 16, PROBE_BYTES = 256 };

static bool files_are_equal(bool *equal, const char *a, const char *b, Error *err) {
    Arena arena = {0};
    const Reader *left = reader_open(a, &arena, err),
                 *right = left ? reader_open(b, &arena, err) : NULL;
    bool ok = right != NULL;
    *equal = ok && left->size == right->size;
    for (int64_t at = 0; ok && *equal && at < left->size; at += PIECE) {
        char x[PIECE], y[PIECE];
        int64_t bytes = size_min(PIECE, left->size - at);
        ok = reader_read(left, at, x, bytes, err) && reader_read(right, at, y, bytes, err);
        *equal = ok && memcmp(x, y, (size_t)bytes) == 0;
    }
    arena_free(&arena);
    return ok;
}

typedef struct {
    Checksum sum;
    const char *path;
} SummedFile;

static int compare_sizes(const void *left, const void *right) {
    int64_t a = ((const SummedFile *)left)->sum.bytes, b = ((const SummedFile *)right)->sum.bytes;
    return (a > b) - (a < b);
}

static int compare_sums(const void *left, const void *right) {
    uint32_t a = ((const SummedFile *)left)->sum.crc32, b = ((const SummedFile *)right)->sum.crc32;
    int order = compare_sizes(left, right);
    return order != 0 ? order : (a > b) - (a < b);
}

/* Marks each path after the first `held` that is a bytewise copy of one of those held-out files.
 * A file is opened only if its size matches, and compared only if its checksum does too. */
static bool mark_copies(bool *marks, const Strings *paths, int64_t held, Arena *arena, Error *err) {
    if (held == 0 || paths->count == 0) return true;
    SummedFile *known = arena_array(arena, held, sizeof *known, err);
    if (!known) return false;
    for (int64_t i = 0; i < held; i++)
        if (!file_sampled_checksum(&known[i].sum, known[i].path = paths->items[i], err))
            return false;
    qsort(known, (size_t)held, sizeof *known, compare_sums);
    for (int64_t i = held; i < paths->count; i++) {
        struct stat status;
        SummedFile file = {.path = paths->items[i]};
        if (stat(file.path, &status) != 0) return fail_system(err, "cannot open %s", file.path);
        file.sum.bytes = status.st_size;
        if (marks[i] || !bsearch(&file, known, (size_t)held, sizeof file, compare_sizes)) continue;
        if (!file_sampled_checksum(&file.sum, file.path, err)) return false;
        const SummedFile *match = bsearch(&file, known, (size_t)held, sizeof file, compare_sums);
        if (match && !files_are_equal(&marks[i], file.path, match->path, err)) return false;
    }
    return true;
}

/* Whether 256 bytes from the middle of `part` occur in `whole`, which suggests a common source. */
static bool file_seems_cut_from(bool *is_cut, const char *part, const char *whole, Error *err) {
    Arena arena = {0};
    char probe[PROBE_BYTES], piece[PIECE];
    const Reader *small = reader_open(part, &arena, err);
    const Reader *large = small ? reader_open(whole, &arena, err) : NULL;
    bool may_be = large && small->size >= PROBE_BYTES && large->size > small->size;
    bool ok = large && (!may_be || reader_read(small, (small->size - PROBE_BYTES) / 2, probe,
                                               PROBE_BYTES, err));
    *is_cut = false;
    for (int64_t at = 0; ok && may_be && !*is_cut && at < large->size; at += PIECE - PROBE_BYTES) {
        int64_t bytes = size_min(PIECE, large->size - at);
        ok = reader_read(large, at, piece, bytes, err);
        *is_cut = ok && memmem(piece, (size_t)bytes, probe, PROBE_BYTES) != NULL;
    }
    arena_free(&arena);
    return ok;
}

/* A file without a split's name is trained on, unless the held-out split was cut from it. */
static bool check_unnamed_files(const Found *found, Split split, Error *err) {
    const char *held = NULL;
    for (int64_t i = 0; i < found->paths.count && !held; i++)
        if (found->splits[i] == split && !is_token_file(found->paths.items[i]) &&
            name_kind(found->paths.items[i]) != NAMED_PARQUET) /* such files share their schema */
            held = found->paths.items[i];
    for (int64_t i = 0; held && i < found->paths.count; i++) {
        const char *path = found->paths.items[i];
        bool is_source = false;
        if (split_of_name(literal(path_base_name(path))) == SPLIT_UNNAMED &&
            !is_held_out(found->splits[i]) && !file_seems_cut_from(&is_source, held, path, err))
            return false;
        if (is_source)
            return fail(err,
                        "%s holds text that is also in %s, which is held out; name the files to "
                        "train on with --data, and the others with --val",
                        path, held);
    }
    return true;
}

/* Each file stays in the first list that has it, and a copy of a held-out file is no training file.
 */
static bool drop_repeats(DataFiles *files, Arena *arena, Error *err) {
    Strings *lists[] = {&files->validation, &files->unused, &files->training}, all = {0};
    for (int k = 0; k < COUNT(lists); k++)
        for (int64_t i = 0; i < lists[k]->count; i++) {
            /* A compressed file counts as the unpacked file beside it, if there is one. */
            const char *path = lists[k]->items[i];
            Path unpacked;
            if (!path_format(&unpacked, err, "%.*s", length_unpacked(path), path)) return false;
            bool is_there = path_exists(unpacked.text) && !path_is_folder(unpacked.text);
            if (!strings_add(&all, is_there ? unpacked.text : path, arena, err)) return false;
        }
    bool *repeats = find_repeats(&all, arena, err);
    if (!repeats || !mark_copies(repeats, &all, all.count - files->training.count, arena, err))
        return false;
    for (int k = 0; k < COUNT(lists); k++) {
        int64_t kept = 0;
        for (int64_t i = 0; i < lists[k]->count; i++)
            if (!*repeats++) lists[k]->items[kept++] = lists[k]->items[i];
        lists[k]->count = kept;
    }
    return true;
}

bool data_files_find(DataFiles *files, const DataSearch *rules, Arena *arena, Error *err) {
    *files = (DataFiles){0};
    Search search = {rules, .remarks = &files->remarks, .arena = arena, .err = err};
    Found data, given = {0};
    bool has_given = rules->validation && rules->validation->count > 0;
    if (!find(&data, rules->data, search) ||
        (has_given && !find(&given, rules->validation, search)) ||
        (!rules->by_first_rules && !(check_unnamed_files(&data, SPLIT_VALIDATION, err) &&
                                     check_unnamed_files(&data, SPLIT_TEST, err))))
        return false;
    Split scored = scored_split(data.splits, data.paths.count);
    for (int64_t i = 0; i < data.paths.count; i++) {
        Strings *list = !is_held_out(data.splits[i])             ? &files->training
                        : data.splits[i] == scored && !has_given ? &files->validation
                                                                 : &files->unused;
        if (!strings_add(list, data.paths.items[i], arena, err)) return false;
    }
    /* Of validation data that has splits of its own, only the scored one is meant. */
    bool is_split = false;
    scored = scored_split(given.splits, given.paths.count);
    for (int64_t i = 0; i < given.paths.count; i++) is_split |= given.splits[i] == scored;
    for (int64_t i = 0; i < given.paths.count; i++)
        if ((!is_split || rules->by_first_rules || given.splits[i] == scored) &&
            !strings_add(&files->validation, given.paths.items[i], arena, err))
            return false;
    return rules->by_first_rules || drop_repeats(files, arena, err);
}

bool data_files_join(Strings *all, const DataFiles *files, Arena *arena, Error *err) {
    const Strings *lists[] = {&files->training, &files->validation, &files->unused};
    *all = (Strings){0};
    for (int k = 0; k < COUNT(lists); k++)
        for (int64_t i = 0; i < lists[k]->count; i++)
            if (!strings_add(all, lists[k]->items[i], arena, err)) return false;
    strings_sort(all);
    return true;
}
