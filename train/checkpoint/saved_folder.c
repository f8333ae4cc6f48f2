#include "train/checkpoint/saved_folder.h"

#include <sys/stat.h>

#include "model/hf/weights.h"
#include "train/checkpoint/manifest.h"
#include "train/config/config.h"

#define LIST_KEY "written" /* in the `nibble` object of an export's config.json */

/* What counts as nibble's in a checkpoint whose manifest is lost, or an export with no list. */
static const char *const USUAL_FILES[] = {WEIGHTS_FILE,
                                          "config.json",
                                          "generation_config.json",
                                          "preprocessor_config.json",
                                          "tokenizer.json",
                                          "tokenizer_config.json",
                                          "special_tokens_map.json",
                                          "tokenizer.model",
                                          "vocab.json",
                                          "merges.txt",
                                          "added_tokens.json",
                                          "chat_template.jinja"};

/* What nibble wrote in a folder. */
typedef struct {
    const char *folder;
    bool is_checkpoint;
    bool is_ours;        /* nibble saved the folder at all */
    const json_t *files; /* name: {bytes, crc32}; NULL stands for the usual files */
    int64_t step;        /* of an export */
    bool has_edited_config;
} Contents;

/* The kind of file, without following a link; 0 if there is none. */
static mode_t type_of(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

static bool names_checkpoint(const char *path) {
    return starts_with(path_base_name(path), "step-");
}

/* NULL for a file that is missing or damaged. One that cannot be read just now is an error. */
static bool read_if_whole(json_t **root, const char *folder, const char *name, Arena *arena,
                          Error *err) {
    Path path;
    Bytes text;
    *root = NULL;
    if (!path_join(&path, folder, name, err)) return false;
    if (type_of(path.text) != S_IFREG) return true;
    if (file_read(&text, path.text, LARGEST_CONFIG, arena, err))
        *root = json_parse_object(text, path.text, arena, err);
    return *root || err->kind != ERROR_SYSTEM;
}

/* `folder` is, or was, at `origin`. A list names its folder, so that a user's copy is not taken for
 * nibble's own. */
static bool read_contents(Contents *c, const char *folder, const char *origin, Arena *arena,
                          Error *err) {
    json_t *root;
    *c = (Contents){folder, names_checkpoint(origin), .is_ours = true};
    if (!read_if_whole(&root, folder, c->is_checkpoint ? MANIFEST_FILE : "config.json", arena, err))
        return false;
    if (c->is_checkpoint) return c->files = json_object_get(root, "files"), true;
    json_t *ours = json_object_get(root, "nibble"), *list = json_object_get(ours, LIST_KEY);
    const char *name = path_base_name(origin);
    c->step = json_get_integer(ours, "step", -1);
    c->is_ours = c->step >= 0 &&
                 (text_is(name, MODEL_FOLDER) || text_is(name, json_get_text(list, "folder", "")));
    if (!list) return true;
    Checksum sum;
    if (!json_in_arena(json_incref(list), arena, err)) return false;
    json_object_del(ours, LIST_KEY);
    if (!manifest_checksum_json(&sum, root, arena, err)) return false;
    c->files = json_object_get(list, "files");
    c->has_edited_config = sum.crc32 != json_get_integer(list, "crc32", -1);
    return true;
}

static bool is_listed(const Contents *c, const char *name) {
    if (!c->is_ours) return false;
    if (text_is(name, c->is_checkpoint ? MANIFEST_FILE : "config.json")) return true;
    if (c->files) return json_object_get(c->files, name) != NULL;
    for (int64_t i = 0; i < COUNT(USUAL_FILES); i++)
        if (text_is(name, USUAL_FILES[i])) return true;
    return c->is_checkpoint && (text_is(name, OPTIMIZER_FILE) || text_is(name, SETTINGS_FILE));
}

/* An export's file that has been edited is the user's. A checkpoint's is only damaged. */
static bool check_is_ours(bool *is_ours, const Contents *c, const char *name, Error *err) {
    Path path;
    Checksum sum;
    if (!path_join(&path, c->folder, name, err)) return false;
    const json_t *entry = json_object_get(c->files, name);
    *is_ours = is_listed(c, name) && type_of(path.text) == S_IFREG &&
               !(c->has_edited_config && text_is(name, "config.json"));
    if (!*is_ours || !entry || c->is_checkpoint) return true;
    if (!file_sampled_checksum(&sum, path.text, err)) return false;
    *is_ours = sum.bytes == json_get_integer(entry, "bytes", -1) &&
               sum.crc32 == json_get_integer(entry, "crc32", -1);
    return true;
}

static bool add_name(void *names, const char *name, int type, Arena *arena, Error *err) {
    return strings_add(names, name, arena, err);
}

static bool list_foreign(Strings *foreign, const Contents *c, Arena *arena, Error *err) {
    Strings names = {0};
    *foreign = (Strings){0};
    if (!folder_visit(c->folder, add_name, &names, arena, err)) return false;
    for (int64_t i = 0; i < names.count; i++) {
        bool is_ours;
        if (!check_is_ours(&is_ours, c, names.items[i], err) ||
            (!is_ours && !strings_add(foreign, names.items[i], arena, err)))
            return false;
    }
    return true;
}

bool saved_folder_find_foreign(const char **found, const char *path, Arena *arena, Error *err) {
    Contents contents;
    Strings foreign;
    *found = type_of(path) == S_IFREG ? path : NULL;
    if (type_of(path) != S_IFDIR) return true;
    return read_contents(&contents, path, path, arena, err) &&
           list_foreign(&foreign, &contents, arena, err) &&
           (foreign.count == 0 ||
            (*found = arena_format(arena, err, "%s/%s", path, foreign.items[0])));
}

bool saved_folder_step(int64_t *step, const char *path, Arena *arena, Error *err) {
    Contents contents = {0};
    if (type_of(path) == S_IFDIR && !read_contents(&contents, path, path, arena, err)) return false;
    *step = contents.is_ours ? contents.step : -1;
    return true;
}

/* For something of the user's under a name that nibble needs. */
static bool keep_beside(const char *from, const char *wanted, Error *err) {
    Path kept;
    if (!path_format(&kept, err, "%s.kept", wanted)) return false;
    for (int number = 2; type_of(kept.text); number++)
        if (!path_format(&kept, err, "%s.kept-%d", wanted, number)) return false;
    if (!path_publish(from, kept.text, err)) return false;
    notice("%s was not as nibble wrote it, and is now %s", wanted, kept.text);
    return true;
}

/* Moves the user's files from a folder that has been set aside back to `origin`. */
static bool hand_back(const char *aside, const char *origin, Error *err) {
    Arena arena = {0};
    Contents contents;
    Strings foreign;
    bool ok = read_contents(&contents, aside, origin, &arena, err) &&
              list_foreign(&foreign, &contents, &arena, err) &&
              (foreign.count == 0 || folder_create(origin, err));
    for (int64_t i = 0; ok && i < foreign.count; i++) {
        const char *name = foreign.items[i];
        Path from, to;
        ok = path_join(&from, aside, name, err) && path_join(&to, origin, name, err) &&
             (type_of(to.text) || is_listed(&contents, name)
                  ? keep_beside(from.text, to.text, err)
                  : path_publish(from.text, to.text, err));
    }
    arena_free(&arena);
    return ok;
}

/* The file that tells whose the others are goes last, so that a kill leaves nothing that would pass
 * for the user's. */
static bool remove_list_last(const char *folder, const char *list, Error *err) {
    Arena arena = {0};
    Strings names;
    Path path;
    bool ok = folder_list(&names, folder, &arena, err);
    for (int64_t i = 0; ok && i < names.count; i++)
        ok = text_is(names.items[i], list) ||
             (path_join(&path, folder, names.items[i], err) && path_remove(path.text, err));
    arena_free(&arena);
    return ok && path_remove(folder, err);
}

bool saved_folder_delete(const char *aside, const char *path, Error *err) {
    if (type_of(aside) != S_IFDIR) return !type_of(aside) || path_remove(aside, err);
    return hand_back(aside, path, err) &&
           remove_list_last(aside, names_checkpoint(path) ? MANIFEST_FILE : "config.json", err);
}

bool saved_folder_replace(const char *path, const char *with, const char *aside, Error *err) {
    Path old;
    if (!path_format(&old, err, "%s%s", aside ? aside : path, aside ? "" : OLD_SUFFIX) ||
        !saved_folder_delete(old.text, path, err))
        return false;
    mode_t type = type_of(path);
    if (type &&
        !(type == S_IFDIR ? path_publish(path, old.text, err) : keep_beside(path, path, err)))
        return false;
    if (with && !path_publish(with, path, err)) return false;
    return type != S_IFDIR ||
           (aside ? hand_back(aside, path, err) : saved_folder_delete(old.text, path, err));
}

bool saved_folder_recover(const char *path, Error *err) {
    Path partial, old;
    return path_format(&partial, err, "%s" PARTIAL_SUFFIX, path) &&
           path_format(&old, err, "%s" OLD_SUFFIX, path) && path_remove(partial.text, err) &&
           saved_folder_delete(old.text, path, err);
}

/* The list goes into config.json, so that an export holds no file that Hugging Face's lack. */
static bool write_list(const char *folder, const char *origin, Arena *arena, Error *err) {
    Strings names;
    Path path;
    Checksum own, sum;
    json_t *config = path_join(&path, folder, "config.json", err)
                         ? json_read_object(path.text, arena, err)
                         : NULL;
    if (!config || !manifest_checksum_json(&own, config, arena, err) ||
        !folder_list(&names, folder, arena, err))
        return false;
    Manifest others = {.files = json_object()};
    bool ok = true;
    for (int64_t i = 0; ok && i < names.count; i++) {
        if (text_is(names.items[i], "config.json")) continue;
        ok = path_join(&path, folder, names.items[i], err) &&
             file_sampled_checksum(&sum, path.text, err);
        if (ok) manifest_add(&others, names.items[i], sum);
    }
    json_t *list = json_pack("{s:s, s:I, s:o}", "folder", path_base_name(origin), "crc32",
                             (json_int_t)own.crc32, "files", others.files);
    return json_in_arena(list, arena, err) && ok &&
           (json_object_set(json_object_get(config, "nibble"), LIST_KEY, list) == 0 ||
            fail(err, "out of memory while building JSON")) &&
           json_write_file(folder, "config.json", config, err);
}

/* The list or the manifest comes last, and its own publication flushes the folder. */
bool saved_folder_write(const char *path, const char *aside, FolderFiller *fill,
                        const void *context, Error *err) {
    Path partial;
    if (!path_format(&partial, err, "%s" PARTIAL_SUFFIX, path) || !path_remove(partial.text, err) ||
        !folder_create(partial.text, err))
        return false;
    Arena arena = {0};
    bool filled = fill(context, partial.text, &arena, err) &&
                  (names_checkpoint(path) || write_list(partial.text, path, &arena, err));
    arena_free(&arena);
    if (filled) return saved_folder_replace(path, partial.text, aside, err);
    Error second; /* the disk may be full: give the space back, and report the first failure */
    path_remove(partial.text, &second);
    return false;
}
