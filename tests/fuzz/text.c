/* Tokenizers, and the data that becomes tokens. */
#include "tests/fuzz/fuzz.h"

#include "data/bpe/unicode.h"

enum { LENGTH = 8, VOCAB = 300 };

static bool add_ids(Vector *ids, Encoder *encoder, Bytes text, int flags, Arena *arena,
                    Error *err) {
    TokenIds more;
    return encode(&more, encoder, exactly(text, arena), flags, err) &&
           vector_add(ids, more.ids, more.count * (int64_t)sizeof *more.ids, err);
}

/* tokenizer.json, a text and tokenizer_config.json. Cut in two, the text must give the same ids. */
bool fuzz_tokenizer(Bytes input, Arena *arena, Error *err) {
    put("tokenizer.json", next_part(&input));
    Bytes text = exactly(next_part(&input), arena);
    if (input.size > 0) put("tokenizer_config.json", input);
    Tokenizer tokenizer;
    Encoder *encoder;
    if (!tokenizer_read(&tokenizer, in_folder(""), arena, err) ||
        !tokenizer_load(&tokenizer, err) || !tokenizer_make_portable(&tokenizer, arena, err) ||
        !(encoder = encoder_create(&tokenizer, arena, err)))
        return false;
    expect(tokenizer_end_token(&tokenizer) < tokenizer_size(&tokenizer), "no such end token");
    if (!is_utf8(text)) return true;

    Vector *whole = arena_array(arena, 2, sizeof *whole, &test_error), *parts = whole + 1;
    expect_ok(whole && vector_in_arena(whole, arena, &test_error) &&
              vector_in_arena(parts, arena, &test_error));
    int64_t cut = encoder_find_cut(encoder, exactly(slice(text, 0, text.size * 2 / 3), arena));
    if (!add_ids(whole, encoder, text, ENCODE_WHOLE, arena, err) ||
        !add_ids(parts, encoder, slice(text, 0, cut), ENCODE_OPENING, arena, err) ||
        !add_ids(parts, encoder, slice(text, cut, text.size),
                 ENCODE_CLOSING | (cut > 0 ? ENCODE_CONTINUED : 0), arena, err))
        return false;
    expect(same_bytes(vector_text(whole), vector_text(parts)), "a cut at %d changes the ids",
           (int)cut);
    const int32_t *ids = whole->data;
    for (int64_t i = 0; i < whole->size / (int64_t)sizeof *ids; i++) {
        expect(ids[i] >= 0 && ids[i] < tokenizer_size(&tokenizer), "there is no id %d", ids[i]);
        Bytes decoded = tokenizer_decode(&tokenizer, ids[i], i == 0);
        checksum_add(&(Checksum){0}, decoded.data, decoded.size);
    }
    return true;
}

static bool check_piece(void *context, Bytes text, bool last, Error *err) {
    expect(is_utf8(text), "a piece is not UTF-8");
    return true;
}

/* In any encoding, gzipped or not. Under this name it may turn out to be records, or to be text. */
bool fuzz_text(Bytes input, Arena *arena, Error *err) {
    const char *path = put("data.json", input);
    return documents_visit(&(Strings){&path, 1}, &(RecordRules){.template = TEMPLATE_PLAIN},
                           check_piece, NULL, err);
}

/* As training does: through the cache, if it is not a token file. */
static bool read_samples(const char *path, Arena *arena, Error *err) {
    const Tokenizer bytes = {TOKENIZER_BYTES};
    TextRules rules = {.tokenizer = &bytes, .vocab = VOCAB, .threads = 1};
    Corpus corpus;
    expect_ok(rules.chat = rules.alpaca = chat_template_open(&bytes, 0, 0, arena, &test_error));
    if (!corpus_open(&corpus, &(Strings){&path, 1}, &rules, arena, err)) return false;
    Dataset data = {corpus, .tokens = corpus.tokens, .samples = corpus.samples.count,
                    .length = LENGTH};
    for (int64_t i = 0; i < dataset_samples(&data); i++) {
        int32_t inputs[LENGTH], targets[LENGTH];
        expect_ok(dataset_read(&(Row){inputs, targets, NO_ID}, &data, dataset_shuffled(&data, 0, i),
                               &test_error));
        for (int t = 0; t < LENGTH; t++)
            expect(inputs[t] >= 0 && inputs[t] < VOCAB && targets[t] < VOCAB &&
                       (targets[t] >= 0 || targets[t] == NO_ID),
                   "a sample has the ids %d and %d", inputs[t], targets[t]);
    }
    return true;
}

bool fuzz_jsonl(Bytes input, Arena *arena, Error *err) {
    return read_samples(put("data.jsonl", input), arena, err);
}

static bool check_row(void *context, const Piece *piece, Error *err) {
    json_t *row = json_loadb(piece->text.data, (size_t)piece->text.size, JSON_ALLOW_NUL, NULL);
    expect(json_object_size(row) > 0, "a row is no JSON object with a field");
    expect(piece->line > *(int64_t *)context, "the lines of the rows do not increase");
    *(int64_t *)context = piece->line;
    json_decref(row);
    return true;
}

bool fuzz_sheet(Bytes input, Arena *arena, Error *err) {
    return pieces_visit(put("data.csv", input), BAD_UTF8_FAILS, check_row, &(int64_t){0}, err);
}

/* Most of llm.c's header is zeros. A line of `--` after its three numbers stands for them. */
bool fuzz_tokens(Bytes input, Arena *arena, Error *err) {
    enum { HEADER_BYTES = 1024 };
    Bytes start = next_part(&input);
    if (input.size == 0) return read_samples(put("data.bin", start), arena, err);
    Bytes file = {arena_array(arena, HEADER_BYTES + input.size, 1, &test_error),
                  HEADER_BYTES + input.size};
    expect_ok(file.data);
    memcpy(file.data, start.data, (size_t)size_min(start.size, HEADER_BYTES));
    memcpy(file.data + HEADER_BYTES, input.data, (size_t)input.size);
    return read_samples(put("data.bin", file), arena, err);
}
