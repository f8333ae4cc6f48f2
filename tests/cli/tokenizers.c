/* --tokenizer and --vocab-size, and sampling through a tokenizer. */
#include "tests/support/cli_files.h"

#define REPLACEMENT "\xef\xbf\xbd"

/* Like Llama 2's. Ids 4 and 5 are the bytes of é, and there is no id 8. */
static void put_tokenizer(const char *path) {
    put_text(path,
             "{\"added_tokens\": [{\"content\": \"<s>\"}, {\"content\": \"</s>\"}],"
             " \"pre_tokenizer\": {\"type\": \"Metaspace\", \"replacement\": \"▁\"},"
             " \"post_processor\": {\"type\": \"TemplateProcessing\","
             "  \"single\": [{\"SpecialToken\": {\"id\": \"<s>\"}}, {\"Sequence\": {}}],"
             "  \"special_tokens\": {\"<s>\": {\"ids\": [0]}}},"
             " \"model\": {\"byte_fallback\": true, \"merges\": [\"▁ a\"], \"vocab\": {\"<s>\": 0,"
             "  \"</s>\": 1, \"▁\": 2, \"a\": 3, \"<0xC3>\": 4, \"<0xA9>\": 5, \"▁a\": 6, \"b\": 7,"
             "  \"c\": 9}}}");
}

static int64_t setting(const char *model, const char *key) {
    return integer_at(json_in_file(formatted("%s/config.json", model)), key);
}

static void a_learnt_tokenizer_is_saved_and_found_again(void **state) {
    succeeds(TRAIN_SMALL "--vocab-size 300 --steps 4 --out whole");
    assert_int_equal(setting("whole/model", "vocab_size"), 300);
    assert_int_equal(setting("whole/model", "eos_token_id"), 256);
    succeeds(TRAIN_SMALL "--vocab-size 300 --steps 4 --stop-after 2 --out halves");
    Outcome resumed = succeeds("train --out halves --resume");
    assert_null(strstr(resumed.err, "tokenizer  learning"));
    expect_same_run("whole", "halves", 4);
    assert_true(same_contents("whole/model/tokenizer.json", "halves/model/tokenizer.json"));
    assert_true(
        starts_with(succeeds("sample --model whole --prompt héllo --tokens 5").out, "héllo"));

    succeeds(TRAIN_SMALL "--tokenizer whole --steps 4 --out borrower");
    assert_true(same_contents("whole/model/model.safetensors", "borrower/model/model.safetensors"));
}

static void too_few_pairs_are_reported(void **state) {
    put_text("text.txt", "ab ab ab ab ab ab ab ab ab ab ab ab ab ab ab ab ab ab ab ab ab ab ab");
    Outcome outcome = succeeds(TRAIN_SMALL "--vocab-size 300 --batch-size 1 --steps 1 --out run");
    expect_phrases(outcome.err, "too few pairs|only 259 tokens");
    assert_int_equal(setting("run/model", "vocab_size"), 300);
}

static void a_plan_needs_no_text(void **state) {
    int64_t bytes = integer_at(json_from("plan " SMALL), "params");
    assert_int_equal(integer_at(json_from("plan " SMALL "--vocab-size 1256"), "params"),
                     bytes + 64000);
}

static void the_end_token_comes_from_the_tokenizer(void **state) {
    put_tokenizer("own/tokenizer.json");
    put_text("text.txt", "a b c a b c a b c a b c a b c a b c");
    const char *train = TRAIN_SMALL "--batch-size 1 --steps 1 --overwrite --out run --tokenizer";
    succeeds("%s own", train);
    assert_int_equal(setting("run/model", "vocab_size"), 10);
    assert_int_equal(setting("run/model", "eos_token_id"), 1);
    put_text("own/tokenizer_config.json", "{\"eos_token\": {\"content\": \"c\"}}");
    succeeds("%s own/tokenizer.json", train);
    assert_int_equal(setting("run/model", "eos_token_id"), 9);
    assert_true(same_contents("own/tokenizer.json", "run/model/tokenizer.json"));
}

static void options_that_do_not_fit_are_refused(void **state) {
    put_model("model");
    put_tokenizer("large.json");
    replace_in_file("large.json", "\"c\": 9", "\"c\": 256");
    put_tokens("ids.bin", LLMC_16, contents("text.txt"));
    put_text("empty/notes.txt", "");
    const char *train = "train --steps 1 --out run --model";
    expect_error(nibble("%s model --data text.txt --vocab-size 300", train), 2,
                 "--vocab-size|--from-scratch");
    expect_error(nibble("%s model --data text.txt --tokenizer large.json", train), 2,
                 "257 tokens|256|--from-scratch");
    expect_error(nibble("%s gpt2-tiny --data text.txt --vocab-size 300 --tokenizer bytes", train),
                 2, "--vocab-size|--tokenizer");
    expect_error(nibble("%s gpt2-tiny --data ids.bin --vocab-size 300", train), 2,
                 "ids.bin|learns from text");
    expect_error(nibble("%s gpt2-tiny --data text.txt --tokenizer empty", train), 1,
                 "empty|no tokenizer.json");
    expect_error(nibble("%s gpt2-tiny --data text.txt --tokenizer text.txt", train), 1,
                 "text.txt|JSON");
    expect_error(
        nibble("sample --model gpt2-tiny --device cpu --tokenizer large.json --prompt \xff"), 2,
        "--prompt|UTF-8");
}

static void use_foreign_tokenizer(void) {
    replace_in_file("model/config.json", "\"reads_bytes\": true", "\"reads_bytes\": false");
    remove_path("model/tokenizer.json");
}

static void a_tokenizer_that_we_cannot_run_is_passed_on(void **state) {
    static const char *const cases[][3] = {
        {"tokenizer.model", "pieces", "tokenizer.json is missing|tokenizer.model"},
        {"tokenizer.json", "{\"model\": {\"type\": \"Unigram\"}}", "model/tokenizer.json|Unigram"},
    };
    put_model("model");
    use_foreign_tokenizer();
    put_tokens("ids.bin", LLMC_16, contents("text.txt"));
    const char *train = "train --model model --seq-len 16 --steps 1 --overwrite --out run --data";
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_text(formatted("model/%s", cases[i][0]), cases[i][1]);
        expect_error(nibble("%s text.txt", train), 1,
                     formatted("text.txt|%s|token files", cases[i][2]));
        succeeds("%s ids.bin", train);
        assert_string_equal(contents(formatted("run/model/%s", cases[i][0])).data, cases[i][1]);
    }
}

/* A model that writes `script`, whatever it reads: position p's embedding alone decides what
 * follows it. Ids 8 and 200, which the tokenizer lacks, are always likelier still. */
static void put_scripted_model(const int *script, int count) {
    enum { WIDTH = 64 };
    put_model("model");
    use_foreign_tokenizer();
    put_tokenizer("model/tokenizer.json");
    replace_in_file("model/config.json", "\"eos_token_id\": 0", "\"eos_token_id\": [1, 9]");
    Weights *weights = read_weights("model");
    for (Weight *w = weights->all; w < weights->all + weights->count; w++)
        for (int64_t i = 0; i < w->stored.count; i++)
            w->values[i] = ends_with(w->name, "ln_f.weight") ? 1 : 0;
    float *tokens = weight_named(weights, "transformer.wte.weight")->values;
    for (int p = 0; p < count; p++) {
        weight_named(weights, "transformer.wpe.weight")->values[p * WIDTH + p] = 1000;
        tokens[script[p] * WIDTH + p] = 1;
        tokens[8 * WIDTH + p] = tokens[200 * WIDTH + p] = 2;
    }
    put_weights("model", weights);
}

static const char *sample(const char *options) {
    return succeeds("sample --model model --temperature 0 %s", options).out;
}

static void samples_are_whole_characters_with_the_right_spaces(void **state) {
    static const int script[] = {6, 6, 4, 5, 4, 7, 5, 9, 3};
    put_scripted_model(script, COUNT(script));
    assert_string_equal(sample(""), "a aé" REPLACEMENT "b" REPLACEMENT "\n");
    assert_string_equal(sample("--tokens 3"), "a a" REPLACEMENT "\n");
    assert_string_equal(sample("--prompt a --tokens 3"), "a aé\n"); /* <s> and ▁a are read */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(a_learnt_tokenizer_is_saved_and_found_again),
        cli_test(too_few_pairs_are_reported),
        cli_test(a_plan_needs_no_text),
        cli_test(the_end_token_comes_from_the_tokenizer),
        cli_test(options_that_do_not_fit_are_refused),
        cli_test(a_tokenizer_that_we_cannot_run_is_passed_on),
        cli_test(samples_are_whole_characters_with_the_right_spaces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
