/* base/vector.h: bytes that are gathered piece by piece. */
#pragma once

#include "base/arena.h"
#include "base/text.h"

/* Starts as zeros. Sizes are in bytes, whatever it holds. */
typedef struct {
    void *data;
    int64_t size, capacity;
} Vector;

/* Has the pool free it. The Vector itself must stay where it is until then. */
bool vector_in_arena(Vector *vector, Arena *arena, Error *err);

bool vector_grow(Vector *vector, int64_t more, Error *err);

/* Makes room for `more` bytes after the present ones. */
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
