#include "base/vector.h"

#include <stdlib.h>

#include "base/sizes.h"

static void release_vector(void *vector) {
    free(((Vector *)vector)->data);
}

bool vector_in_arena(Vector *vector, Arena *arena, Error *err) {
    return arena_adopt(arena, release_vector, vector, err);
}

bool vector_grow(Vector *vector, int64_t more, Error *err) {
    int64_t capacity = size_max(size_add(vector->size, more + 64), size_mul(vector->capacity, 2));
    void *larger = realloc(vector->data, (size_t)capacity);
    if (!larger) return fail(err, "out of memory: %s were needed", show_bytes(capacity).text);
    vector->data = larger;
    vector->capacity = capacity;
    return true;
}
