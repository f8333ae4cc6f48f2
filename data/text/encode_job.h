/* data/text/encode_job.h: what one thread does with a stretch of text or with a record. */
#pragma once

#include "data/text/token_stream.h"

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
