/* data/bpe/pattern.h: the regular expressions that split text into words.
 *
 * Tokenizers' patterns are written for Oniguruma, and PCRE2 runs them here. What the two would read
 * differently is rewritten or refused. */
#pragma once

#include "data/bpe/containers.h"

#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* May be shared between threads. */
typedef struct Pattern Pattern;

/* The message of a failure is a phrase, for the caller to put in a sentence. */
const Pattern *pattern_compile(Bytes source, Pool *pool, Error *err);

/* Matches just this text. */
const Pattern *pattern_for_text(Bytes text, Pool *pool, Error *err);

/* Whether it is GPT-2's, Llama 3's or Qwen2's. These never look back, and always end a match, as if
 * the text ended there, where a space follows anything but white space, and where punctuation or
 * white space follows a letter or a number. */
bool pattern_is_known(const Pattern *pattern);

/* One thread's working memory. */
typedef struct Matcher Matcher;

Matcher *matcher_create(Pool *pool, Error *err);

typedef struct {
    int64_t start, end;
} Span;

/* The first match at or after `from`, which is never empty; or an empty span at the text's end. */
bool pattern_find(Span *match, const Pattern *pattern, Matcher *matcher, Bytes text, int64_t from,
                  Error *err);
