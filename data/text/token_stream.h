/* data/text/token_stream.h: turns data files into tokens, in order and in bounded memory.
 *
 * The files make either one sequence, with the end token before each document but the first, or a
 * list of samples. The work is shared among threads, and the ids do not depend on how many. */
#pragma once

#include "data/text/documents.h"
#include "data/tokenizer.h"

typedef struct {
    const Tokenizer *tokenizer; /* loaded; or NULL, and then text is refused with `no_tokenizer` */
    Error no_tokenizer;
    int32_t end_token;
    int64_t vocab;
    int threads;
    bool warns_of_bad_utf8; /* even though it is read as bytes */
    bool by_first_rules;    /* see config_has_first_data_rules */
    /* Of the vocabulary that a token file must be for, if it says. It is 0 where the model has no
     * tokenizer, and then becomes the first such file's. NULL takes every file on trust. */
    uint32_t *vocabulary_checksum;
} TextRules;

static inline bool reads_bytes(const TextRules *rules) {
    return rules->tokenizer && rules->tokenizer->kind == TOKENIZER_BYTES;
}

typedef enum {
    TOKENS_OPENING, /* the first of a document */
    TOKENS_MORE,    /* later ones, or a token file's */
    TOKENS_JOIN,    /* the end token between two documents */
    TOKENS_SAMPLE,  /* a whole sample, without whatever follows its last scored token */
} TokensKind;

/* The ids are only lent, and are all below the rules' `vocab`. */
typedef struct {
    TokensKind kind;
    const int32_t *ids;
    const int32_t *labels; /* a sample's: what position i - 1 is to predict, or NO_LABEL */
    int64_t count;
    const char *path;
} Tokens;

/* Called on the caller's thread. */
typedef bool TokenSink(void *context, const Tokens *tokens, Error *err);

/* Shows its progress if it takes long. */
bool tokens_visit(const Strings *files, const TextRules *rules, TokenSink *sink, void *context,
                  Error *err);
