/* data/bpe/merge.h: byte-pair encoding of one word. The adjacent pair whose merge has the lowest
 * rank is merged, leftmost first, until no pair has a merge. */
#pragma once

#include "data/bpe/vocabulary.h"

/* One thread's scratch memory, with a 2 MiB cache of recent words. */
typedef struct Merger Merger;

Merger *merger_create(const Vocabulary *vocabulary, Arena *arena, Error *err);

/* Adds the word's int32_t ids to the vector. A word of n bytes takes time n log n. */
bool merge_word(Vector *ids, Merger *merger, Bytes word, Error *err);
