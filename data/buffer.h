/* data/buffer.h: bytes that are gathered piece by piece. */
#pragma once

#include <stdlib.h>

#include "base/error.h"
#include "base/sizes.h"
#include "base/text.h"

/* Starts as {0}. Its owner frees bytes.data. */
typedef struct {
    Bytes bytes;
    int64_t capacity;
} ByteBuffer;

static inline bool buffer_append(ByteBuffer *buffer, Bytes more, Error *err) {
    Bytes *bytes = &buffer->bytes;
    if (more.size == 0) return true;
    if (!bytes->data || bytes->size + more.size > buffer->capacity) {
        int64_t capacity = size_max(2 * buffer->capacity, bytes->size + more.size);
        char *larger = realloc(bytes->data, (size_t)capacity);
        if (!larger) return fail(err, "out of memory: %s were needed", show_bytes(capacity).text);
        bytes->data = larger;
        buffer->capacity = capacity;
    }
    memcpy(bytes->data + bytes->size, more.data, (size_t)more.size);
    bytes->size += more.size;
    return true;
}
