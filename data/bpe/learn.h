/* data/bpe/learn.h: makes the tokenizer.json of a byte-level tokenizer, whose token n is byte n. */
#pragma once

#include "data/json.h"

#define LEARNT_END_TOKEN "<|endoftext|>"

/* Nothing but the bytes. */
const json_t *byte_rules(Arena *arena, Error *err);

/* Token 256 is the end token. Each later one joins the pair of neighbours that is then commonest
 * within the text's words, until there are `size` tokens or no pairs. */
const json_t *learn_rules(const Strings *files, int64_t size, Arena *arena, Error *err);
