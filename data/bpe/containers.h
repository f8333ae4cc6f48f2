/* data/bpe/containers.h: slices of text, a growing vector, a heap and a hash. */
#pragma once

#include "base/pool.h"
#include "base/sizes.h"
#include "base/text.h"

static inline Bytes slice(Bytes text, int64_t start, int64_t end) {
    return (Bytes){text.data + start, end - start};
}

static inline Bytes literal(const char *text) {
    return (Bytes){(char *)text, (int64_t)strlen(text)};
}

static inline bool same_bytes(Bytes a, Bytes b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, (size_t)a.size) == 0);
}

static inline bool begins_with(Bytes text, Bytes prefix) {
    return text.size >= prefix.size && same_bytes(slice(text, 0, prefix.size), prefix);
}

/* The high bits of the result are the well mixed ones. */
static inline uint64_t hash_number(uint64_t x) {
    return (x ^ x >> 29) * 0x9e3779b97f4a7c15u;
}

static inline uint64_t hash_bytes(Bytes text) {
    uint64_t hash = (uint64_t)text.size;
    for (int64_t i = 0; i < text.size; i++) hash = hash * 0x100000001b3u + (uint8_t)text.data[i];
    return hash_number(hash);
}

/* Starts as zeros. Sizes are in bytes, whatever it holds. */
typedef struct {
    void *data;
    int64_t size, capacity;
} Vector;

/* Has the pool free it. The Vector itself must stay where it is until then. */
bool vector_in_pool(Vector *vector, Pool *pool, Error *err);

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

/* Adds `text` with `to` in place of each `from`, which must not be empty. */
bool vector_add_replacing(Vector *vector, Bytes text, Bytes from, Bytes to, Error *err);

static inline Bytes vector_text(const Vector *vector) {
    return (Bytes){vector->data, vector->size};
}

/* A vector as a heap of pairs, which come out in order of `rank` and then of `item`. */
typedef struct {
    uint32_t rank, item;
} Ranked;

bool heap_push(Vector *heap, Ranked entry, Error *err);
Ranked heap_pop(Vector *heap);
