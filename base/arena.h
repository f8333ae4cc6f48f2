/* base/arena.h: one owner for a command's bookkeeping (names, tables, open files).
 *
 * What is put in a pool lives until arena_free, so an error path is a plain `return false`.
 * Tensors are not kept here: kernels/memory.h plans those. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    struct ArenaItem *newest;
} Arena;

/* `count` zeroed elements of `size` bytes. */
void *arena_array(Arena *arena, int64_t count, size_t size, Error *err);

PRINTF_LIKE(3) char *arena_format(Arena *arena, Error *err, const char *format, ...);

/* Returns `items`, or a larger copy, with room for one more after the first `count`.
 * The array must have been built by this function alone, starting from NULL. */
void *arena_grow(Arena *arena, void *items, int64_t count, size_t size, Error *err);

/* Has arena_free call release(object). On failure the object is released at once. */
bool arena_adopt(Arena *arena, void (*release)(void *), void *object, Error *err);

/* Releases everything, newest first. */
void arena_free(Arena *arena);

typedef struct {
    const char **items;
    int64_t count;
} Strings;

/* Appends a copy of `text`. */
bool strings_add(Strings *list, const char *text, Arena *arena, Error *err);

/* Bytewise, so that the order is the same in every locale. */
void strings_sort(Strings *list);
