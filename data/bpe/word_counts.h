/* data/bpe/word_counts.h: how often each word of a text occurs, in bounded memory.
 *
 * Words are GPT-2's. When the table fills, the rarer half of it is forgotten. */
#pragma once

#include "data/bpe/containers.h"

enum { COUNTED_BYTES = 1 << 30 }; /* of text; more would hardly change the common words */

typedef struct {
    int32_t start, size; /* in `text` */
    uint32_t count;
} Word;

/* In order of first appearance. */
typedef struct {
    Word *words;
    int64_t count;
    Bytes text;
} WordCounts;

bool count_words(WordCounts *counts, const Strings *files, Arena *arena, Error *err);
