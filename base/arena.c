#include "base/arena.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

typedef struct PoolItem {
    struct PoolItem *older;
    void (*release)(void *);
    void *object;
    max_align_t payload[];
} PoolItem;

void *pool_array(Pool *pool, int64_t count, size_t size, Error *err) {
    int64_t bytes = size_add(size_mul(count, (int64_t)size), sizeof(PoolItem));
    PoolItem *item = bytes < SIZE_TOO_LARGE ? calloc(1, (size_t)bytes) : NULL;
    if (!item) {
        errno = ENOMEM;
        error_set(err, ERROR_SYSTEM, "out of memory for %" PRId64 " more bytes", bytes);
        return NULL;
    }
    item->older = pool->newest;
    pool->newest = item;
    return item->payload;
}

char *pool_format(Pool *pool, Error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int64_t size = size_max(vsnprintf(NULL, 0, format, args), 0) + 1;
    va_end(args);
    char *text = pool_array(pool, size, 1, err);
    if (!text) return NULL;
    va_start(args, format);
    vsnprintf(text, (size_t)size, format, args);
    va_end(args);
    return text;
}

void *pool_grow(Pool *pool, void *items, int64_t count, size_t size, Error *err) {
    bool full = (count & (count - 1)) == 0; /* capacities are the powers of two */
    if (!full) return items;
    void *larger = pool_array(pool, size_max(2 * count, 1), size, err);
    if (larger && count > 0) memcpy(larger, items, (size_t)count * size);
    return larger;
}

bool pool_adopt(Pool *pool, void (*release)(void *), void *object, Error *err) {
    if (!pool_array(pool, 0, 0, err)) {
        release(object);
        return false;
    }
    pool->newest->release = release;
    pool->newest->object = object;
    return true;
}

void pool_free(Pool *pool) {
    while (pool->newest) {
        PoolItem *item = pool->newest;
        pool->newest = item->older;
        if (item->release) item->release(item->object);
        free(item);
    }
}

bool strings_add(Strings *list, const char *text, Pool *pool, Error *err) {
    const char *copy = pool_format(pool, err, "%s", text);
    const char **items = pool_grow(pool, list->items, list->count, sizeof *items, err);
    if (!copy || !items) return false;
    items[list->count++] = copy;
    list->items = items;
    return true;
}

static int compare_strings(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void strings_sort(Strings *list) {
    if (list->count > 1) qsort(list->items, (size_t)list->count, sizeof(char *), compare_strings);
}
