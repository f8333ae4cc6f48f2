/* data/text/encode_job.h: what one thread does with a stretch of text or with a record. */
#pragma once

#include "data/text/token_stream.h"

typedef struct {
    Pool pool;   /* owns the text and the ids */
    Piece piece; /* a stretch starts at a cut, or at the start of its document */
    Tokens tokens;
} EncodeJob;

/* Fills in job->tokens, whose `kind` the caller has set for a stretch. `encoder` is NULL if the
 * rules have no tokenizer. A message names the file and the line. */
bool encode_job(EncodeJob *job, Encoder *encoder, const TextRules *rules, Error *err);
