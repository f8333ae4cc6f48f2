/* data/bpe/pattern.h: the regular expressions that split text into words.
 *
 * Tokenizers' patterns are written for Oniguruma, and PCRE2 runs them here. What the two would read
 * differently is rewritten or refused. */
#pragma once

#include "data/bpe/containers.h"

#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* Qwen2's takes digits one by one. Some files hold the line ends themselves, and not escapes. */
#define LLAMA3_PATTERN(digits, ends)                                                               \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^" ends "\\p{L}\\p{N}]?\\p{L}+|\\p{N}" digits                   \
    "| ?[^\\s\\p{L}\\p{N}]+[" ends "]*|\\s*[" ends "]+|\\s+(?!\\S)|\\s+"
#define QWEN2_PATTERN LLAMA3_PATTERN("", "\\r\\n")

/* May be shared between threads. */
typedef struct Pattern Pattern;

/* The message of a failure is a phrase, for the caller to put in a sentence. */
const Pattern *pattern_compile(Bytes source, Arena *arena, Error *err);

/* For a pattern of our own that never backtracks, and so needs no bound on its work. */
const Pattern *pattern_compile_linear(const char *source, Arena *arena, Error *err);

/* Matches just this text. */
const Pattern *pattern_for_text(Bytes text, Arena *arena, Error *err);

/* Whether it is GPT-2's, Llama 3's or Qwen2's. These never look back, and always end a match, as if
 * the text ended there, where a space follows anything but white space, and where punctuation or
 * white space follows a letter or a number. */
bool pattern_is_known(const Pattern *pattern);

/* One thread's working memory. */
typedef struct Matcher Matcher;

Matcher *matcher_create(Arena *arena, Error *err);

/* Ample for any pattern whose work grows only in proportion to the text. */
int64_t pattern_steps_a_byte(const Pattern *pattern);

/* Bounds the work of the searches from now on, together. A stranger's pattern could otherwise read
 * the rest of the text again for every word. */
void matcher_allow(Matcher *matcher, int64_t steps);

typedef struct {
    int64_t start, end;
} Span;

/* The first match at or after `from`, which is never empty; or an empty span at the text's end. */
bool pattern_find(Span *match, const Pattern *pattern, Matcher *matcher, Bytes text, int64_t from,
                  Error *err);
