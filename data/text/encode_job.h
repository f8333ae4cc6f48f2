/* data/text/encode_job.h: what one thread does with a stretch of text or with a record. */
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

typedef struct {
    Arena arena; /* owns the text and the ids */
    Piece piece; /* a stretch starts at a cut, or at the start of its document */
    Tokens tokens;
} EncodeJob;

/* Refuses, with the remedy, an end token that is -1 or has no embedding. */
bool check_end_token(int32_t token, int64_t vocab, Error *err);

/* Whether the text spells out the end token itself: at its end, before any white space, or as the
 * first token of a document. No other is then to be put there. */
bool ends_with_end_token(const Tokens *tokens, const TextRules *rules);
bool starts_with_end_token(const Tokens *tokens, const TextRules *rules);

/* Fills in job->tokens, whose `kind` the caller has set for a stretch. `encoder` is NULL if the
 * rules have no tokenizer. A message names the file and the line. */
bool encode_job(EncodeJob *job, Encoder *encoder, const TextRules *rules, Error *err);
