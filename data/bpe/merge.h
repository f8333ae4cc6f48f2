/* data/bpe/merge.h: one word's tokens. Of all neighbours that have a merge, the pair of the lowest
 * rank is merged first, the leftmost of equals, until none is left. */
#pragma once

#include "data/bpe/vocabulary.h"

/* One thread's working memory, with the results for recent words: 2 MiB. */
typedef struct Merger Merger;

Merger *merger_create(const Vocabulary *vocabulary, Arena *arena, Error *err);

/* Adds the word's int32_t ids to the vector. A word of n bytes takes time n log n. */
bool merge_word(Vector *ids, Merger *merger, Bytes word, Error *err);
