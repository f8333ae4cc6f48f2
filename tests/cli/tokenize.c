/* `nibble tokenize` writes the tokens that training reads, whole or not at all. */
#include "tests/support/cli_text.h"

#include <unistd.h>

/* llm.c reads only the first three words. A mark and the vocabulary's checksum follow them. */
static void expect_header(Bytes file, const int32_t words[3]) {
    static const char ZEROS[1024 - 20];
    assert_memory_equal(file.data, words, 12);
    assert_memory_equal(file.data + 12, "nibl", 4);
    assert_memory_equal(file.data + 20, ZEROS, sizeof ZEROS);
}

static void it_writes_llm_cs_format_in_16_or_32_bits(void **state) {
    put_text("docs/1.txt", "cab");
    append_gzip("docs/2.jsonl.gz", bytes_of("{\"text\": \"d\"}"));
    put_bpe_model("bpe", 65536);
    expect_phrases(succeeds("tokenize --model bpe --data docs --out new/a.bin").err, "4 tokens");
    Bytes file = contents("new/a.bin");
    assert_int_equal(file.size, 1024 + 4 * 2);
    expect_header(file, (int32_t[]){20240520, 1, 4});
    assert_memory_equal(file.data + 1024, ((uint16_t[]){'c', 65535, 65534, 'd'}), 8);
    put_bpe_model("bpe", 128256);
    succeeds("tokenize --model bpe --data docs --out new/a.bin");
    file = contents("new/a.bin");
    assert_int_equal(file.size, 1024 + 4 * 4);
    expect_header(file, (int32_t[]){20240801, 7, 4});
    assert_memory_equal(file.data + 1024, ((int32_t[]){'c', 128255, 128254, 'd'}), 16);
    assert_string_equal(listing("new"), "a.bin");
    assert_false(path_exists(".cache"));
}

static void its_tokens_are_those_of_training_at_any_thread_count(void **state) {
    Bytes line = repeated("abab cab ", 150000); /* more than one batch, and no line's end */
    put_bytes("a.txt", line.data, line.size);
    put_tokens("b.bin", HEADERLESS, contents("text.txt"));
    put_bpe_model("bpe", 300);
    Dataset text = dataset_from("--model bpe --data a.txt b.bin text.txt");
    for (int threads = 1; threads <= 3; threads += 2) {
        succeeds("tokenize --model bpe --data a.txt b.bin text.txt --out out.bin --threads %d",
                 threads);
        Dataset tokens = dataset_from("--model bpe --data out.bin");
        assert_string_equal(fingerprint_of(&tokens), fingerprint_of(&text));
    }
    assert_int_equal(dataset_from("--model bpe --data a.txt").tokens, 6 * 150000);
}

/* A cut inside it could change its ids: the first rules part one "ab" at each cut. */
static void one_enormous_word_is_encoded_whole_or_refused(void **state) {
    enum { PAIRS = 2200000 };
    put_text("word.txt", formatted("c%s", repeated("ab", PAIRS).data));
    put_bpe_model("bpe", 300);
    assert_int_equal(dataset_from("--model bpe --data word.txt").tokens, 1 + PAIRS);
    assert_int_equal(dataset_from("--model bpe --data word.txt --data-rules 1").tokens, 2 + PAIRS);
    append_gzip("longer.gz", repeated("ab", 33 << 20));
    expect_error(nibble("tokenize --model bpe --data longer.gz --out a.bin"), 1,
                 "longer.gz|64.0 MiB|split it");
}

static void what_it_refuses_leaves_the_files_as_they_were(void **state) {
    static const struct {
        const char *options;
        int status;
        const char *message;
    } cases[] = {
        {"--data text.txt", 2, "--out is missing"},
        {"--out old.bin", 2, "--data is missing"},
        {"--data text.txt --out text.txt", 2, "text.txt|.bin"},
        {"--data old.bin text.txt --out ./old.bin", 2, "also read by --data"},
        {"--data link.bin --out old.bin", 2, "also read by --data|link.bin"},
        {"--data . --out old.bin", 2, "also read by --data"},
        {"--data pairs.jsonl --out old.bin", 1, "pairs.jsonl|scored"},
        {"--data text.txt very-bad.jsonl --out old.bin", 1, "very-bad.jsonl, line 1"},
        {"--data empty.txt --out old.bin", 1, "empty.txt|no text"},
        {"--data text.txt --out old.bin --model gpt2-124m", 1, "text.txt|--tokenizer"},
    };
    assert_int_equal(symlink("old.bin", "link.bin"), 0);
    put_text("pairs.jsonl", "{\"prompt\": \"a\", \"completion\": \"b\"}");
    put_text("very-bad.jsonl", "{");
    put_text("empty.txt", "");
    put_tokens("old.bin", LLMC_16, bytes_of("old")); /* no older than the text beside it */
    const char *before = listing(".");
    for (int64_t i = 0; i < COUNT(cases); i++)
        expect_error(nibble("tokenize --model gpt2-tiny %s", cases[i].options), cases[i].status,
                     cases[i].message);
    Child *cramped = child_start("tokenize --model gpt2-tiny --data text.txt --out old.bin",
                                 (Surroundings){.largest_file = 2000});
    expect_error(child_finish(cramped), 1, "cannot write old.bin");
    assert_string_equal(listing("."), before);
    assert_int_equal(contents("old.bin").size, 1024 + 3 * 2);
}

static void the_header_is_never_made_to_wrap(void **state) {
    TokenWriter writer;
    expect_ok(token_writer_open(&writer, "a.bin", 256, &cli_arena, &test_error));
    writer.count = INT32_MAX - 1;
    expect_ok(token_writer_add(&writer, &(int32_t){1}, 1, &test_error));
    assert_false(token_writer_add(&writer, &(int32_t){1}, 1, &test_error));
    expect_phrases(test_error.message, "a.bin|2,147,483,647|in parts");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(it_writes_llm_cs_format_in_16_or_32_bits),
        cli_test(its_tokens_are_those_of_training_at_any_thread_count),
        cli_test(one_enormous_word_is_encoded_whole_or_refused),
        cli_test(what_it_refuses_leaves_the_files_as_they_were),
        cli_test(the_header_is_never_made_to_wrap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
