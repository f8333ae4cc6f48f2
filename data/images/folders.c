#include "data/images/folders.h"

#include <dirent.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>

#include "data/images/file.h"

/* One folder's entries, as paths. Unlike folder_list, this counts hidden entries and seldom
 * calls stat, which matters for a million files on a slow disk. */
typedef struct {
    const char *path;
    Strings files, folders, linked_folders;
    int64_t others;
} Listing;

static Strings *list_for(Listing *listing, const char *path, int type) {
    if (type == DT_REG) return &listing->files;
    if (type == DT_DIR) return &listing->folders;
    struct stat entry, target;
    /* A broken link counts as a file, so that it is reported when it is opened. */
    if (stat(path, &target) != 0 || S_ISREG(target.st_mode)) return &listing->files;
    if (!S_ISDIR(target.st_mode) || lstat(path, &entry) != 0) return NULL;
    return S_ISDIR(entry.st_mode) ? &listing->folders : &listing->linked_folders;
}

static bool add_entry(void *context, const char *name, int type, Arena *arena, Error *err) {
    Listing *listing = context;
    Path path;
    if (!path_join(&path, listing->path, name, err)) return false;
    bool is_hidden = name[0] == '.' || text_is(name, "__MACOSX") || text_is(name, "@eaDir");
    Strings *list = is_hidden ? NULL : list_for(listing, path.text, type);
    listing->others += !list;
    return !list || strings_add(list, path.text, arena, err);
}

static bool list(Listing *listing, const char *folder, Arena *arena, Error *err) {
    *listing = (Listing){folder};
    return folder_visit(folder, add_entry, listing, arena, err);
}

/* The same, sorted, and with links to folders among the folders. */
static bool list_with_links(Listing *listing, const char *folder, Arena *arena, Error *err) {
    if (!list(listing, folder, arena, err)) return false;
    for (int64_t i = 0; i < listing->linked_folders.count; i++)
        if (!strings_add(&listing->folders, listing->linked_folders.items[i], arena, err))
            return false;
    strings_sort(&listing->files);
    strings_sort(&listing->folders);
    return true;
}

/* Whether a link leads back to a folder that the path to it has come through. */
static bool loops(const char *link) {
    for (const char *slash = link; (slash = strchr(slash + 1, '/'));) {
        Path folder;
        snprintf(folder.text, sizeof folder.text, "%.*s", (int)(slash - link), link);
        if (path_is_same(folder.text, link)) return true;
    }
    return false;
}

static bool add_class(ClassFiles *files, const char *folder, const char *class_folder,
                      bool follows_links, Arena *arena, Error *err) {
    Listing listing;
    if (!list(&listing, folder, arena, err)) return false;
    const char *class_name = path_base_name(class_folder);
    for (int64_t i = 0; i < listing.files.count; i++) {
        const char *path = listing.files.items[i];
        files->items = arena_grow(arena, files->items, files->count, sizeof *files->items, err);
        if (!files->items) return false;
        files->items[files->count++] =
            (ClassFile){path, path + (class_name - class_folder), class_name};
    }
    files->ignored += listing.others;
    for (int64_t i = 0; i < listing.linked_folders.count; i++) {
        const char *link = listing.linked_folders.items[i];
        if (!follows_links || loops(link))
            files->ignored++;
        else if (!strings_add(&listing.folders, link, arena, err))
            return false;
    }
    for (int64_t i = 0; i < listing.folders.count; i++)
        if (!add_class(files, listing.folders.items[i], class_folder, follows_links, arena, err))
            return false;
    return true;
}

bool class_files_add(ClassFiles *files, const char *folder, bool by_first_rules, Arena *arena,
                     Error *err) {
    Listing top;
    if (!list_with_links(&top, folder, arena, err)) return false;
    files->ignored += top.others + top.files.count;
    for (int64_t i = 0; i < top.folders.count; i++)
        if (!add_class(files, top.folders.items[i], top.folders.items[i], !by_first_rules, arena,
                       err))
            return false;
    return true;
}

/* A quick sample of a tree: the first files of its first folders. */
enum { FILES_PER_FOLDER = 16, MAX_FOLDERS = 24 };

typedef struct {
    int64_t folders, files, images;
} TreeSample;

static void sample_files(TreeSample *sample, const Strings *files) {
    for (int64_t i = 0; i < files->count && i < FILES_PER_FOLDER; i++)
        sample->files++, sample->images += is_image_file(files->items[i]);
}

static void sample_tree(TreeSample *sample, const char *folder) {
    Arena arena = {0};
    Listing listing;
    Error unreadable;
    if (sample->folders++ < MAX_FOLDERS && list_with_links(&listing, folder, &arena, &unreadable)) {
        sample_files(sample, &listing.files);
        for (int64_t i = 0; i < listing.folders.count; i++)
            sample_tree(sample, listing.folders.items[i]);
    }
    arena_free(&arena);
}

bool folder_is_mostly_images(const char *folder) {
    TreeSample sample = {0};
    sample_tree(&sample, folder);
    return sample.images > 0 && 2 * sample.images >= sample.files;
}

/* Finds the folder that holds a split's classes, or NULL if there are as many loose images as
 * sub-folders. That tells a split from a class named "train", and from unlabelled test images.
 * An archive is often unpacked into a folder of its own name, as in train/train/. */
static bool find_classes(const char **classes, const char *folder, bool by_first_rules,
                         Arena *arena, Error *err) {
    Listing inside;
    TreeSample loose = {0};
    if (!list_with_links(&inside, folder, arena, err)) return false;
    sample_files(&loose, &inside.files);
    *classes = inside.folders.count > loose.images ? folder : NULL;
    bool is_nested = inside.folders.count == 1 &&
                     text_is(path_base_name(inside.folders.items[0]), path_base_name(folder));
    return by_first_rules || !is_nested ||
           find_classes(classes, inside.folders.items[0], false, arena, err);
}

bool folder_parts(FolderParts *parts, const char *folder, bool by_first_rules, Arena *arena,
                  Error *err) {
    Listing top;
    Strings others = {0};
    int training = 0, held_out = 0, best_rank = INT_MAX;
    const char *first_rules_validation = NULL;
    *parts = (FolderParts){0};
    if (!list_with_links(&top, folder, arena, err)) return false;
    for (int64_t i = 0; i < top.folders.count; i++) {
        const char *path = top.folders.items[i], *name = path_base_name(path), *classes = NULL;
        Split split = split_of_name(literal(name));
        /* --data-rules 1 matches only whole names, and prefers the earliest validation split. */
        static const char *const NAMES[] = {"train", "val", "validation", "valid", "test"};
        int rank = COUNT(NAMES) - 1;
        while (rank >= 0 && strcasecmp(name, NAMES[rank]) != 0) rank--;
        if ((by_first_rules ? rank >= 0 : split != SPLIT_UNNAMED) &&
            !find_classes(&classes, path, by_first_rules, arena, err))
            return false;
        if (classes && by_first_rules && rank > 0) {
            if (rank <= best_rank) best_rank = rank, first_rules_validation = classes;
            continue;
        }
        if (!strings_add(classes ? &parts->folders : &others, classes ? classes : path, arena, err))
            return false;
        training += classes && split == SPLIT_TRAIN ? 1 + (rank == 0) : 0;
        held_out += classes && is_held_out(split);
    }
    /* A class such as "toy train" may have sub-folders too, so that name alone makes no split. */
    if (training == 0 || (training == 1 && held_out == 0 && others.count > 0))
        return *parts = (FolderParts){0}, strings_add(&parts->folders, folder, arena, err);
    if (first_rules_validation && !strings_add(&parts->folders, first_rules_validation, arena, err))
        return false;
    parts->ignored = top.others + top.files.count + others.count;
    for (int64_t i = 0; i < others.count; i++)
        if (folder_is_mostly_images(others.items[i]) &&
            !strings_add(&parts->others, others.items[i], arena, err))
            return false;
    return true;
}
