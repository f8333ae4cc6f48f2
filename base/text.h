/* base/text.h: small tests on strings, and quantities written for people. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline bool text_is(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

static inline bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && text_is(text + length - tail, suffix);
}

static inline bool is_control_code(char c) {
    return (unsigned char)c < ' ' || c == 0x7f;
}

/* Whether the text starts with U+0080 to U+009F, which can also move a terminal's cursor. */
static inline bool starts_with_c1_code(const char *text) {
    return text[0] == '\xc2' && (text[1] & 0xe0) == 0x80;
}

/* Replaces each control code with '?': C0, DEL, and C1 whether in UTF-8 or as a stray byte. */
void hide_control_codes(char *text);

/* A view of bytes, which may include NULs and need not end in one. */
typedef struct {
    char *data;
    int64_t size;
} Bytes;

static inline Bytes literal(const char *text) {
    return (Bytes){(char *)text, (int64_t)strlen(text)};
}

/* Python's bytes[start:end]. */
static inline Bytes slice(Bytes bytes, int64_t start, int64_t end) {
    return (Bytes){bytes.data + start, end - start};
}

static inline bool bytes_start_with(Bytes bytes, const char *prefix) {
    return bytes.size >= (int64_t)strlen(prefix) && memcmp(bytes.data, prefix, strlen(prefix)) == 0;
}

static inline bool bytes_contain(Bytes bytes, const char *phrase) {
    return memmem(bytes.data, (size_t)bytes.size, phrase, strlen(phrase)) != NULL;
}

/* The encoding that a text's byte-order mark names, as iconv spells it. No mark means UTF-8. */
const char *text_encoding(Bytes text);
Bytes without_mark(Bytes text);

static inline bool is_utf16(Bytes text) {
    return starts_with(text_encoding(text), "UTF-16");
}

/* The length of the longest prefix that is valid UTF-8. */
int64_t utf8_prefix(Bytes text);

static inline bool is_utf8(Bytes text) {
    return utf8_prefix(text) == text.size;
}

/* Returned by value, so that `show_bytes(n).text` can stand in any argument list. */
typedef struct {
    char text[32];
} Shown;

Shown show_count(int64_t count);     /* 124,439,808 */
Shown show_bytes(int64_t bytes);     /* 1.36 GiB */
Shown show_duration(double seconds); /* 3h50m, 2m05s, 12s */
