/* data/tokenizer_parts.h: what tokenizer.c, which reads a tokenizer's files, shares with
 * tokenizer_files.c, which writes them. */
#pragma once

#include "data/bpe/pipeline.h"
#include "data/tokenizer.h"

enum { RULES, SETTINGS, SPECIAL_TOKENS, ADDED_TOKENS, FILES_READ };

extern const char *const TOKENIZER_FILE_NAMES[TOKENIZER_FILES];

typedef struct Parsed {
    const char *path; /* of the rules, which need not exist */
    const Pipeline *pipeline;
    Settings settings;
    bool is_misnamed; /* its class does not suit it, and was passed over */
    Arena arena;
} Parsed;

/* A foreign tokenizer with no files yet. */
bool tokenizer_start_foreign(Tokenizer *tokenizer, const char *path, Arena *arena, Error *err);

/* A file that the tokenizer lacks is an empty object. */
json_t *tokenizer_parse_file(const Tokenizer *tokenizer, int file, Arena *arena, Error *err);

/* NULL for the byte tokenizer. */
const Pipeline *tokenizer_pipeline(const Tokenizer *tokenizer);

/* The next tokenizer_load reads the files again. */
static inline void tokenizer_unload(Tokenizer *tokenizer) {
    if (tokenizer->parsed) tokenizer->parsed->pipeline = NULL;
}
