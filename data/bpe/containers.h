/* data/bpe/containers.h: comparisons of text, a heap and a hash. */
#pragma once

#include "base/sizes.h"
#include "base/vector.h"

static inline bool same_bytes(Bytes a, Bytes b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, (size_t)a.size) == 0);
}

static inline bool begins_with(Bytes text, Bytes prefix) {
    return text.size >= prefix.size && same_bytes(slice(text, 0, prefix.size), prefix);
}

/* Only the high bits of the result are well mixed. */
static inline uint64_t hash_number(uint64_t x) {
    return (x ^ x >> 29) * 0x9e3779b97f4a7c15u;
}

static inline uint64_t hash_bytes(Bytes text) {
    uint64_t hash = (uint64_t)text.size;
    for (int64_t i = 0; i < text.size; i++) hash = hash * 0x100000001b3u + (uint8_t)text.data[i];
    return hash_number(hash);
}

/* Adds `text` with `to` in place of each `from`, which must not be empty. */
bool vector_add_replacing(Vector *vector, Bytes text, Bytes from, Bytes to, Error *err);

/* A min-heap in a Vector, ordered by `rank` and then by `item`. */
typedef struct {
    uint32_t rank, item;
} Ranked;

bool heap_push(Vector *heap, Ranked entry, Error *err);
Ranked heap_pop(Vector *heap);
