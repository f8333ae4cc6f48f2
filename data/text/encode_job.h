/* data/text/encode_job.h: one thread's unit of work: tokenising a chunk of text or a record. */
#pragma once

#include "data/chat/template.h"
#include "data/text/documents.h"

typedef struct {
    const Tokenizer *tokenizer; /* loaded; if NULL, text fails with `no_tokenizer` */
    Error no_tokenizer;
    int32_t end_token;
    int64_t vocab;
    int threads;
    bool warns_of_bad_utf8; /* even when the text is read as bytes */
    bool by_first_rules;    /* see config_has_first_data_rules */
    /* The vocabulary that a token file's header must match, if the header names one. If this is
     * 0 (the model has no tokenizer), the first such file sets it. NULL skips the check. */
    uint32_t *vocabulary_checksum;
    RecordRules records;
    /* For chats, and for those that are in Alpaca's prompt. If NULL, they fail with `no_chat`. */
    const ChatTemplate *chat, *alpaca;
    Error no_chat;
} TextRules;

static inline bool reads_bytes(const TextRules *rules) {
    return rules->tokenizer && rules->tokenizer->kind == TOKENIZER_BYTES;
}

typedef enum {
    TOKENS_OPENING, /* the first tokens of a document */
    TOKENS_MORE,    /* later tokens, or a token file's */
    TOKENS_JOIN,    /* the end token between two documents */
    TOKENS_SAMPLE,  /* a whole sample, without whatever follows its last scored token */
} TokensKind;

/* The ids are borrowed, and are all below the rules' `vocab`. */
typedef struct {
    TokensKind kind;
    const int32_t *ids;
    const int32_t *labels; /* a sample's: what position i - 1 is to predict, or NO_LABEL */
    int64_t count;
    const char *path;
    int64_t line;     /* of a record */
    int64_t trailing; /* ids that follow `count`, and so a sample's last scored token */
    enum { AS_GIVEN, AS_ALPACA, AS_CHAT } form; /* which prompt nibble put a sample in */
    const char *left_out; /* says what text of the record is not in the tokens, or is NULL */
} Tokens;

/* What became of the records, for the export's template and for a warning. */
typedef struct {
    int64_t alpaca, chats, shortened;
    char first_shortened[160]; /* its line, and what was left out */
} RecordCounts;

void record_counts_add(RecordCounts *counts, const Tokens *tokens);

typedef struct {
    Arena arena; /* owns the text and the ids */
    Piece piece; /* a chunk starts at a cut, or at the start of its document */
    Tokens tokens;
} EncodeJob;

/* Refuses, with the remedy, an end token that is -1 or has no embedding. */
bool check_end_token(int32_t token, int64_t vocab, Error *err);

/* Whether the text itself contains the end token: at its end (ignoring white space), or as a
 * document's first token. If so, we do not add another there. */
bool ends_with_end_token(const Tokens *tokens, const TextRules *rules);
bool starts_with_end_token(const Tokens *tokens, const TextRules *rules);

/* Fills in job->tokens. For a chunk of text the caller has set their `kind`. `encoder` is NULL
 * if the rules have no tokenizer. An error names the file and the line. */
bool encode_job(EncodeJob *job, Encoder *encoder, const TextRules *rules, Error *err);
