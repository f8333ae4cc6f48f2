/* data/tokenizer.h: a model's tokenizer, which turns text into token ids and back.
 *
 * Either token n is byte n, or the model came with a tokenizer in Hugging Face's format. That one's
 * files are passed on to whatever is saved, and need to be sound only when there is text to read,
 * so a model whose tokenizer we cannot run still trains on token files.
 *
 *     tokenizer_read(&tokenizer, folder, pool, err);
 *     Encoder *encoder = encoder_create(&tokenizer, pool, err);
 *     encode(&tokens, encoder, text, ENCODE_WHOLE, err); */
#pragma once

#include "base/file.h"
#include "data/bpe/encoder.h"
#include "data/bpe/settings.h"

enum { BYTE_TOKENS = 256, TOKENIZER_FILES = 8 };

typedef enum { TOKENIZER_NONE, TOKENIZER_BYTES, TOKENIZER_FOREIGN } TokenizerKind;

/* May be copied: the copies share what has been parsed. */
typedef struct {
    TokenizerKind kind;
    Bytes files[TOKENIZER_FILES]; /* a foreign one's; no data for those that it lacks */
    struct Parsed *parsed;
    char model_class[64]; /* the class that the model suggests, if the files name none */
    bool is_class_forced; /* even if they do */
    /* As in the first release: tokenizer.json alone gives the ids, and records are read as then. */
    bool has_first_rules;
} Tokenizer;

/* Foreign if the folder has any tokenizer's files, and otherwise none. */
bool tokenizer_read(Tokenizer *tokenizer, const char *folder, Arena *arena, Error *err);

/* From a tokenizer.json alone, under any name. */
bool tokenizer_read_file(Tokenizer *tokenizer, const char *path, Arena *arena, Error *err);

/* For a copy whose kind and files have come from another process. */
bool tokenizer_adopt(Tokenizer *tokenizer, Arena *arena, Error *err);

/* Learns a byte-level tokenizer from the text in these files: the bytes, an end token, and merges
 * up to `size` tokens, or fewer if the text runs out of pairs. */
bool tokenizer_learn(Tokenizer *tokenizer, const Strings *files, int64_t size, Arena *arena,
                     Error *err);

/* Has the tokenizer give the ids that AutoTokenizer does beside a model of this type, whose
 * config.json may be NULL. */
void tokenizer_bind(Tokenizer *tokenizer, const char *model_type, const json_t *config,
                    bool has_first_rules);

/* transformers opens a tokenizer that names no class as the kind that the model's type suggests.
 * This names its present class, so that it keeps its ids beside another model. A class that we do
 * not know gives way to the general one. */
bool tokenizer_make_portable(Tokenizer *tokenizer, Arena *arena, Error *err);

/* Where the model forces a class, this writes that class and its stages into the files, so that
 * every reader gives the same ids. The byte tokenizer then becomes a foreign one. */
bool tokenizer_take_forced_class(Tokenizer *tokenizer, Arena *arena, Error *err);

/* The byte tokenizer is written in Hugging Face's format too. */
bool tokenizer_write(const Tokenizer *tokenizer, const char *folder, Arena *arena, Error *err);

const char *tokenizer_name(const Tokenizer *tokenizer);

/* Parses the files if that has not been done, or names the part that we cannot run. Call it, on one
 * thread, before anything below. */
bool tokenizer_load(const Tokenizer *tokenizer, Error *err);

/* One more than the largest id. */
int64_t tokenizer_size(const Tokenizer *tokenizer);

/* The token that has a role such as EOS_TOKEN, by the files or by their class; or -1. */
int32_t tokenizer_role_token(const Tokenizer *tokenizer, int role);

/* The EOS_TOKEN, or else the token with a customary name; -1 if neither. */
int32_t tokenizer_end_token(const Tokenizer *tokenizer);

/* The first of the tokens that go before every text, or -1. */
int32_t tokenizer_opening_token(const Tokenizer *tokenizer);

/* Has the files say what was used: this end token, and the class that gave the ids. */
bool tokenizer_record_use(Tokenizer *tokenizer, int32_t end_token, Arena *arena, Error *err);

/* Of everything that decides the ids, the version of our own rules included. */
Checksum tokenizer_checksum(const Tokenizer *tokenizer);

/* Of each id's bytes alone, and never 0. It leaves out the tokens that only a role has added, which
 * depend on the model beside the tokenizer. */
uint32_t tokenizer_vocabulary_checksum(const Tokenizer *tokenizer);

Encoder *encoder_create(const Tokenizer *tokenizer, Arena *arena, Error *err);

/* The flags for the start of a document or a prompt. */
static inline int tokenizer_start_flags(const Tokenizer *tokenizer) {
    return ENCODE_OPENING | (tokenizer->has_first_rules ? 0 : ENCODE_ONCE);
}

/* A token's share of the decoded text, which may be part of a character; no data if there is no
 * such token. Some tokenizers drop the leading space of the `first` token of a text. */
Bytes tokenizer_decode(const Tokenizer *tokenizer, int32_t id, bool first);

/* Whether the token is a marker, such as BOS, and stands for no text. */
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);
