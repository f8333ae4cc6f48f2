/* base/arena.h: an arena owns a command's small allocations and open files, and frees them all
 * at once.
 *
 *     Arena arena = {0};
 *     int *ids = arena_array(&arena, count, sizeof *ids, err);
 *     ...
 *     arena_free(&arena);
 *
 * A function that allocates from an arena has nothing to clean up, so its error path is a plain
 * `return false`. Tensors do not live here: kernels/memory.h plans their memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    struct ArenaItem *newest;
} Arena;

/* Like calloc. Functions here that return a pointer return NULL when memory runs out. */
void *arena_array(Arena *arena, int64_t count, size_t size, Error *err);

PRINTF_LIKE(3) char *arena_format(Arena *arena, Error *err, const char *format, ...);

/* Returns `items`, or a larger copy, with space for at least count + 1 elements. The array must
 * have been built by this function alone, starting from NULL. */
void *arena_grow(Arena *arena, void *items, int64_t count, size_t size, Error *err);

/* Makes arena_free call release(object). If this fails, the object is released at once. */
bool arena_adopt(Arena *arena, void (*release)(void *), void *object, Error *err);

/* Releases everything, newest first. */
void arena_free(Arena *arena);

typedef struct {
    const char **items;
    int64_t count;
} Strings;

/* Appends a copy of `text`. */
bool strings_add(Strings *list, const char *text, Arena *arena, Error *err);

/* Sorts bytewise, so that the order is the same in every locale. */
void strings_sort(Strings *list);
