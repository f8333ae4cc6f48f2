/* data/tokenizer.h: a model's tokenizer, which turns text into token ids and back.
 *
 * The byte tokenizer makes byte n token n. A "foreign" tokenizer is one in Hugging Face's
 * format. Its files are copied into every saved model, but are parsed only when there is text to
 * encode, so a model with an unsupported tokenizer still trains on token files.
 *
 *     tokenizer_read(&tokenizer, folder, arena, err);
 *     Encoder *encoder = encoder_create(&tokenizer, arena, err);
 *     encode(&tokens, encoder, text, ENCODE_WHOLE, err); */
#pragma once

#include "base/file.h"
#include "data/bpe/encoder.h"
#include "data/bpe/settings.h"

enum { BYTE_TOKENS = 256, TOKENIZER_FILES = 8, CHAT_TEMPLATE_FILE = 7 };
#define CHAT_TEMPLATE_KEY "chat_template" /* in tokenizer_config.json */

typedef enum { TOKENIZER_NONE, TOKENIZER_BYTES, TOKENIZER_FOREIGN } TokenizerKind;

/* May be copied: the copies share what has been parsed. */
typedef struct {
    TokenizerKind kind;
    Bytes files[TOKENIZER_FILES]; /* data is NULL if missing; bytes have at most a template */
    struct Parsed *parsed;
    char model_class[64]; /* the class that the model suggests, if the files name none */
    bool is_class_forced; /* use model_class even if the files name a class */
    /* --data-rules 1: tokenizer.json alone decides the ids, and records are read the older way. */
    bool has_first_rules;
} Tokenizer;

/* Gives TOKENIZER_FOREIGN if the folder has any tokenizer file, and otherwise TOKENIZER_NONE. */
bool tokenizer_read(Tokenizer *tokenizer, const char *folder, Arena *arena, Error *err);

/* From a tokenizer.json alone, under any name. */
bool tokenizer_read_file(Tokenizer *tokenizer, const char *path, Arena *arena, Error *err);

/* Makes a tokenizer usable after its kind and files have been received from another rank. */
bool tokenizer_adopt(Tokenizer *tokenizer, Arena *arena, Error *err);

/* Learns a byte-level tokenizer from the text in these files: the bytes, an end token, and merges
 * up to `size` tokens, or fewer if the text runs out of pairs. */
struct RecordRules;
bool tokenizer_learn(Tokenizer *tokenizer, const Strings *files, const struct RecordRules *records,
                     int64_t size, Arena *arena, Error *err);

/* Makes the tokenizer give the ids that AutoTokenizer gives for a model. Its type has a usual
 * class, or NULL for the general one, which holds if the files name none or if it is forced.
 * `config` is the model's config.json, or NULL. */
void tokenizer_bind(Tokenizer *tokenizer, const char *usual_class, bool is_forced,
                    const json_t *config, bool has_first_rules);

/* If a tokenizer names no class, or the model forces one, transformers goes by the model's type.
 * This writes the present class into the settings, so that the ids stay the same with another
 * model. An unknown class is replaced by PreTrainedTokenizerFast. The tokenizer may then need
 * loading again. */
bool tokenizer_make_portable(Tokenizer *tokenizer, Arena *arena, Error *err);

/* Where the model forces a class, this writes that class and its stages into the files, so that
 * every reader gives the same ids. Qwen2's makes the byte tokenizer a foreign one. */
bool tokenizer_take_forced_class(Tokenizer *tokenizer, Arena *arena, Error *err);

/* Makes this chat_template.jinja, and drops any template from tokenizer_config.json, which some
 * programs would prefer. The source is borrowed. */
bool tokenizer_set_chat_template(Tokenizer *tokenizer, Bytes source, Arena *arena, Error *err);

/* The byte tokenizer is written in Hugging Face's format too. */
bool tokenizer_write(const Tokenizer *tokenizer, const char *folder, Arena *arena, Error *err);

const char *tokenizer_name(const Tokenizer *tokenizer);

/* Parses the files on first use, or fails with the name of the unsupported part. Call this on
 * one thread before any function below. */
bool tokenizer_load(const Tokenizer *tokenizer, Error *err);

/* One more than the largest id. */
int64_t tokenizer_size(const Tokenizer *tokenizer);

/* Its stages and its vocabulary; NULL for the byte tokenizer. */
const struct Pipeline *tokenizer_pipeline(const Tokenizer *tokenizer);

/* What the files beside tokenizer.json say; NULL for the byte tokenizer. */
const Settings *tokenizer_settings(const Tokenizer *tokenizer);

/* The token that has a role such as EOS_TOKEN, by the files or by their class; or -1. */
int32_t tokenizer_role_token(const Tokenizer *tokenizer, int role);

/* The EOS_TOKEN, or else the token with a customary name; -1 if neither. */
int32_t tokenizer_end_token(const Tokenizer *tokenizer);

/* The first of the tokens that go before every text, or -1. */
int32_t tokenizer_opening_token(const Tokenizer *tokenizer);

/* Updates the files to name the end token and the class that the run used. */
bool tokenizer_record_use(Tokenizer *tokenizer, int32_t end_token, Arena *arena, Error *err);

/* A checksum of everything that decides the ids, including the version of our own rules. */
Checksum tokenizer_checksum(const Tokenizer *tokenizer);

/* A checksum of each id's bytes, never 0. It skips tokens that were added only to fill a role
 * such as pad_token, since those depend on the model. */
uint32_t tokenizer_vocabulary_checksum(const Tokenizer *tokenizer);

Encoder *encoder_create(const Tokenizer *tokenizer, Arena *arena, Error *err);

/* The flags for the start of a document or a prompt. */
static inline int tokenizer_start_flags(const Tokenizer *tokenizer) {
    return ENCODE_OPENING | (tokenizer->has_first_rules ? 0 : ENCODE_ONCE);
}

/* A token's decoded bytes, which may be part of a character; empty for an unknown id. Some
 * tokenizers drop the leading space of the `first` token of a text. */
Bytes tokenizer_decode(const Tokenizer *tokenizer, int32_t id, bool first);

/* Whether the token is a marker, such as BOS, and stands for no text. */
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);
