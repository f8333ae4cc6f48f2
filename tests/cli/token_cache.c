/* The cache of tokens is used again, is never stale, and survives damage and company. */
#include "tests/support/cli_text.h"

#include <fcntl.h>
#include <sys/stat.h>

#define EVAL_PACKED "eval " SMALL "--data text.gz"

static const char *only_cache(const char *folder) {
    const char *name = listing(folder);
    expect(ends_with(name, ".tokens") && !strchr(name, ' '), "%s holds `%s`", folder, name);
    return formatted("%s/%s", folder, name);
}

static struct stat status_of(const char *path) {
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status;
}

static void it_is_built_once_and_found_again_when_the_data_moves(void **state) {
    append_gzip("text.gz", contents("text.txt"));
    Outcome first = succeeds(EVAL_PACKED);
    const char *cache = only_cache(".cache/tokens");
    expect_phrases(first.err, cache);
    ino_t built = status_of(cache).st_ino;
    move_path("text.gz", "moved.gz");
    assert_string_equal(succeeds("eval " SMALL "--data moved.gz").out, first.out);
    assert_true(status_of(only_cache(".cache/tokens")).st_ino == built);
}

static void an_edit_that_keeps_size_and_time_is_seen(void **state) {
    put_text("a.jsonl", "{\"text\": \"one\"}");
    struct stat before = status_of("a.jsonl");
    dataset_from("--model gpt2-tiny --data a.jsonl");
    patch_file("a.jsonl", 10, "two", 3);
    assert_int_equal(
        utimensat(AT_FDCWD, "a.jsonl", (struct timespec[]){before.st_atim, before.st_mtim}, 0), 0);
    Dataset data = dataset_from("--model gpt2-tiny --data a.jsonl");
    expect_tokens(&data, bytes_of("two"));
    append_gzip("b.jsonl.gz", contents("a.jsonl"));
    dataset_from("--model gpt2-tiny --data b.jsonl.gz");
    move_path("b.jsonl.gz", "b.txt.gz");
    data = dataset_from("--model gpt2-tiny --data b.txt.gz");
    expect_tokens(&data, contents("a.jsonl"));
}

static void expect_ids(const char *options, const int32_t *wanted, int64_t count) {
    Dataset data = dataset_from("--model bpe --data docs %s", options);
    int32_t ids[8];
    assert_int_equal(data.tokens, count);
    expect_ok(corpus_read(ids, &data.corpus, 0, count, &(Cursor){0}, &test_error));
    assert_memory_equal(ids, wanted, (size_t)count * sizeof *ids);
}

static void another_tokenizer_end_token_or_vocabulary_is_seen(void **state) {
    append_gzip("docs/1", bytes_of("ab")), append_gzip("docs/2", bytes_of("c"));
    put_bpe_model("bpe", 65536);
    expect_ids("", (int32_t[]){65535, 65534, 'c'}, 3);
    expect_ids("--tokenizer bytes", (int32_t[]){'a', 'b', 65534, 'c'}, 4);
    replace_in_file("bpe/config.json", "65534", "65533");
    expect_ids("", (int32_t[]){65535, 65533, 'c'}, 3);
    replace_in_file("bpe/tokenizer.json", "65535", "65532");
    expect_ids("", (int32_t[]){65532, 65533, 'c'}, 3);
    replace_in_file("bpe/config.json", "65536", "65537");
    expect_ids("", (int32_t[]){65532, 65533, 'c'}, 3);
    put_bpe_model("bpe", 65537);
    expect_ids("", (int32_t[]){65536, 65535, 'c'}, 3);
}

static void a_damaged_cache_is_built_again(void **state) {
    append_gzip("text.gz", contents("text.txt"));
    const char *result = succeeds(EVAL_PACKED).out, *cache = only_cache(".cache/tokens");
    Bytes whole = contents(cache);
    const int64_t places[] = {0, 16, 24, 500, whole.size - 40, whole.size - 1};
    for (int64_t i = 0; i < 2 * COUNT(places); i++) {
        int64_t at = places[i / 2];
        if (i % 2)
            cut_file(cache, at);
        else
            patch_file(cache, at, &(char){(char)(whole.data[at] ^ 1)}, 1);
        Outcome o = succeeds(EVAL_PACKED);
        expect_phrases(o.err, "damaged");
        assert_string_equal(o.out, result);
        assert_memory_equal(contents(only_cache(".cache/tokens")).data, whole.data, whole.size);
    }
}

static void it_lives_where_the_environment_says(void **state) {
    append_gzip("text.gz", contents("text.txt"));
    succeeds("NIBBLE_CACHE=own XDG_CACHE_HOME=xdg HOME=home " EVAL_PACKED);
    only_cache("own/tokens");
    succeeds("NIBBLE_CACHE= XDG_CACHE_HOME=xdg HOME=home " EVAL_PACKED);
    only_cache("xdg/nibble/tokens");
    succeeds("NIBBLE_CACHE= XDG_CACHE_HOME= HOME=home " EVAL_PACKED);
    only_cache("home/.cache/nibble/tokens");
}

static void without_a_place_it_is_a_temporary_file(void **state) {
    append_gzip("text.gz", contents("text.txt"));
    expect_ok(folder_create("tmp", &test_error));
    const char *result = succeeds("eval " SMALL "--data text.txt").out;
    static const char *const settings[] = {"NIBBLE_CACHE=text.txt",
                                           "NIBBLE_CACHE= XDG_CACHE_HOME= HOME="};
    for (int64_t i = 0; i < COUNT(settings); i++) {
        Outcome o = succeeds("TMPDIR=tmp %s " EVAL_PACKED, settings[i]);
        expect_phrases(o.err, "temporary file|NIBBLE_CACHE");
        assert_string_equal(o.out, result);
    }
    append_gzip("text.gz", repeated("more ", 10000));
    Child *cramped = child_start("TMPDIR=tmp train " SMALL "--data text.gz --out run",
                                 (Surroundings){.largest_file = 10000});
    expect_error(child_finish(cramped), 1, "cannot write|NIBBLE_CACHE");
    assert_string_equal(listing("tmp"), "");
    assert_string_equal(listing(".cache/tokens"), "");
}

static void processes_may_build_it_at_once(void **state) {
    enum { PROCESSES = 4 };
    put_prose("long.txt", 2000000, 1);
    append_gzip("long.gz", contents("long.txt"));
#define BRIEFLY "train " SMALL "--steps 1 --val-fraction 0 --no-save --threads 1 "
    Child *children[PROCESSES];
    for (int i = 0; i < PROCESSES; i++)
        children[i] =
            child_start(formatted(BRIEFLY "--data long.gz --out %d", i), (Surroundings){0});
    succeeds(BRIEFLY "--data long.txt --out plain");
    for (int i = 0; i < PROCESSES; i++) {
        Outcome o = child_finish(children[i]);
        expect_status(o, 0);
        expect(!strstr(o.err, "damaged") && !strstr(o.err, "temporary"), "%s", o.err);
        assert_true(step_metric(formatted("%d", i), 1, "loss") == step_metric("plain", 1, "loss"));
    }
    only_cache(".cache/tokens");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(it_is_built_once_and_found_again_when_the_data_moves),
        cli_test(an_edit_that_keeps_size_and_time_is_seen),
        cli_test(another_tokenizer_end_token_or_vocabulary_is_seen),
        cli_test(a_damaged_cache_is_built_again),
        cli_test(it_lives_where_the_environment_says),
        cli_test(without_a_place_it_is_a_temporary_file),
        cli_test(processes_may_build_it_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
