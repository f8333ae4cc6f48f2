/* data/bpe/learn.h: trains a byte-level BPE tokenizer, whose first 256 tokens are the bytes. */
#pragma once

#include "data/json.h"

#define LEARNT_END_TOKEN "<|endoftext|>"

/* The tokenizer.json of the 256 bytes alone. */
const json_t *byte_rules(Arena *arena, Error *err);

struct RecordRules;

/* Returns a tokenizer.json. Token 256 is the end token. Each later token merges the most
 * frequent adjacent pair within words, until there are `size` tokens or no pairs. */
const json_t *learn_rules(const Strings *files, const struct RecordRules *records, int64_t size,
                          Arena *arena, Error *err);

/* Word frequencies, in bounded memory. Words are split by GPT-2's pattern. When the table fills,
 * its rarer half is dropped. */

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

bool count_words(WordCounts *counts, const Strings *files, const struct RecordRules *records,
                 Arena *arena, Error *err);
