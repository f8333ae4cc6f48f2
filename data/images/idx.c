#include "data/images/idx.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/machine.h"
#include "base/sizes.h"
#include "data/images/outline.h"
#include "data/unpack.h"

enum {
    UNSIGNED_BYTES = 8,
    MAX_INFLATION = 1032, /* deflate's limit */
    MAX_IMAGES = 1 << 26,
};

bool is_idx_images_file(const char *path) {
    const char *name = path_base_name(path);
    return (fnmatch("*images?idx3?ubyte", name, 0) == 0 ||
            fnmatch("*images?idx3?ubyte.gz", name, 0) == 0) &&
           !path_is_folder(path);
}

static int length_without_gz(const char *path) {
    return (int)strlen(path) - (ends_with(path, ".gz") ? 3 : 0);
}

bool idx_find(IdxFiles *files, const char *path, Arena *arena, Error *err) {
    *files = (IdxFiles){.training = is_idx_images_file(path) ? path : NULL};
    Strings names = {0};
    if (path_is_folder(path) && !folder_list(&names, path, arena, err)) return false;
    for (int64_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        Path file;
        if (!path_join(&file, path, name, err)) return false;
        if (!is_idx_images_file(file.text)) continue;
        bool held_out = strstr(name, "t10k") || strstr(name, "test") || strstr(name, "val");
        const char **found = held_out ? &files->validation : &files->training;
        if (*found && starts_with(file.text, *found)) continue; /* the same, still gzipped */
        if (*found)
            return fail(err, "%s holds both %s and %s; name the one file of images to use", path,
                        path_base_name(*found), name);
        if (!(*found = arena_format(arena, err, "%s", file.text))) return false;
    }
    return true;
}

static bool fail_damaged(const Unpacker *file, Error *err) {
    return fail(err, "%s is cut short or damaged; copy or download it again", file->reader->path);
}

static bool read_bytes(Unpacker *file, uint8_t *data, int64_t bytes, Error *err) {
    for (int64_t done = 0, got; done < bytes; done += got) {
        if (!unpack_read(&got, file, (char *)data + done,
                         size_min(bytes - done, MAX_UNPACKED_BYTES), err))
            return false;
        if (got == 0) return fail_damaged(file, err);
    }
    return true;
}

/* The header is 0, 0, the type and the rank, and then each size in 32 big-endian bits. */
static bool read_array(const uint8_t **data, int64_t *shape, int64_t rank, Unpacker *file,
                       Arena *arena, Error *err) {
    uint8_t word[4];
    if (!read_bytes(file, word, 4, err)) return false;
    if (word[0] != 0 || word[1] != 0 || word[2] != UNSIGNED_BYTES || word[3] != rank)
        return fail(err, "%s is not an IDX file of %s, one byte each; is it the right file?",
                    file->reader->path, rank == 1 ? "labels" : "grey pixels");
    int64_t bytes = 1;
    for (int64_t i = 0; i < rank; i++) {
        if (!read_bytes(file, word, 4, err)) return false;
        shape[i] = (int64_t)word[0] << 24 | word[1] << 16 | word[2] << 8 | word[3];
        if (i > 0 && (shape[i] < 1 || shape[i] > MAX_PICTURE_EDGE)) return fail_damaged(file, err);
        bytes = size_mul(bytes, shape[i]);
    }
    if (bytes > size_mul(file->reader->size, file->gzip ? MAX_INFLATION : 1))
        return fail_damaged(file, err);
    if (shape[0] > MAX_IMAGES)
        return fail(err, "%s has over %s images or labels; split it", file->reader->path,
                    show_count(MAX_IMAGES).text);
    if (bytes > machine_memory(THIS_MACHINE))
        return fail(err, "%s holds %s, which is more than the memory; use a part of it",
                    file->reader->path, show_bytes(bytes).text);
    uint8_t *array = arena_array(arena, bytes, 1, err);
    *data = array;
    if (!array || !read_bytes(file, array, bytes, err)) return false;
    /* Reading past the end also verifies gzip's checksum. */
    int64_t extra;
    return unpack_read(&extra, file, &(char){0}, 1, err) &&
           (extra == 0 || fail(err, "%s is longer than its header says; copy or download it again",
                               file->reader->path));
}

static bool read_file(const uint8_t **data, int64_t *shape, int64_t rank, const char *path,
                      Arena *arena, Error *err) {
    Arena scratch = {0};
    Unpacker *file = unpack_open(path, &scratch, err);
    bool ok = file && read_array(data, shape, rank, file, arena, err);
    arena_free(&scratch);
    return ok;
}

static bool find_labels(Path *labels, const char *images, Error *err) {
    int stem = length_without_gz(images) - (int)strlen("images-idx3-ubyte");
    const char *tail = images + stem;
    for (int gzipped = 0; gzipped < 2; gzipped++) {
        if (!path_format(labels, err, "%.*slabels%cidx1%cubyte%s", stem, images,
                         tail[strlen("images")], tail[strlen("images-idx3")], gzipped ? ".gz" : ""))
            return false;
        if (path_exists(labels->text)) return true;
    }
    return fail(err, "%s has no labels; put %.*s beside it", images,
                length_without_gz(path_base_name(labels->text)), path_base_name(labels->text));
}

bool idx_read(IdxImages *images, const char *images_path, Arena *arena, Error *err) {
    Path labels_path;
    int64_t shape[3], labels;
    if (!read_file(&images->levels, shape, 3, images_path, arena, err) ||
        !find_labels(&labels_path, images_path, err) ||
        !read_file(&images->labels, &labels, 1, labels_path.text, arena, err))
        return false;
    images->count = shape[0], images->rows = shape[1], images->columns = shape[2];
    return labels == images->count ||
           fail(err,
                "%s has %" PRId64 " images, but %s has %" PRId64 " labels; use a matching pair",
                images_path, images->count, labels_path.text, labels);
}
