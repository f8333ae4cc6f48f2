/* data/bpe/unicode.h: characters, as Hugging Face's tokenizers see them. Text is valid UTF-8. */
#pragma once

#include <utf8proc.h>

#include "data/bpe/containers.h"

static inline bool continues_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

/* In bytes, from the first of them. */
static inline int character_size(char first) {
    uint8_t byte = (uint8_t)first;
    return 1 + (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
}

/* Where the character that ends at offset `end` starts. */
static inline int64_t character_before(Bytes text, int64_t end) {
    do end--;
    while (end > 0 && continues_character(text.data[end]));
    return end;
}

static inline int32_t code_point(const char *character) {
    int32_t point = (uint8_t)*character;
    if (point >= 0x80)
        utf8proc_iterate((const uint8_t *)character, character_size(*character), &point);
    return point;
}

/* Whether these bytes, which need not be valid, are one character or the start of one. */
bool starts_a_character(Bytes bytes);

bool is_white_space(int32_t point);
bool is_punctuation(int32_t point);
bool is_word_character(int32_t point); /* \w */

/* True only for letters and numbers that all versions of Unicode since 9 agree on. */
bool is_settled_letter_or_number(int32_t point);

/* Adds the text in Normalization Form C. */
bool vector_add_nfc(Vector *vector, Bytes text, Error *err);

/* Byte-level tokenizers spell each byte as a visible character: itself in Latin-1 if it is one, and
 * otherwise the next unused character from U+0100. */
int32_t character_for_byte(uint8_t byte);
int byte_for_character(int32_t point); /* or -1 */
bool vector_add_spelling(Vector *vector, Bytes bytes, Error *err);
