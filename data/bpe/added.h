/* data/bpe/added.h: added tokens, such as <|endoftext|>, which are found in the text before it is
 * split into words. */
#pragma once

#include "data/bpe/pattern.h"

typedef struct {
    int32_t id;
    bool single_word;    /* it counts only with no word character on either side */
    bool lstrip, rstrip; /* it swallows the white space on that side */
    bool is_split;       /* it is passed over, and so is encoded as any other text */
    bool special;        /* it is a marker, and no part of the text */
} AddedToken;

/* A trie. It starts as zeros, and must stay where it is. */
typedef struct {
    Vector nodes;
    int32_t roots[256];      /* by the first byte; 0 for none */
    bool ends[256];          /* some token ends with this byte */
    bool adjacent[256][256]; /* some token has these two bytes in a row */
    bool any_single_word;
} AddedTokens;

/* `text` must not be empty. */
bool added_insert(AddedTokens *set, Bytes text, AddedToken token, Arena *arena, Error *err);

/* The token spelled just so, or NULL. */
const AddedToken *added_lookup(const AddedTokens *set, Bytes text);

/* Starts as zeros. */
typedef struct {
    int64_t resume; /* where the search goes on */
    Span span;      /* of the latest token, with what it swallowed */
} AddedSearch;

/* The next token: the leftmost, and the longest there. At the end of the text it returns NULL, with
 * an empty span there. */
const AddedToken *added_next(AddedSearch *search, const AddedTokens *set, Bytes text);

/* True only if no token can be affected by a cut between these two bytes. */
bool added_allow_cut(const AddedTokens *set, char before, char after);
