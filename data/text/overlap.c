#include "data/text/overlap.h"

#include "base/sizes.h"

enum { PIECE = 1 << 16, STRETCH = 256 };

bool files_are_equal(bool *equal, const char *a, const char *b, Error *err) {
    Pool pool = {0};
    const Reader *left = reader_open(a, &pool, err),
                 *right = left ? reader_open(b, &pool, err) : NULL;
    bool ok = right != NULL;
    *equal = ok && left->size == right->size;
    for (int64_t at = 0; ok && *equal && at < left->size; at += PIECE) {
        char x[PIECE], y[PIECE];
        int64_t bytes = size_min(PIECE, left->size - at);
        ok = reader_read(left, at, x, bytes, err) && reader_read(right, at, y, bytes, err);
        *equal = ok && memcmp(x, y, (size_t)bytes) == 0;
    }
    pool_free(&pool);
    return ok;
}

bool file_seems_cut_from(bool *is_cut, const char *part, const char *whole, Error *err) {
    Pool pool = {0};
    char stretch[STRETCH], piece[PIECE];
    const Reader *small = reader_open(part, &pool, err);
    const Reader *large = small ? reader_open(whole, &pool, err) : NULL;
    bool may_be = large && small->size >= STRETCH && large->size > small->size;
    bool ok = large &&
              (!may_be || reader_read(small, (small->size - STRETCH) / 2, stretch, STRETCH, err));
    *is_cut = false;
    for (int64_t at = 0; ok && may_be && !*is_cut && at < large->size; at += PIECE - STRETCH) {
        int64_t bytes = size_min(PIECE, large->size - at);
        ok = reader_read(large, at, piece, bytes, err);
        *is_cut = ok && memmem(piece, (size_t)bytes, stretch, STRETCH) != NULL;
    }
    pool_free(&pool);
    return ok;
}
