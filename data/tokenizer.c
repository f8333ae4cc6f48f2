#include "data/tokenizer.h"

#include <stdlib.h>

#include "data/json.h"

static const char *const FILE_NAMES[TOKENIZER_FILES] = {
    "tokenizer.json",          "tokenizer_config.json", "vocab.json",          "merges.txt",
    "special_tokens_map.json", "added_tokens.json",     "chat_template.jinja", "tokenizer.model"};

enum { LARGEST_TOKENIZER_FILE = 256 << 20 };

bool tokenizer_read(Tokenizer *tokenizer, const char *folder, Pool *pool, Error *err) {
    *tokenizer = (Tokenizer){TOKENIZER_NONE};
    for (int i = 0; i < TOKENIZER_FILES; i++) {
        Path path;
        if (!path_join(&path, folder, FILE_NAMES[i], err)) return false;
        if (!path_exists(path.text)) continue;
        if (!file_read(&tokenizer->files[i], path.text, LARGEST_TOKENIZER_FILE, pool, err))
            return false;
        tokenizer->kind = TOKENIZER_FOREIGN;
    }
    return true;
}

/* Byte-level tokenizers spell each byte as a visible character: itself in Latin-1 if it is one, and
 * otherwise the next unused character from U+0100. */
static json_t *byte_vocabulary(void) {
    json_t *vocab = json_object();
    for (int byte = 0, unused = 0x100; byte < BYTE_TOKENS; byte++) {
        bool visible = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        int point = visible ? byte : unused++;
        char utf8[3] = {(char)point};
        if (point >= 0x80)
            utf8[0] = (char)(0xc0 | point >> 6), utf8[1] = (char)(0x80 | (point & 0x3f));
        json_set_or_drop(&vocab, utf8, json_integer(byte));
    }
    return vocab;
}

static json_t *byte_level_stage(void) {
    return json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space", false,
                     "trim_offsets", false, "use_regex", false);
}

/* It is byte-pair encoding with no pairs. */
static bool write_byte_tokenizer(const char *folder, Pool *pool, Error *err) {
    json_t *rules =
        json_pack("{s:s, s:[], s:o, s:o, s:{s:s, s:o, s:[]}}", "version", "1.0", "added_tokens",
                  "pre_tokenizer", byte_level_stage(), "decoder", byte_level_stage(), "model",
                  "type", "BPE", "vocab", byte_vocabulary(), "merges");
    if (!json_in_pool(rules, pool, err)) return false;
    /* Unless the inputs are named, transformers 4 adds token_type_ids, which GPT-2 would embed. */
    json_t *config = json_pack("{s:s, s:b, s:[ss]}", "tokenizer_class", "PreTrainedTokenizerFast",
                               "clean_up_tokenization_spaces", false, "model_input_names",
                               "input_ids", "attention_mask");
    return json_in_pool(config, pool, err) &&
           json_write_file(folder, "tokenizer.json", rules, err) &&
           json_write_file(folder, "tokenizer_config.json", config, err);
}

bool tokenizer_write(const Tokenizer *tokenizer, const char *folder, Pool *pool, Error *err) {
    if (tokenizer->kind == TOKENIZER_BYTES) return write_byte_tokenizer(folder, pool, err);
    for (int i = 0; i < TOKENIZER_FILES; i++) {
        Bytes file = tokenizer->files[i];
        Path path;
        if (file.data && (!path_join(&path, folder, FILE_NAMES[i], err) ||
                          !file_write(path.text, file.data, file.size, err)))
            return false;
    }
    return true;
}

const char *tokenizer_name(const Tokenizer *tokenizer) {
    static const char *const names[] = {"none", "bytes", "its own"};
    return names[tokenizer->kind];
}

bool tokenizer_load(const Tokenizer *tokenizer, Error *err) {
    return tokenizer->kind == TOKENIZER_BYTES || fail(err, "nibble cannot run this tokenizer yet");
}

int64_t tokenizer_size(const Tokenizer *tokenizer) {
    return BYTE_TOKENS;
}

Checksum tokenizer_checksum(const Tokenizer *tokenizer) {
    return (Checksum){0};
}

struct Encoder {
    int32_t *ids;
};

static void encoder_release(void *object) {
    free(((Encoder *)object)->ids);
}

Encoder *encoder_create(const Tokenizer *tokenizer, Pool *pool, Error *err) {
    Encoder *e = tokenizer_load(tokenizer, err) ? pool_array(pool, 1, sizeof *e, err) : NULL;
    return e && pool_adopt(pool, encoder_release, e, err) ? e : NULL;
}

bool encode(TokenIds *out, Encoder *e, Bytes text, int flags, Error *err) {
    free(e->ids);
    e->ids = malloc((size_t)(text.size + 1) * sizeof *e->ids);
    if (!e->ids) return fail(err, "out of memory");
    for (int64_t i = 0; i < text.size; i++) e->ids[i] = (unsigned char)text.data[i];
    *out = (TokenIds){e->ids, text.size};
    return true;
}

int64_t encoder_find_cut(Encoder *encoder, Bytes text) {
    return text.size;
}
