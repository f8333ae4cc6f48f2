/* data/tokenizer.h: a model's tokenizer, as far as a model folder must carry it.
 *
 * Text is read as bytes: token n is byte n. A model that came with another tokenizer trains on
 * token files, and its tokenizer's files are passed on unchanged to whatever is saved. */
#pragma once

#include "base/file.h"

enum { BYTE_TOKENS = 256, TOKENIZER_FILES = 7 };

typedef enum { TOKENIZER_NONE, TOKENIZER_BYTES, TOKENIZER_FOREIGN } TokenizerKind;

typedef struct {
    TokenizerKind kind;
    Bytes files[TOKENIZER_FILES]; /* a foreign one's; no data for those that it lacks */
} Tokenizer;

/* Foreign if the folder has any tokenizer's files, and otherwise none. */
bool tokenizer_read(Tokenizer *tokenizer, const char *folder, Pool *pool, Error *err);

/* The byte tokenizer is written in Hugging Face's format too. */
bool tokenizer_write(const Tokenizer *tokenizer, const char *folder, Pool *pool, Error *err);

const char *tokenizer_name(const Tokenizer *tokenizer);
