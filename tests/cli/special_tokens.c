/* Training, sampling and the export agree on the special tokens, and on what a record gives. */
#include "tests/support/cli_text.h"

#define TRAIN                                                                                      \
    "train --model m --seq-len 8 --batch-size 1 --val-fraction 0 --threads 1 --overwrite --out "   \
    "run "
#define PAIR(prompt, completion)                                                                   \
    "{\"prompt\": \"" prompt "\", \"completion\": \"" completion "\"}\n"
#define IDS(...)                                                                                   \
    (const int32_t[]) {                                                                            \
        __VA_ARGS__, END_OF_LIST                                                                   \
    }

enum { BOS, TEXT_END, TURN_END, A, B, SPACE, SPACE_B, LINE_END, VOCAB };
enum { PADDING = -1, END_OF_LIST = -2, LONGEST = 16 };

static void put_config(const char *more) {
    put_text("m/config.json",
             formatted("{\"model_type\": \"llama\", \"num_hidden_layers\": 1, \"hidden_size\": 8, "
                       "\"intermediate_size\": 8, \"num_attention_heads\": 1, "
                       "\"max_position_embeddings\": 16, \"vocab_size\": %d, %s}",
                       VOCAB, more));
}

/* A Llama without weights. Its config ends texts with <text>, and its tokenizer with <turn>. */
static void put_chat_model(void) {
    put_config("\"eos_token_id\": 1, \"bos_token_id\": 99");
    put_text("m/tokenizer_config.json", "{\"eos_token\": \"<turn>\", \"pad_token\": \"<text>\"}");
    put_text("m/tokenizer.json",
             "{\"added_tokens\": [{\"content\": \"<s>\"}, {\"content\": \"<text>\"}, {\"content\": "
             "\"<turn>\"}],"
             " \"post_processor\": {\"type\": \"TemplateProcessing\","
             "  \"single\": [{\"SpecialToken\": {\"id\": \"<s>\"}}, {\"Sequence\": {}}],"
             "  \"special_tokens\": {\"<s>\": {\"ids\": [0]}}},"
             " \"model\": {\"merges\": [[\" \", \"b\"]], \"vocab\": {\"<s>\": 0, \"<text>\": 1,"
             "  \"<turn>\": 2, \"a\": 3, \"b\": 4, \" \": 5, \" b\": 6, \"\\n\": 7}}}");
}

static void expect_list(const int32_t *found, int64_t count, const int32_t *wanted) {
    for (int64_t i = 0; i < count; i++) assert_int_equal(found[i], wanted[i]);
    assert_int_equal(wanted[count], END_OF_LIST);
}

static void expect_targets(const char *record, const int32_t *wanted) {
    int32_t inputs[LONGEST], targets[LONGEST];
    put_text("a.jsonl", record);
    Dataset data = dataset_from("--model m --data a.jsonl");
    Row row = {inputs, targets, PADDING};
    expect_ok(dataset_read(&row, &data, 0, &test_error));
    expect_list(targets, row.needed, wanted);
}

static void expect_documents(const char *first, const char *second, const int32_t *wanted) {
    int32_t ids[LONGEST];
    put_text("docs/1", first), put_text("docs/2", second);
    Dataset data = dataset_from("--model m --data docs");
    assert_in_range(data.tokens, 1, LONGEST);
    expect_ok(corpus_read(ids, &data.corpus, 0, data.tokens, &(Cursor){0}, &test_error));
    expect_list(ids, data.tokens, wanted);
}

static void the_tokenizers_end_token_comes_first(void **state) {
    put_chat_model();
    expect_targets(PAIR("a", "b"), IDS(PADDING, B, TURN_END));
    put_config("\"eos_token_id\": [1, 2]");
    expect_documents("a", "b", IDS(BOS, A, TURN_END, BOS, B));
    put_text("m/special_tokens_map.json", "{\"eos_token\": \"<s>\"}");
    expect_targets(PAIR("a", "b"), IDS(PADDING, B, BOS));
    remove_path("m/special_tokens_map.json"), remove_path("m/tokenizer_config.json");
    expect_targets(PAIR("a", "b"), IDS(PADDING, B, TEXT_END));
}

static void an_end_token_that_is_missing_or_has_no_row_is_refused(void **state) {
    put_chat_model();
    put_text("a.jsonl", PAIR("a", "b"));
    put_text("docs/1", "abab"), put_text("docs/2", "abab");
    put_text("m/tokenizer_config.json", "{\"eos_token\": \"<new>\"}");
    expect_error(nibble(TRAIN "--from-scratch --data docs/1"), 1,
                 "end token has id 8|only 8|eos_token");
    expect_error(nibble("tokenize --model m --data docs --out a.bin"), 1, "end token has id 8");
    remove_path("m/tokenizer_config.json");
    put_config("\"eos_token_id\": 50256");
    expect_error(nibble(TRAIN "--from-scratch --data a.jsonl"), 1, "need an end token|eos_token");
    expect_error(nibble("tokenize --model m --data docs --out a.bin"), 1, "need an end token");
    succeeds("tokenize --model m --data docs/1 --out a.bin");
}

static void every_file_of_the_export_names_what_was_trained(void **state) {
    put_chat_model();
    put_text("a.jsonl", PAIR("a", "b"));
    succeeds(TRAIN "--from-scratch --data a.jsonl --steps 60 --lr 0.03");
    const json_t *config = json_in_file("run/model/config.json");
    const json_t *generation = json_in_file("run/model/generation_config.json");
    assert_int_equal(integer_at(config, "eos_token_id"), TURN_END);
    assert_int_equal(integer_at(generation, "eos_token_id/0"), TURN_END);
    assert_int_equal(integer_at(generation, "eos_token_id/1"), TEXT_END);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(integer_at(i ? config : generation, "bos_token_id"), BOS);
        assert_int_equal(integer_at(i ? config : generation, "pad_token_id"), TEXT_END);
    }
    assert_string_equal(succeeds("sample --model run --temperature 0 --prompt a").out, "ab\n");
    assert_string_equal(succeeds("sample --model run --temperature 0 --prompt <s>a").out,
                        "<s>ab\n");

    put_text("m/tokenizer_config.json", "{}");
    succeeds(TRAIN "--from-scratch --data a.jsonl --steps 1");
    assert_string_equal(text_at(json_in_file("run/model/tokenizer_config.json"), "eos_token"),
                        "<text>");
}

/* The padding token is in the text, so a checkpoint that named it would stop its embedding's
 * training. */
static void a_resumed_run_keeps_its_tokens(void **state) {
    put_chat_model();
    put_text("a.jsonl", PAIR("<text>a ", "b"));
    for (int rules = 1; rules <= 2; rules++) {
        const char *train =
            formatted(TRAIN "--from-scratch --data a.jsonl --steps 4 --data-rules %d", rules);
        succeeds("%s --out whole", train);
        succeeds("%s --stop-after 2", train);
        succeeds("train --out run --resume");
        expect_same_run("whole", "run", 4);
        assert_string_equal(text_at(json_in_file("run/model/tokenizer_config.json"), "eos_token"),
                            rules == 1 ? "<text>" : "<turn>");
    }
}

static void a_special_token_in_the_text_is_not_added_again(void **state) {
    put_chat_model();
    expect_targets(PAIR("<s>a", "b<turn>"), IDS(PADDING, B, TURN_END));
    expect_targets(PAIR("a", "b<turn>\\n"), IDS(PADDING, B, TURN_END, LINE_END));
    expect_targets(PAIR("a<turn>", ""), IDS(PADDING, PADDING, TURN_END));
    expect_documents("<s>a<turn>\n", "<s>b", IDS(BOS, A, TURN_END, LINE_END, BOS, B));
    replace_in_file("m/tokenizer.json", "\"ids\": [0]", "\"ids\": []");
    expect_documents("a", "<turn>b", IDS(A, TURN_END, B));
}

static void a_space_at_the_prompts_end_joins_the_answer(void **state) {
    put_chat_model();
    expect_targets(PAIR("a ", "b"), IDS(PADDING, SPACE_B, TURN_END));
    expect_targets(PAIR("a ", "a"), IDS(PADDING, PADDING, A, TURN_END));
}

static void a_changed_setting_is_not_hidden_by_the_cache(void **state) {
    put_chat_model();
    expect_documents("ab", "b", IDS(BOS, A, B, TURN_END, BOS, B));
    replace_in_file("m/config.json", "\"vocab_size\": 8", "\"vocab_size\": 9");
    expect_documents("ab", "b", IDS(BOS, A, B, TURN_END, BOS, B));
    put_text("m/added_tokens.json", "{\"ab\": 8}");
    expect_documents("ab", "b", IDS(BOS, VOCAB, TURN_END, BOS, B));
}

static void a_field_that_changes_the_input_is_refused(void **state) {
#define ALPACA "\"instruction\": \"Add 1\", \"output\": \"3\", "
#define LABELLED "\"input_ids\": [1, 2, 3], \"labels\": [-100, 2, 3], "
    static const char *const cases[][2] = {
        {"\"text\": \"a\", \"System\": \"Be brief\"", "`System`"},
        {ALPACA "\"images\": [\"a.png\"]", "`images`"},
        {ALPACA "\"input\": \"\", \"Input\": \"2\"", "`Input`"},
        {"\"prompt\": \"a\", \"completion\": \"b\", \"context\": \"c\"", "`context`"},
        {"\"text\": \"a\", \"conversation\": [{}]", "`conversation`"},
        {LABELLED "\"completion_mask\": [0, 0, 1]", "`completion_mask`"},
        {LABELLED "\"position_ids\": [0, 1, 0]", "`position_ids`"},
        {LABELLED "\"attention_mask\": [1, 1, 2]", "`attention_mask`"},
        {ALPACA "\"system\": \"\", \"history\": [], \"tools\": null, \"id\": 7"},
        {"\"prompt\": \"Add 1\", \"completion\": \"b\", \"instruction\": \"Add\""},
        {LABELLED "\"completion_mask\": [0, 1, 1], \"position_ids\": [0, 1, 2]"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_text("a.jsonl", formatted("{%s}", cases[i][0]));
        Outcome outcome = nibble("inspect a.jsonl");
        if (cases[i][1])
            expect_error(outcome, 1, formatted("a.jsonl, line 1|%s|remove the field", cases[i][1]));
        else
            expect_status(outcome, 0);
    }
}

static void settings_that_we_cannot_honour_are_refused_by_name(void **state) {
    static const char *const cases[][3] = {
        {"tokenizer_config.json", "{\"tokenizer_class\": \"CohereTokenizer\"}",
         "CohereTokenizer|--tokenizer m/tokenizer.json"},
        {"tokenizer_config.json", "{\"fix_mistral_regex\": true}", "fix_mistral_regex"},
        {"added_tokens.json", "{", "m/added_tokens.json|JSON"},
        {"adapter_config.json", "{}", "adapter_config.json|merge"},
    };
    const char *tokenize = "tokenize --model m --data text.txt --out a.bin";
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_chat_model();
        put_text(formatted("m/%s", cases[i][0]), cases[i][1]);
        expect_error(nibble("%s", tokenize), 1, cases[i][2]);
        if (i == 0) succeeds("%s --tokenizer m/tokenizer.json", tokenize);
        remove_path("m");
    }
    put_chat_model();
    replace_in_file("m/config.json", "llama", "qwen2");
    expect_error(nibble("%s", tokenize), 1, "Qwen2|byte-level");
    put_config("\"sliding_window\": 4");
    expect_error(nibble("%s", tokenize), 1, "sliding_window|null");
    put_config("\"transformers_weights\": \"other.safetensors\"");
    expect_error(nibble("%s", tokenize), 1, "transformers_weights");
}

static void a_block_keeps_all_its_tensors(void **state) {
    put_chat_model();
    put_config("\"mlp_bias\": true");
    succeeds(TRAIN "--from-scratch --data text.txt --steps 1");
    replace_in_file("run/model/config.json", "\"mlp_bias\": true", "\"mlp_bias\": false");
    expect_error(nibble("eval --model run/model --data text.txt"), 1, "proj.bias|no place");
}

/* The first two patterns read the rest of the text again at each letter. */
static void a_pattern_has_bounded_work_for_each_byte(void **state) {
    static const char *const patterns[] = {"a+b|a", "(?:a|c)(?=a*[bd])", "a+b|a+"};
    put_text("a.txt", repeated("a", 1 << 20).data);
    for (int64_t i = 0; i < COUNT(patterns); i++) {
        put_chat_model();
        replace_in_file(
            "m/tokenizer.json", "\"model\"",
            formatted("\"pre_tokenizer\": {\"type\": \"Split\", \"behavior\": \"Isolated\", "
                      "\"pattern\": {\"Regex\": \"%s\"}}, \"model\"",
                      patterns[i]));
        Outcome outcome = nibble("tokenize --model m --data a.txt --out a.bin");
        if (i < 2)
            expect_error(outcome, 1, "a.txt|pattern cannot split");
        else
            expect_phrases(outcome.err, "wrote 1,048,577 tokens");
    }
}

static uint32_t vocabulary_in(const char *folder) {
    Tokenizer tokenizer;
    expect_ok(tokenizer_read(&tokenizer, folder, &cli_arena, &test_error) &&
              tokenizer_load(&tokenizer, &test_error));
    return tokenizer_vocabulary_checksum(&tokenizer);
}

static void a_vocabularys_checksum_is_of_its_tokens_alone(void **state) {
    put_model("bytes");
    assert_int_equal(vocabulary_in("bytes"),
                     tokenizer_vocabulary_checksum(&(Tokenizer){TOKENIZER_BYTES}));
    put_chat_model();
    uint32_t sum = vocabulary_in("m");
    put_text("m/tokenizer_config.json",
             "{\"unk_token\": \"<new>\", \"split_special_tokens\": true}");
    succeeds(TRAIN "--from-scratch --data text.txt --steps 1");
    assert_int_equal(vocabulary_in("run/model"), sum);
    replace_in_file("m/tokenizer.json", "\"a\": 3", "\"c\": 3");
    assert_int_not_equal(vocabulary_in("m"), sum);
}

/* Three ranks cut the table inside its rows. */
static void ranks_export_a_stable_embedding_together(void **state) {
    needs_ranks();
    const char *train = TRAIN_SMALL "--stable-embedding --steps 1 --lr 0 --device cpu";
    succeeds("%s --out one", train);
    succeeds("RANKS=3 %s --out three", train);
    assert_true(same_contents("one/model/model.safetensors", "three/model/model.safetensors"));
    assert_string_equal(listing("three/model"),
                        "config.json model.safetensors tokenizer.json tokenizer_config.json");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(the_tokenizers_end_token_comes_first),
        cli_test(an_end_token_that_is_missing_or_has_no_row_is_refused),
        cli_test(every_file_of_the_export_names_what_was_trained),
        cli_test(a_resumed_run_keeps_its_tokens),
        cli_test(a_special_token_in_the_text_is_not_added_again),
        cli_test(a_space_at_the_prompts_end_joins_the_answer),
        cli_test(a_changed_setting_is_not_hidden_by_the_cache),
        cli_test(a_field_that_changes_the_input_is_refused),
        cli_test(settings_that_we_cannot_honour_are_refused_by_name),
        cli_test(a_block_keeps_all_its_tensors),
        cli_test(a_pattern_has_bounded_work_for_each_byte),
        cli_test(a_vocabularys_checksum_is_of_its_tokens_alone),
        cli_test(ranks_export_a_stable_embedding_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
