/* data/bpe/learn.h: makes the tokenizer.json of a byte-level tokenizer, whose token n is byte n. */
#pragma once

#include "data/json.h"

#define LEARNT_END_TOKEN "<|endoftext|>"

/* Nothing but the bytes. */
const json_t *byte_rules(Arena *arena, Error *err);

/* Token 256 is the end token. Each later one joins the pair of neighbours that is then commonest
 * within the text's words, until there are `size` tokens or no pairs. */
const json_t *learn_rules(const Strings *files, int64_t size, Arena *arena, Error *err);

/* How often each word of a text occurs, in bounded memory.
 *
 * Words are GPT-2's. When the table fills, the rarer half of it is forgotten. */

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
