/* data/bpe/vocabulary.h: the tokens of a byte-pair encoding, and the merges that make them.
 *
 * A word starts as symbols: its bytes if the tokenizer is byte-level, and else its characters. */
#pragma once

#include "data/bpe/scan.h"

enum { NO_TOKEN = -1, MAX_TOKENS = 1 << 24 };

typedef struct {
    Bytes spelling;
    int32_t id;
} Token;

typedef struct {
    int32_t left, right, result;
    uint32_t rank; /* from 1, which is merged first; 0 in a free slot */
} Merge;

typedef struct {
    bool byte_level;    /* tokens are spelled with one character for each byte */
    bool byte_fallback; /* a character that is no token becomes tokens such as <0xE2> */
    bool ignore_merges; /* a word that is a token is taken whole */
    bool fuse_unknown;  /* a run of unknown symbols is one `unknown` */
    int32_t unknown;    /* or NO_TOKEN, and then such symbols are dropped */

    Vector tokens; /* of Token, in the file's order */
    int64_t count;
    int32_t single_bytes[256], fallbacks[256];

    /* Hash tables of 2^bits slots, at most half full. */
    int32_t *token_slots; /* 1 + an index into `tokens` */
    Merge *merges;
    int token_bits, merge_bits;
    uint8_t *joined; /* a Bloom filter of the pairs of symbols that some merge brings together */
} Vocabulary;

/* Reads model.vocab and model.merges. `byte_level` must be set, and *v must not move afterwards.
 * An error message is a phrase that follows "the tokenizer has". */
bool vocabulary_read(Vocabulary *v, Scanner vocab, Scanner merges, Arena *arena, Error *err);

int32_t vocabulary_find(const Vocabulary *v, Bytes spelling);

/* The token for one symbol. */
int32_t vocabulary_symbol(const Vocabulary *v, Bytes symbol);

/* The pair's slot in the table, whose rank is 0 if the two tokens do not merge. */
Merge *vocabulary_merge(const Vocabulary *v, int32_t left, int32_t right);

/* True only if no merge can cross this offset, so that the two sides may be merged apart. */
bool vocabulary_separates(const Vocabulary *v, Bytes word, int64_t at);
