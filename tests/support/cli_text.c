#include "tests/support/cli_text.h"

#include <iconv.h>
#include <stdlib.h>
#include <zlib.h>

#include "train/load/load.h"

static void *zeros(int64_t count, size_t size) {
    void *data = arena_array(&cli_arena, count, size, &test_error);
    expect_ok(data);
    return data;
}

Bytes bytes_of(const char *text) {
    return (Bytes){(char *)text, (int64_t)strlen(text)};
}

Bytes repeated(const char *text, int64_t times) {
    Bytes all = {zeros(times * bytes_of(text).size + 1, 1), times * bytes_of(text).size};
    for (char *at = all.data; times-- > 0;) at = stpcpy(at, text);
    return all;
}

void append_gzip(const char *path, Bytes text) {
    if (!path_exists(path)) put_text(path, "");
    gzFile file = gzopen(path, "ab1");
    expect(file && gzwrite(file, text.data, (unsigned)text.size) == text.size &&
               gzclose(file) == Z_OK,
           "cannot write %s", path);
}

Bytes as_utf16(Bytes utf8, bool big_endian) {
    iconv_t converter = iconv_open(big_endian ? "UTF-16BE" : "UTF-16LE", "UTF-8");
    expect((intptr_t)converter != -1, "iconv has no UTF-16");
    size_t left = (size_t)utf8.size, room = 2 * left;
    char *start = zeros((int64_t)room + 3, 1);
    char *out = stpcpy(start, big_endian ? "\xfe\xff" : "\xff\xfe");
    expect(iconv(converter, &utf8.data, &left, &out, &room) == 0, "cannot convert to UTF-16");
    iconv_close(converter);
    return (Bytes){start, out - start};
}

void put_bpe_model(const char *folder, int64_t vocab) {
    put_text(formatted("%s/config.json", folder),
             formatted("{\"model_type\": \"gpt2\", \"n_layer\": 1, \"n_embd\": 8, \"n_head\": 1, "
                       "\"n_positions\": 16, \"vocab_size\": %d, \"eos_token_id\": %d}",
                       (int)vocab, (int)vocab - 2));
    expect_ok(tokenizer_write(&(Tokenizer){TOKENIZER_BYTES}, folder, &cli_arena, &test_error));
    json_t *rules = json_in_file(formatted("%s/tokenizer.json", folder));
    json_object_set_new(member_at(rules, "model/vocab"), "ab", json_integer(vocab - 1));
    json_array_append_new(member_at(rules, "model/merges"), json_string("a b"));
    json_object_set_new(member_at(rules, "pre_tokenizer"), "use_regex", json_true());
    expect_ok(json_write_file(folder, "tokenizer.json", rules, &test_error));
}

static Dataset open_dataset(Dataset *validation, const char *format, va_list args) {
    char *line = zeros(1024, 1), **words = zeros(64, sizeof *words), *rest = NULL;
    vsnprintf(line, 1024, format, args);
    Arguments arguments = {0, words};
    for (char *word = strtok_r(line, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        words[arguments.count++] = word;
    setenv("NIBBLE_CACHE", ".cache", 1);
    Config config;
    ModelMetadata meta;
    Dataset data;
    expect_ok(config_start(&config, validation ? TRAIN : EVAL, &cli_arena, &test_error) &&
              config_read_arguments(&config, &arguments, &cli_arena, &test_error) &&
              open_model(&meta, &config, &cli_arena, &test_error));
    if (config.seq_len == AUTO) config.seq_len = 16;
    config.batch_size = config.grad_accum = 1, config.out = "run";
    expect_ok(validation
                  ? open_split_data(&data, validation, &config, &meta, &cli_arena, &test_error)
                  : open_all_data(&data, &config, &meta, &cli_arena, &test_error));
    return data;
}

Dataset dataset_from(const char *format, ...) {
    va_list args;
    va_start(args, format);
    Dataset data = open_dataset(NULL, format, args);
    va_end(args);
    return data;
}

Dataset split_from(Dataset *validation, const char *format, ...) {
    va_list args;
    va_start(args, format);
    Dataset data = open_dataset(validation, format, args);
    va_end(args);
    return data;
}

void expect_tokens(const Dataset *data, Bytes wanted) {
    assert_int_equal(data->tokens, wanted.size);
    int32_t *ids = zeros(wanted.size, sizeof *ids);
    expect_ok(corpus_read(ids, &data->corpus, 0, wanted.size, &(Cursor){0}, &test_error));
    for (int64_t i = 0; i < wanted.size; i++)
        expect(ids[i] == (uint8_t)wanted.data[i], "token %ld is %d, not %d", (long)i, ids[i],
               (uint8_t)wanted.data[i]);
}

const char *fingerprint_of(const Dataset *data) {
    const char *text = dataset_fingerprint(data, &cli_arena, &test_error);
    expect_ok(text);
    return text;
}
