#include "data/text/overlap.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/sizes.h"

enum { PIECE = 1 << 16, STRETCH = 256 };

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
} Summed;

static int compare_sizes(const void *left, const void *right) {
    int64_t a = ((const Summed *)left)->sum.bytes, b = ((const Summed *)right)->sum.bytes;
    return (a > b) - (a < b);
}

static int compare_sums(const void *left, const void *right) {
    uint32_t a = ((const Summed *)left)->sum.crc32, b = ((const Summed *)right)->sum.crc32;
    int order = compare_sizes(left, right);
    return order != 0 ? order : (a > b) - (a < b);
}

/* Only a file of a held one's size is opened, and only one with its checksum is read through. */
bool mark_copies(bool *marks, const Strings *paths, int64_t held, Arena *arena, Error *err) {
    Summed *known = arena_array(arena, held, sizeof *known, err);
    if (!known) return false;
    for (int64_t i = 0; i < held; i++)
        if (!file_sampled_checksum(&known[i].sum, known[i].path = paths->items[i], err))
            return false;
    qsort(known, (size_t)held, sizeof *known, compare_sums);
    for (int64_t i = held; i < paths->count && held > 0; i++) {
        struct stat status;
        Summed file = {.path = paths->items[i]};
        if (stat(file.path, &status) != 0) return fail_system(err, "cannot open %s", file.path);
        file.sum.bytes = status.st_size;
        if (marks[i] || !bsearch(&file, known, (size_t)held, sizeof file, compare_sizes)) continue;
        if (!file_sampled_checksum(&file.sum, file.path, err)) return false;
        const Summed *match = bsearch(&file, known, (size_t)held, sizeof file, compare_sums);
        if (match && !files_are_equal(&marks[i], file.path, match->path, err)) return false;
    }
    return true;
}

bool file_seems_cut_from(bool *is_cut, const char *part, const char *whole, Error *err) {
    Arena arena = {0};
    char stretch[STRETCH], piece[PIECE];
    const Reader *small = reader_open(part, &arena, err);
    const Reader *large = small ? reader_open(whole, &arena, err) : NULL;
    bool may_be = large && small->size >= STRETCH && large->size > small->size;
    bool ok = large &&
              (!may_be || reader_read(small, (small->size - STRETCH) / 2, stretch, STRETCH, err));
    *is_cut = false;
    for (int64_t at = 0; ok && may_be && !*is_cut && at < large->size; at += PIECE - STRETCH) {
        int64_t bytes = size_min(PIECE, large->size - at);
        ok = reader_read(large, at, piece, bytes, err);
        *is_cut = ok && memmem(piece, (size_t)bytes, stretch, STRETCH) != NULL;
    }
    arena_free(&arena);
    return ok;
}
