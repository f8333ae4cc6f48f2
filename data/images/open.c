/* The part of data/images/images.h that gathers a set from folders. */
#include "data/images/images.h"

#include <stdlib.h>

#include "base/machine.h"
#include "base/threads.h"
#include "data/images/folders.h"
#include "data/images/idx.h"

static bool add_idx(ImageSet *set, const char *path, Arena *arena, Error *err) {
    IdxImages idx;
    if (!idx_read(&idx, path, arena, err)) return false;
    ImageSample *samples = arena_array(arena, set->count + idx.count, sizeof *samples, err);
    if (!samples) return false;
    for (int64_t i = 0; i < set->count; i++) samples[i] = set->samples[i];
    set->samples = samples;
    for (int64_t i = 0; i < idx.count; i++) {
        samples[set->count++] =
            (ImageSample){path, idx.levels + i * idx.rows * idx.columns, (int32_t)idx.rows,
                          (int32_t)idx.columns, idx.labels[i]};
        while (set->classes.count <= idx.labels[i])
            if (!strings_add(&set->classes, show_count(set->classes.count).text, arena, err))
                return false;
    }
    checksum_add(&set->checksum, &idx.columns, sizeof idx.columns);
    checksum_add(&set->checksum, idx.levels, idx.count * idx.rows * idx.columns);
    checksum_add(&set->checksum, idx.labels, idx.count);
    return true;
}

static int compare_files(const void *left, const void *right) {
    const ClassFile *a = left, *b = right;
    int order = strcmp(a->class_name, b->class_name);
    if (order == 0) order = strcmp(a->name, b->name);
    return order != 0 ? order : strcmp(a->path, b->path);
}

typedef struct {
    ImageVerdict verdict;
    int64_t bytes;
    const char *problem;
} Finding;

/* A folder becomes a class with its first good image. */
static bool add_sample(ImageSet *set, const ClassFile *file, int64_t bytes, Arena *arena,
                       Error *err) {
    const Strings *classes = &set->classes;
    bool is_new =
        classes->count == 0 || !text_is(classes->items[classes->count - 1], file->class_name);
    if (is_new && !is_utf8(literal(file->class_name))) /* a label goes into config.json */
        return fail(err, "the name of the folder %.*s%s is not UTF-8; rename it",
                    (int)(file->name - file->path), file->path, file->class_name);
    if (is_new && !strings_add(&set->classes, file->class_name, arena, err)) return false;
    set->samples[set->count++] = (ImageSample){file->path, .label = (int32_t)classes->count - 1};
    checksum_add(&set->checksum, file->name, (int64_t)strlen(file->name) + 1);
    checksum_add(&set->checksum, &bytes, sizeof bytes);
    return true;
}

typedef struct {
    Finding *findings;
    const ClassFiles *files;
    ImageCheck check;
    Arena *arena;
    bool *ok;
    Error *err;
} FileChecks;

static void check_files(Worker *w, const void *args) {
    const FileChecks *job = args;
    EACH_TASK(i, w) {
        Finding *found = &job->findings[i];
        Error problem;
        found->verdict =
            image_file_check(&found->bytes, job->files->items[i].path, job->check, &problem);
        if (found->verdict != IMAGE_BAD) continue;
        workers_lock();
        *job->ok = *job->ok &&
                   (found->problem = arena_format(job->arena, job->err, "%s", problem.message));
        workers_unlock();
    }
}

static bool add_files(ImageSet *set, ClassFiles *files, ImageCheck check, Arena *arena,
                      Error *err) {
    set->ignored += files->ignored;
    if (files->count == 0) return true;
    qsort(files->items, (size_t)files->count, sizeof *files->items, compare_files);
    Finding *findings = arena_array(arena, files->count, sizeof *findings, err);
    set->samples = arena_array(arena, files->count, sizeof *set->samples, err);
    if (!findings || !set->samples) return false;
    bool ok = true;
    parallel_for_in_order(machine_threads(THIS_MACHINE, 1), files->count, check_files,
                          &(FileChecks){findings, files, check, arena, &ok, err});
    if (!ok) return false;
    for (int64_t i = 0, more_bad = 0; i < files->count; i++) {
        const Finding *found = &findings[i];
        const ClassFile *file = &files->items[i];
        set->ignored += found->verdict == NOT_AN_IMAGE;
        if (found->verdict == IMAGE_BAD && !strings_add(&set->problems, found->problem, arena, err))
            return false;
        if (found->verdict == IMAGE_GOOD && !add_sample(set, file, found->bytes, arena, err))
            return false;
        more_bad += (found->verdict == IMAGE_BAD) - (found->verdict == IMAGE_GOOD);
        if (i + 1 < files->count && text_is(file[1].class_name, file->class_name)) continue;
        if (more_bad > 0) set->ruined_class = file->class_name;
        more_bad = 0;
    }
    return true;
}

/* The folders of classes, or the IDX files, that the user's paths stand for; and their splits. */
typedef struct {
    Strings paths;
    Split *splits;
} Sources;

static bool add_source(Sources *sources, const char *path, Split split, Arena *arena, Error *err) {
    sources->splits = arena_grow(arena, sources->splits, sources->paths.count, sizeof split, err);
    if (sources->splits) sources->splits[sources->paths.count] = split;
    return sources->splits && strings_add(&sources->paths, path, arena, err);
}

/* `split` is what the folder's own name says, beside the others that were given. */
static bool add_sources(Sources *sources, ImageSet *set, const char *folder, Split split,
                        const ImageSearch *search, Arena *arena, Error *err) {
    IdxFiles idx;
    FolderParts parts;
    if (!idx_find(&idx, folder, arena, err)) return false;
    bool is_idx = idx.training || idx.validation;
    if (sources->paths.count > 0 && is_idx != set->numbered)
        return fail(err, "%s and %s cannot be joined: only one holds IDX files; give either",
                    sources->paths.items[0], folder);
    if ((set->numbered = is_idx))
        return (!idx.training || add_source(sources, idx.training, split, arena, err)) &&
               (!idx.validation ||
                add_source(sources, idx.validation, SPLIT_VALIDATION, arena, err));
    if (path_exists(folder) && !path_is_folder(folder))
        return fail(err, "%s is not a folder; give one that has a folder of images for each class",
                    folder);
    if (!folder_parts(&parts, folder, search->by_first_rules, arena, err)) return false;
    for (int64_t i = 0; search->part == PART_TRAINING && i < parts.others.count; i++)
        notice("left out   %s (no split of labelled images)", parts.others.items[i]);
    if (search->part == PART_TRAINING) set->ignored += parts.ignored;
    for (int64_t i = 0; i < parts.folders.count; i++) {
        const char *path = parts.folders.items[i];
        Split own = text_is(path, folder) || is_held_out(split)
                        ? split
                        : split_of_name(literal(path_base_name(path)));
        if (search->by_first_rules && is_held_out(own)) own = SPLIT_VALIDATION;
        if (!add_source(sources, path, own, arena, err)) return false;
    }
    return true;
}

/* Splits may also lie inside the classes, as in cats/train and cats/test. The classes' own names
 * say nothing: ImageNet has both a bullet train and a test tube. */
static bool find_inner_splits(ClassFile *files, int64_t count, Error *err) {
    for (int64_t first = 0, end; first < count; first = end) {
        Strings paths = {0};
        Arena scratch = {0};
        bool ok = true;
        for (end = first; ok && end < count && files[end].class_name == files[first].class_name;
             end++)
            ok = strings_add(&paths, files[end].path, &scratch, err);
        const Split *splits = ok ? splits_of_paths(&paths, &scratch, err) : NULL;
        for (int64_t i = first; splits && i < end; i++) files[i].split = splits[i - first];
        arena_free(&scratch);
        if (!splits) return false;
    }
    return true;
}

/* Keeps the files of one part. The search for repeated files calls stat on each, so it runs only
 * if repeats are possible. */
static bool choose_files(ClassFiles *files, const ImageSearch *search, bool may_repeat,
                         Arena *arena, Error *err) {
    Strings paths = {0};
    Split scored = SPLIT_TEST;
    bool is_split = false;
    for (int64_t i = 0; i < files->count; i++) {
        is_split |= is_held_out(files->items[i].split);
        if (files->items[i].split == SPLIT_VALIDATION) scored = SPLIT_VALIDATION;
    }
    int64_t kept = 0, excluded = search->excluded ? search->excluded->count : 0;
    bool wants_training =
        search->part == PART_TRAINING || (search->part == PART_SCORED && !is_split);
    for (int64_t i = 0; i < files->count; i++)
        if (wants_training ? !is_held_out(files->items[i].split) : files->items[i].split == scored)
            files->items[kept++] = files->items[i];
    files->count = kept;
    if (search->by_first_rules || !(may_repeat || excluded > 0)) return true;
    for (int64_t i = 0; i < excluded + files->count; i++)
        if (!strings_add(&paths,
                         i < excluded ? search->excluded->samples[i].path
                                      : files->items[i - excluded].path,
                         arena, err))
            return false;
    const bool *repeats = find_repeats(&paths, arena, err);
    if (!repeats) return false;
    kept = 0;
    for (int64_t i = 0; i < files->count; i++)
        if (!repeats[excluded + i]) files->items[kept++] = files->items[i];
    files->count = kept;
    return true;
}

bool images_open(ImageSet *set, const Strings *folders, ImageSearch search, Arena *arena,
                 Error *err) {
    *set = (ImageSet){0};
    Sources sources = {0};
    const Split *named = splits_of_paths(folders, arena, err);
    if (!named) return false;
    for (int64_t i = 0; i < folders->count; i++)
        if (!add_sources(&sources, set, folders->items[i],
                         search.by_first_rules ? SPLIT_UNNAMED : named[i], &search, arena, err))
            return false;
    ClassFiles files = {0};
    for (int64_t i = 0; i < sources.paths.count; i++) {
        const char *path = sources.paths.items[i];
        Split split = sources.splits[i];
        if (search.part == PART_TRAINING && is_held_out(split)) continue;
        int64_t first = files.count, ignored = files.ignored;
        if (set->numbered) {
            if (!(files.items =
                      arena_grow(arena, files.items, files.count, sizeof *files.items, err)))
                return false;
            files.items[files.count++] = (ClassFile){path};
        } else if (!class_files_add(&files, path, search.by_first_rules, arena, err) ||
                   (!search.by_first_rules && files.count > first &&
                    !find_inner_splits(files.items + first, files.count - first, err))) {
            return false;
        }
        for (int64_t k = first; k < files.count && is_held_out(split); k++)
            files.items[k].split = split;
        if (search.part == PART_VALIDATION && !is_held_out(split)) files.ignored = ignored;
    }
    if (!choose_files(&files, &search, folders->count > 1, arena, err)) return false;
    if (!set->numbered) return add_files(set, &files, search.check, arena, err);
    for (int64_t i = 0; i < files.count; i++)
        if (!add_idx(set, files.items[i].path, arena, err)) return false;
    return true;
}
