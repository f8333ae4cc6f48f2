#include "data/bpe/containers.h"

bool vector_add_replacing(Vector *vector, Bytes text, Bytes from, Bytes to, Error *err) {
    const char *found;
    while (text.size > 0 &&
           (found = memmem(text.data, (size_t)text.size, from.data, (size_t)from.size))) {
        int64_t at = found - text.data;
        if (!vector_add(vector, text.data, at, err) || !vector_add_text(vector, to, err))
            return false;
        text = slice(text, at + from.size, text.size);
    }
    return vector_add_text(vector, text, err);
}

bool heap_push(Vector *heap, Ranked entry, Error *err) {
    uint64_t key = (uint64_t)entry.rank << 32 | entry.item;
    int64_t at = heap->size / (int64_t)sizeof key;
    if (!vector_add(heap, &key, sizeof key, err)) return false;
    uint64_t *keys = heap->data;
    for (; at > 0 && keys[(at - 1) / 2] > key; at = (at - 1) / 2) keys[at] = keys[(at - 1) / 2];
    keys[at] = key;
    return true;
}

Ranked heap_pop(Vector *heap) {
    uint64_t *keys = heap->data, least = keys[0];
    heap->size -= (int64_t)sizeof least;
    int64_t count = heap->size / (int64_t)sizeof least, at = 0;
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && keys[child + 1] < keys[child];
        if (keys[count] <= keys[child]) break;
        keys[at] = keys[child];
    }
    keys[at] = keys[count];
    return (Ranked){(uint32_t)(least >> 32), (uint32_t)least};
}
