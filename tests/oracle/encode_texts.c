/* encode-texts TOKENIZER.json TEXTS.json: for each string of {"texts": [...]}, prints a line of
 * JSON with its ids as a whole, its ids when cut at every place allowed, the number of those cuts,
 * and the first ids decoded again, in hexadecimal. */
#include <inttypes.h>
#include <stdio.h>

#include "data/json.h"
#include "data/tokenizer.h"

static bool print_ids(TokenIds *tokens, Encoder *encoder, Bytes text, int flags, int64_t *printed,
                      Error *err) {
    if (!encode(tokens, encoder, text, flags, err)) return false;
    for (int64_t i = 0; i < tokens->count; i++)
        printf("%s%d", (*printed)++ ? "," : "", tokens->ids[i]);
    return true;
}

static bool print_whole(const Tokenizer *tokenizer, Encoder *encoder, Bytes text, Error *err) {
    TokenIds tokens;
    printf("{\"whole\": [");
    if (!print_ids(&tokens, encoder, text, ENCODE_WHOLE, &(int64_t){0}, err)) return false;
    printf("], \"decoded\": \"");
    for (int64_t i = 0; i < tokens.count; i++) {
        Bytes piece = tokenizer_decode(tokenizer, tokens.ids[i], i == 0);
        for (int64_t j = 0; j < piece.size; j++) printf("%02x", (uint8_t)piece.data[j]);
    }
    return true;
}

/* The text is revealed a byte at a time, so that no cut can depend on what follows. */
static bool print_pieces(Encoder *encoder, Bytes text, Error *err) {
    TokenIds tokens;
    int64_t start = 0, cuts = 0, printed = 0;
    int flags = ENCODE_OPENING;
    printf("\", \"pieces\": [");
    for (int64_t end = 0; end <= text.size; end += 1 + (end - start) / 64) {
        int64_t cut = encoder_find_cut(encoder, (Bytes){text.data + start, end - start});
        if (cut == 0) continue;
        if (!print_ids(&tokens, encoder, (Bytes){text.data + start, cut}, flags, &printed, err))
            return false;
        flags = ENCODE_CONTINUED;
        start += cut;
        cuts++;
    }
    Bytes rest = {text.data + start, text.size - start};
    if (!print_ids(&tokens, encoder, rest, flags | ENCODE_CLOSING, &printed, err)) return false;
    printf("], \"cuts\": %" PRId64 "}\n", cuts);
    return true;
}

static bool encode_texts(const char *tokenizer_path, const char *texts_path, Arena *arena,
                         Error *err) {
    Tokenizer tokenizer;
    if (!tokenizer_read_file(&tokenizer, tokenizer_path, arena, err)) return false;
    Encoder *encoder = encoder_create(&tokenizer, arena, err);
    const json_t *file = encoder ? json_read_object(texts_path, arena, err) : NULL;
    if (!file) return false;
    const json_t *texts = json_object_get(file, "texts");
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const json_t *string = json_array_get(texts, i);
        Bytes text = {(char *)json_string_value(string), (int64_t)json_string_length(string)};
        if (!print_whole(&tokenizer, encoder, text, err) || !print_pieces(encoder, text, err))
            return false;
    }
    return true;
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Error err = {.message = "usage: encode-texts TOKENIZER.json TEXTS.json"};
    bool ok = argc == 3 && encode_texts(argv[1], argv[2], &arena, &err);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    arena_free(&arena);
    return !ok;
}
