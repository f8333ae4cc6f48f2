/* base/vector.h: a growable array of bytes. */
#pragma once

#include "base/arena.h"
#include "base/text.h"

/* Initialise with {0}. Sizes are in bytes, whatever the type of the elements. */
typedef struct {
    void *data;
    int64_t size, capacity;
} Vector;

/* Makes the arena free the data. The Vector itself must not move until then. */
bool vector_in_arena(Vector *vector, Arena *arena, Error *err);

bool vector_grow(Vector *vector, int64_t more, Error *err);

/* Ensures capacity for `more` bytes after the present ones. */
static inline bool vector_reserve(Vector *vector, int64_t more, Error *err) {
    return (vector->data && more < vector->capacity - vector->size) ||
           vector_grow(vector, more, err);
}

static inline bool vector_add(Vector *vector, const void *data, int64_t bytes, Error *err) {
    if (!vector_reserve(vector, bytes, err)) return false;
    if (bytes > 0) memcpy((char *)vector->data + vector->size, data, (size_t)bytes);
    vector->size += bytes;
    return true;
}

static inline bool vector_add_text(Vector *vector, Bytes text, Error *err) {
    return vector_add(vector, text.data, text.size, err);
}

static inline Bytes vector_text(const Vector *vector) {
    return (Bytes){vector->data, vector->size};
}
