#include "base/arena.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

typedef struct ArenaItem {
    struct ArenaItem *older;
    void (*release)(void *);
    void *object;
    max_align_t payload[];
} ArenaItem;

void *arena_array(Arena *arena, int64_t count, size_t size, Error *err) {
    int64_t bytes = size_add(size_mul(count, (int64_t)size), sizeof(ArenaItem));
    ArenaItem *item = bytes < SIZE_TOO_LARGE ? calloc(1, (size_t)bytes) : NULL;
    if (!item) {
        errno = ENOMEM;
        error_set(err, ERROR_SYSTEM, "out of memory for %" PRId64 " more bytes", bytes);
        return NULL;
    }
    item->older = arena->newest;
    arena->newest = item;
    return item->payload;
}

char *arena_format(Arena *arena, Error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int64_t size = size_max(vsnprintf(NULL, 0, format, args), 0) + 1;
    va_end(args);
    char *text = arena_array(arena, size, 1, err);
    if (!text) return NULL;
    va_start(args, format);
    vsnprintf(text, (size_t)size, format, args);
    va_end(args);
    return text;
}

void *arena_grow(Arena *arena, void *items, int64_t count, size_t size, Error *err) {
    bool full = (count & (count - 1)) == 0; /* capacities are the powers of two */
    if (!full) return items;
    void *larger = arena_array(arena, size_max(2 * count, 1), size, err);
    if (larger && count > 0) memcpy(larger, items, (size_t)count * size);
    return larger;
}

bool arena_adopt(Arena *arena, void (*release)(void *), void *object, Error *err) {
    if (!arena_array(arena, 0, 0, err)) {
        release(object);
        return false;
    }
    arena->newest->release = release;
    arena->newest->object = object;
    return true;
}

void arena_free(Arena *arena) {
    while (arena->newest) {
        ArenaItem *item = arena->newest;
        arena->newest = item->older;
        if (item->release) item->release(item->object);
        free(item);
    }
}

bool strings_add(Strings *list, const char *text, Arena *arena, Error *err) {
    const char *copy = arena_format(arena, err, "%s", text);
    const char **items = arena_grow(arena, list->items, list->count, sizeof *items, err);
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
