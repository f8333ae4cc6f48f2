#include "data/jinja/state.h"

#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

#include "base/sanitizer.h"
#include "base/sizes.h"

void jinja_raise(Jinja *j, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(j->err->message, sizeof j->err->message, format, args);
    va_end(args);
    error_set(j->err, ERROR_FAILURE, "line %d of the chat template: %s", j->line, j->err->message);
    longjmp(j->exit, 1);
}

void jinja_refuse(Jinja *j, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(j->err->message, sizeof j->err->message, format, args);
    va_end(args);
    error_set(j->err, ERROR_REFUSED, "line %d of the chat template: nibble's Jinja lacks %s",
              j->line, j->err->message);
    longjmp(j->exit, 1);
}

void *jinja_allocate(Jinja *j, int64_t size) {
    enum { FIRST_CHUNK = 4096, LARGEST_CHUNK = 1 << 20, ALIGNMENT = 8 };
    if (size >= j->memory) jinja_raise(j, "the template needs too much memory");
    int64_t padded = (size / ALIGNMENT + 1) * ALIGNMENT; /* with a gap for AddressSanitizer */
    Buffer *chunk = &j->chunk;
    if (padded > chunk->capacity - chunk->size) {
        int64_t usual = size_min(size_max(2 * chunk->capacity, FIRST_CHUNK), LARGEST_CHUNK);
        *chunk = (Buffer){.capacity = size_max(usual, padded)};
        chunk->data = arena_array(j->arena, chunk->capacity, 1, j->err);
        if (!chunk->data) longjmp(j->exit, 1);
        ASAN_POISON_MEMORY_REGION(chunk->data, (size_t)chunk->capacity);
        j->memory -= chunk->capacity;
    }
    char *start = chunk->data + chunk->size;
    chunk->size += padded;
    ASAN_UNPOISON_MEMORY_REGION(start, (size_t)size);
    return start;
}

void buffer_reserve(Jinja *j, Buffer *buffer, int64_t more) {
    if (buffer->data && more <= buffer->capacity - buffer->size) return;
    buffer->capacity = size_max(size_add(buffer->size, more), size_max(2 * buffer->capacity, 64));
    char *larger = jinja_allocate(j, buffer->capacity);
    if (buffer->data) memcpy(larger, buffer->data, (size_t)buffer->size);
    buffer->data = larger;
}

void buffer_add(Jinja *j, Buffer *buffer, Bytes bytes) {
    jinja_scan(j, bytes.size);
    buffer_reserve(j, buffer, bytes.size);
    if (bytes.size) memcpy(buffer->data + buffer->size, bytes.data, (size_t)bytes.size);
    buffer->size += bytes.size;
}

void buffer_add_character(Jinja *j, Buffer *buffer, int32_t point) {
    char bytes[4];
    buffer_add(j, buffer, (Bytes){bytes, utf8proc_encode_char(point, (uint8_t *)bytes)});
}

bool is_among(Bytes word, const char *words) {
    while (*words) {
        int64_t size = strchrnul(words, ' ') - words;
        if (same_text(word, (Bytes){(char *)words, size})) return true;
        words += size + (words[size] == ' ');
    }
    return false;
}

int32_t point_after(Bytes text, int64_t *at) {
    int32_t point = (uint8_t)text.data[*at];
    int64_t size = 1;
    if (point >= 0x80) size = utf8proc_iterate((uint8_t *)text.data + *at, text.size - *at, &point);
    *at += size_max(size, 1);
    return size > 0 ? point : 0xfffd;
}

int32_t point_before(Bytes text, int64_t *at) {
    do --*at;
    while (*at > 0 && (text.data[*at] & 0xc0) == 0x80);
    return point_after(text, &(int64_t){*at});
}

bool is_python_space(int32_t point) {
    if (point < 0x80) return (point >= '\t' && point <= '\r') || (point >= 0x1c && point <= ' ');
    return point == 0x85 || *utf8proc_category_string(point) == 'Z';
}

static bool is_stripped(Jinja *j, int32_t point, const Bytes *characters) {
    jinja_spend(j, 1 + (characters ? characters->size : 0));
    for (int64_t at = 0; characters && at < characters->size;)
        if (point_after(*characters, &at) == point) return true;
    return !characters && is_python_space(point);
}

Bytes jinja_strip(Jinja *j, Bytes text, const Bytes *characters, int sides) {
    while (text.size && (sides & STRIP_LEFT)) {
        int64_t at = 0;
        if (!is_stripped(j, point_after(text, &at), characters)) break;
        text = slice(text, at, text.size);
    }
    while (text.size && (sides & STRIP_RIGHT)) {
        int64_t at = text.size;
        if (!is_stripped(j, point_before(text, &at), characters)) break;
        text.size = at;
    }
    return text;
}
