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

/* Mistral's Tekken also starts a word at a capital letter. */
#define TEKKEN_WORD(upper, lower)                                                                  \
    "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]" upper                             \
    "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]" lower "|"
#define TEKKEN_PATTERN                                                                             \
    TEKKEN_WORD("*", "+")                                                                          \
    TEKKEN_WORD("+", "*") "\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* May be shared between threads. */
typedef struct Pattern Pattern;

/* An error message is a phrase that follows "the tokenizer has". */
const Pattern *pattern_compile(Bytes source, Arena *arena, Error *err);

/* For a pattern of our own that never backtracks, and so needs no bound on its work. */
const Pattern *pattern_compile_linear(const char *source, Arena *arena, Error *err);

/* Matches this literal text. */
const Pattern *pattern_for_text(Bytes text, Arena *arena, Error *err);

/* Whether the pattern is GPT-2's, Llama 3's, Qwen2's or Tekken's. These never look behind. They
 * always end a match, as if the text ended, before a space that follows anything but white space,
 * and before punctuation or white space that follows a letter or a number. */
bool pattern_is_known(const Pattern *pattern);

/* What pattern_compile was given, which the pattern borrows; empty for any other pattern. */
Bytes pattern_source(const Pattern *pattern);

/* One thread's working memory. */
typedef struct Matcher Matcher;

Matcher *matcher_create(Arena *arena, Error *err);

/* A budget for each byte that is ample for any pattern that runs in linear time. */
int64_t pattern_steps_per_byte(const Pattern *pattern);

/* Sets the total budget of the searches that follow. An untrusted pattern could otherwise take
 * quadratic time, by rereading the rest of the text for every word. */
void matcher_allow(Matcher *matcher, int64_t steps);

typedef struct {
    int64_t start, end;
} Span;

/* The first match at or after `from`, which is never empty; or an empty span at the text's end. */
bool pattern_find(Span *match, const Pattern *pattern, Matcher *matcher, Bytes text, int64_t from,
                  Error *err);
