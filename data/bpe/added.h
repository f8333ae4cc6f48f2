/* data/bpe/added.h: added tokens, such as <|endoftext|>, which are found in the text before it is
 * split into words. */
#pragma once

#include "data/bpe/pattern.h"

typedef struct {
    int32_t id;
    bool single_word;    /* matches only with no word character on either side */
    bool lstrip, rstrip; /* absorbs the white space on that side */
    bool is_split;       /* split_special_tokens: encoded as ordinary text */
    bool special;        /* a marker such as BOS, not part of the text */
} AddedToken;

/* A trie. Initialise it with zeros, and do not move it. */
typedef struct {
    Vector nodes;
    int32_t roots[256];      /* by the first byte; 0 for none */
    bool ends[256];          /* some token ends with this byte */
    bool adjacent[256][256]; /* some token has these two bytes in a row */
    bool any_single_word;
} AddedTokens;

/* `text` must not be empty. */
bool added_insert(AddedTokens *set, Bytes text, AddedToken token, Arena *arena, Error *err);

/* The token with exactly this spelling, or NULL. */
const AddedToken *added_lookup(const AddedTokens *set, Bytes text);

/* Starts as zeros. */
typedef struct {
    int64_t resume; /* where the search goes on */
    Span span;      /* of the latest token, with the white space it absorbed */
} AddedSearch;

/* Finds the leftmost, longest token. At the end of the text, returns NULL and an empty span. */
const AddedToken *added_next(AddedSearch *search, const AddedTokens *set, Bytes text);

/* True only if no token can be affected by a cut between these two bytes. */
bool added_allow_cut(const AddedTokens *set, char before, char after);
