/* JSONL: which tokens a record gives, which of them are scored, and what is refused. */
#include "tests/support/cli_text.h"

#define TINY "--model gpt2-tiny "
#define FROZEN                                                                                     \
    "train " SMALL "--batch-size 1 --lr 0 --matmul float --no-save --out run --overwrite "
#define PAIR(prompt, completion) "{\"prompt\": \"" prompt "\", \"completion\": \"" completion "\"}"

enum { PADDING = -1, LONGEST = 256 };

/* '$' stands for token 0, the end token of bytes, and '.' for a target that is not scored. */
static void expect_sample(const Dataset *data, int64_t sample, const char *inputs,
                          const char *targets) {
    int32_t in[LONGEST], out[LONGEST];
    char shown[2][LONGEST + 1] = {"", ""};
    Row row = {in, out, PADDING};
    expect_ok(dataset_read(&row, data, sample, &test_error));
    int64_t needed = row.needed;
    for (int64_t t = 0; t < data->length; t++) {
        if (t >= needed) assert_int_equal(out[t], PADDING);
        if (t >= needed) continue;
        shown[0][t] = (char)(in[t] ? in[t] : '$');
        shown[1][t] = (char)(out[t] == PADDING ? '.' : out[t] ? out[t] : '$');
    }
    assert_string_equal(shown[0], inputs);
    assert_string_equal(shown[1], targets);
}

static void only_the_answer_and_its_end_are_scored(void **state) {
    put_text("a.jsonl", PAIR("ask:", "yes") PAIR("ask:", "") PAIR("", "yes") PAIR("ask:", "just")
                            PAIR("ask:", "maybe") PAIR("too long:", "no") PAIR("", ""));
    Dataset data = dataset_from(TINY "--data a.jsonl --seq-len 8");
    assert_int_equal(dataset_samples(&data), 7);
    expect_sample(&data, 0, "ask:yes", "...yes$");
    expect_sample(&data, 1, "ask:", "...$");
    expect_sample(&data, 2, "yes", "es$");
    expect_sample(&data, 3, "ask:just", "...just$");
    expect_sample(&data, 4, "ask:mayb", "...maybe");
    expect_sample(&data, 5, "", "");
    expect_sample(&data, 6, "", "");
    Outcome o = succeeds("eval " SMALL "--data a.jsonl --seq-len 8 --json");
    expect_phrases(o.err, "2 of 7 samples are cut to --seq-len 8; 11 would|2 of 7 samples have no");
    expect_phrases(o.out, "\"samples\": 7|\"tokens\": 18");
}

static void alpaca_gets_its_prompt(void **state) {
    static const char *const prompts[] = {
        "Below is an instruction that describes a task. Write a response that appropriately "
        "completes the request.\n\n### Instruction:\nAdd\n\n### Response:",
        "Below is an instruction that describes a task, paired with an input that provides further "
        "context. Write a response that appropriately completes the request.\n\n### Instruction:\n"
        "Add\n\n### Input:\n1 2\n\n### Response:"};
    put_text(
        "a.json",
        "[\n  {\n    \"instruction\": \"Add\",\n    \"input\": \"\",\n    \"output\": \"3\"\n  },\n"
        "  {\"text\": \"not this\", \"instruction\": \"Add\", \"input\": \"1 2\", \"output\": "
        "\"3\"},"
        "  {\"instruction\": \"Add\", \"output\": \"3\"},"
        "  {\"instruction\": \"Add\", \"input\": null, \"output\": \"3\"}\n]");
    Dataset data = dataset_from(TINY "--data a.json --seq-len 256");
    assert_int_equal(dataset_samples(&data), 4);
    for (int64_t i = 0; i < 4; i++) {
        const char *prompt = prompts[i == 1];
        expect_sample(&data, i, formatted("%s3", prompt),
                      formatted("%s3$", repeated(".", bytes_of(prompt).size - 1).data));
    }
}

static void labels_are_unshifted_and_need_no_tokenizer(void **state) {
    put_text(
        "a.jsonl",
        "{\"input_ids\": [97, 98, 99, 100], \"labels\": [97, 98, -100, 100], \"text\": \"no\"}\n"
        "{\"input_ids\": [1, 97, 98, 1], \"labels\": [1, 97, 98, 1], "
        "\"attention_mask\": [0, 1, 1, 0]}\n"
        "{\"input_ids\": [97, 98, 1, 1, 1, 1], \"labels\": [-100, 98, -100, -100, -100, -100]}\n"
        "{\"input_ids\": [97, 98, 99], \"labels\": [120, -100, 122]}\n"
        "{\"input_ids\": [], \"labels\": []}\n");
    static const char *const models[] = {"gpt2-tiny", "gpt2-124m"};
    for (int64_t i = 0; i < COUNT(models); i++) {
        Dataset data = dataset_from("--model %s --data a.jsonl --seq-len 4", models[i]);
        expect_sample(&data, 0, "abc", "b.d");
        expect_sample(&data, 1, "a", "b");
        expect_sample(&data, 2, "a", "b");
        expect_sample(&data, 3, "ab", ".z");
        expect_sample(&data, 4, "", "");
    }
    Outcome o = succeeds("eval " SMALL "--data a.jsonl --seq-len 4");
    expect_phrases(o.err, "1 of 5 samples have labels that differ");
    assert_null(strstr(o.err, "are cut"));
    put_text("b.jsonl", PAIR("a", "b"));
    expect_error(nibble("eval --model gpt2-124m --data a.jsonl b.jsonl"), 1,
                 "b.jsonl, line 1|--tokenizer");
}

static void a_token_that_is_half_answer_is_scored_and_ids_may_need_32_bits(void **state) {
    put_bpe_model("bpe", 128256);
    put_text("a.jsonl", PAIR("aba", "bab"));
    Dataset data = dataset_from("--model bpe --data a.jsonl --seq-len 5");
    int32_t inputs[5], targets[5];
    Row row = {inputs, targets, PADDING};
    expect_ok(dataset_read(&row, &data, 0, &test_error));
    assert_int_equal(row.needed, 3);
    assert_memory_equal(inputs, ((int32_t[]){128255, 128255, 128255, 0, 0}), sizeof inputs);
    assert_memory_equal(targets, ((int32_t[]){128255, 128255, 128254, PADDING, PADDING}),
                        sizeof targets);
}

static void every_way_of_saving_gives_the_same_samples(void **state) {
#define ONE PAIR("{\\\"\\\\", "\\u00e9\\ud83d\\ude00}")
#define TWO                                                                                        \
    "{\"id\": 123456789012345678901, \"meta\": {\"a\": [{}]}, \"completion\": \"b\", \"prompt\": " \
    "\"a\"}"
    static const char *const texts[][2] = {
        {"a.jsonl", ONE "\n" TWO "\n"},
        {"b.JSONL", "\xef\xbb\xbf\r\n" ONE "\r\n \r\n\r\n" TWO},
        {"c.ndjson", ONE "\r\xef\xbb\xbf" TWO "\r"},
        {"d.json", ONE "\n" TWO "\n"},
        {"e.json", " [" ONE "," TWO "]\n"},
    };
    for (int64_t i = 0; i < COUNT(texts); i++) {
        const char *name = texts[i][0];
        Bytes wide = as_utf16(bytes_of(without_mark(bytes_of(texts[i][1])).data), i % 2);
        put_text(formatted("plain/%s", name), texts[i][1]);
        put_bytes(formatted("wide/%s", name), wide.data, wide.size);
        append_gzip(formatted("packed/%s.gz", name), bytes_of(texts[i][1]));
    }
    Dataset data = dataset_from(TINY "--data plain wide packed");
    assert_int_equal(dataset_samples(&data), 6 * COUNT(texts));
    for (int64_t i = 0; i < dataset_samples(&data); i += 2) {
        expect_sample(&data, i, "{\"\\\xc3\xa9\xf0\x9f\x98\x80}", "..\xc3\xa9\xf0\x9f\x98\x80}$");
        expect_sample(&data, i + 1, "ab", "b$");
    }
}

static void json_that_is_no_data_set_is_not_trained_on_as_prose(void **state) {
    put_text("code/package.json", "{\"name\": \"left-pad\", \"version\": 1}\n");
    expect_error(nibble("eval " SMALL "--data code/package.json"), 1,
                 "package.json|JSON without records|.txt");
    expect_error(nibble("eval " SMALL "--data code"), 1, "package.json|JSON without records|.txt");
    put_text("code/index.js", contents("text.txt").data);
    Dataset data = dataset_from(TINY "--data code");
    expect_tokens(&data, contents("text.txt"));
}

static void pythons_nan_and_infinity_are_null(void **state) {
    put_text("a.json", "[{\"text\": \"\\\" NaN\", \"score\": [NaN, Infinity, -Infinity]}]");
    Dataset data = dataset_from(TINY "--data a.json");
    expect_tokens(&data, bytes_of("\" NaN"));
    put_text("a.json", "[{\"text\": NaN}]");
    expect_error(nibble("inspect a.json"), 1, "a.json, line 1|`text` is null");
}

static void put_numbered(const char *path, int first, int count) {
    FILE *file = fopen(path, "w");
    expect(file, "cannot write %s", path);
    for (int i = first; i < first + count; i++) fprintf(file, PAIR("%d=", "%x") "\n", i, i);
    assert_int_equal(fclose(file), 0);
}

static void threads_keep_the_order(void **state) {
    put_numbered("a.jsonl", 0, 7000);
    for (int threads = 1; threads <= 3; threads += 2) {
        remove_path(".cache");
        Dataset data = dataset_from(TINY "--data a.jsonl --threads %d", threads);
        assert_int_equal(dataset_samples(&data), 7000);
        for (int i = 1000; i < 7000; i++)
            expect_sample(&data, i, formatted("%d=%x", i, i), formatted("....%x$", i));
    }
    replace_in_file("a.jsonl", "\"2000=\"", "2000");
    replace_in_file("a.jsonl", "\"2900=\"", "2900");
    replace_in_file("a.jsonl", "2950=", "\"}\nstray");
    for (int threads = 1; threads <= 3; threads += 2)
        expect_error(nibble("eval " SMALL "--data a.jsonl --threads %d", threads), 1, "line 2001:");
}

static double loss_on(const char *data) {
    return number_at(json_from("eval " SMALL "--data %s", data), "loss");
}

static void the_first_rules_hold_out_the_last_samples(void **state) {
    put_numbered("all.jsonl", 0, 100);
    put_numbered("first.jsonl", 0, 71);
    put_numbered("last.jsonl", 71, 29);
    put_numbered("usual.jsonl", 95, 5);
    succeeds(FROZEN
             "--data-rules 1 --data all.jsonl --val-fraction 0.29 --batch-size 71 --epochs 2");
    expect_steps("run", 2);
    expect_near(step_metric("run", 2, "loss"), loss_on("first.jsonl"), LOSS_TOLERANCE);
    expect_near(number_at(last_event("run", "eval"), "loss"), loss_on("last.jsonl"),
                LOSS_TOLERANCE);
    succeeds(
        FROZEN
        "--data-rules 1 --data all.jsonl --steps 1 --batch-size 8"); /* more than is held out */
    expect_near(number_at(last_event("run", "eval"), "loss"), loss_on("usual.jsonl"),
                LOSS_TOLERANCE);
    succeeds(FROZEN "--data all.jsonl --steps 1 --val text.txt");
    expect_near(number_at(last_event("run", "eval"), "loss"), loss_on("text.txt"), LOSS_TOLERANCE);
}

static void a_micro_batch_with_no_scored_token_adds_nothing(void **state) {
    put_text("one.jsonl", PAIR("ask:", "yes"));
    put_text("two.jsonl", PAIR("a prompt that fills the sample", "no") PAIR("ask:", "yes"));
    succeeds(FROZEN "--data one.jsonl --steps 1");
    double loss = step_metric("run", 1, "loss"), norm = step_metric("run", 1, "grad_norm");
    Outcome o = succeeds(FROZEN "--data two.jsonl --steps 1 --grad-accum 2 --no-shuffle");
    expect_phrases(o.err, "warning: |1 of 2 samples have no scored token");
    assert_true(step_metric("run", 1, "loss") == loss);
    assert_true(step_metric("run", 1, "grad_norm") == norm);
    expect_near(loss_on("two.jsonl --batch-size 1"), loss, LOSS_TOLERANCE);
}

static void too_little_to_score_is_refused_at_the_start(void **state) {
    static const struct {
        const char *options, *message;
    } cases[] = {
        {"--data long.jsonl", "long.jsonl|no scored token|--seq-len 16|32 cuts none"},
        {"--data masked.jsonl", "masked.jsonl|no scored token|-100"},
        {"--data few.jsonl --val masked.jsonl", "masked.jsonl|no scored token"},
        {"--data few.jsonl masked.jsonl --val-fraction 0.25 --data-rules 1",
         "--val-fraction|no scored token"},
        {"--data few.jsonl --val-fraction 0.1", "--val-fraction 0.1 of 3 samples"},
        {"--data few.jsonl --batch-size 2 --grad-accum 2", "few.jsonl|3 samples|needs 4"},
        {"--data blank.jsonl", "blank.jsonl|0 tokens"},
    };
    put_text("long.jsonl", PAIR("a prompt that fills the sample", "no"));
    put_text("masked.jsonl", "{\"input_ids\": [1, 2], \"labels\": [1, -100]}");
    put_numbered("few.jsonl", 0, 3);
    put_text("blank.jsonl", "\n\n");
    for (int64_t i = 0; i < COUNT(cases); i++) {
        expect_error(nibble(FROZEN "%s", cases[i].options), 1, cases[i].message);
        assert_false(path_exists("run"));
    }
    expect_error(nibble("eval " SMALL "--data long.jsonl"), 1, "no scored token");
    expect_error(nibble("inspect masked.jsonl"), 1, "masked.jsonl|no scored token");
}

static void bad_records_are_refused_by_line(void **state) {
    const char *const cases[][2] = {
        {"{\"turns\": [], \"id\": 1}",
         "`turns`, `id`|`messages`|`text`|`prompt`|`instruction`|`labels`"},
        {"{\"input_ids\": [1]}", "has `input_ids`;"},
        {"{}", "no fields"},
        {"{\"text\": \"a\"}", "running text|a.jsonl, line 1|one kind"},
        {"{\"instruction\": [], \"output\": \"\"}", "`instruction` is a list"},
        {"{\"instruction\": \"\", \"output\": null}", "`output` is null"},
        {"{\"input_ids\": [1, 2], \"labels\": [1]}", "2 entries|`labels` has 1"},
        {"{\"input_ids\": \"1\", \"labels\": []}", "`input_ids` must be a list"},
        {"{\"input_ids\": [1, -100], \"labels\": [1, 1]}", "`input_ids`[1]"},
        {"{\"input_ids\": [1.5], \"labels\": [1]}", "`input_ids`[0]"},
        {"{\"input_ids\": [4294967297], \"labels\": [1]}", "`input_ids`[0]"},
        {"{\"input_ids\": [1], \"labels\": [-1]}", "`labels`[0]|-100"},
        {"{'text': 'a'}", "not valid JSON"},
        {"{\"text\": \"cut sho", "not valid JSON"},
        {"{\"text\": \"two\nlines\"}", "not valid JSON"},
        {"{\"text\": \"open\"\n" PAIR("a", "b"), "not valid JSON"},
        {"{\"text\": \"\\ud83d\"}", "not valid JSON|Unicode"},
        {"{\"text\": \"caf\xe9\"}", "not UTF-8"},
        {"plain words\n", "found 'plain words'"},
        {formatted("{\"a\": %s", repeated("[", 5000).data), "not valid JSON|depth"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_text("a.jsonl", formatted(PAIR("a", "b") "\r\n\r\n%s", cases[i][0]));
        const char *message = formatted("a.jsonl, line 3:|%s", cases[i][1]);
        expect_error(nibble("eval " SMALL "--data a.jsonl"), 1, message);
        expect_error(nibble("inspect a.jsonl"), 1, message);
    }
}

static void bad_sets_of_records_are_refused(void **state) {
    static const char *const cases[][2] = {
        {"id.jsonl", "id.jsonl, line 1|id 256|only 256"},
        {"label.jsonl", "label.jsonl, line 1|id 70000"},
        {"cut.json", "cut.json|']'"},
        {"chat.json", "chat.json, line 2|`conversations`"},
        {"noted.json", "noted.json, line 1|found '// a note'"},
        {"wrapped.json", "wrapped.json, line 1|has `data`"},
        {"a.jsonl text.txt", "text.txt: this is running text|a.jsonl, line 1"},
        {"a.jsonl b.bin", "a.jsonl|token files"},
        {"0.bin a.jsonl", "a.jsonl|token files"},
    };
    put_text("a.jsonl", PAIR("a", "b"));
    put_text("id.jsonl", "{\"input_ids\": [256, 1], \"labels\": [-100, 1]}");
    put_text("label.jsonl", "{\"input_ids\": [1, 1], \"labels\": [1, 70000]}");
    put_text("cut.json", "[" PAIR("a", "b") ",");
    put_text("chat.json", "[\n{\"conversations\": []}]");
    put_text("noted.json", "// a note\n[" PAIR("a", "b") "]");
    put_text("wrapped.json", "{\"data\": [" PAIR("a", "b") "]}");
    put_text("0.bin", ""), put_tokens("b.bin", LLMC_16, bytes_of("ab"));
    for (int64_t i = 0; i < COUNT(cases); i++)
        expect_error(nibble("eval " SMALL "--data %s", cases[i][0]), 1, cases[i][1]);
}

static void inspect_counts_samples(void **state) {
    put_text("a.jsonl", PAIR("ask:", "yes") PAIR("", "") PAIR("a", "b"));
    const json_t *facts = json_from("inspect a.jsonl");
    assert_int_equal(integer_at(facts, "samples"), 3);
    assert_int_equal(integer_at(facts, "unscored"), 1);
    assert_int_equal(integer_at(facts, "longest"), 8);
}

static void a_run_on_samples_resumes_unless_their_masks_change(void **state) {
#define ON_SAMPLES "train " SMALL "--batch-size 4 --threads 1 --steps 8 "
    put_numbered("a.jsonl", 10, 21);
    succeeds(ON_SAMPLES "--data a.jsonl --out whole");
    succeeds(ON_SAMPLES "--data a.jsonl --out parts --stop-after 3");
    append_gzip("moved.jsonl.gz", contents("a.jsonl"));
    replace_in_file("a.jsonl", PAIR("10=", "a"), PAIR("10", "=a"));
    expect_error(nibble("train --out parts --resume"), 1, "--data has changed");
    remove_path(".cache");
    succeeds("train --out parts --resume --data moved.jsonl.gz");
    expect_same_run("whole", "parts", 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(only_the_answer_and_its_end_are_scored),
        cli_test(alpaca_gets_its_prompt),
        cli_test(labels_are_unshifted_and_need_no_tokenizer),
        cli_test(a_token_that_is_half_answer_is_scored_and_ids_may_need_32_bits),
        cli_test(every_way_of_saving_gives_the_same_samples),
        cli_test(json_that_is_no_data_set_is_not_trained_on_as_prose),
        cli_test(pythons_nan_and_infinity_are_null),
        cli_test(threads_keep_the_order),
        cli_test(the_first_rules_hold_out_the_last_samples),
        cli_test(a_micro_batch_with_no_scored_token_adds_nothing),
        cli_test(too_little_to_score_is_refused_at_the_start),
        cli_test(bad_records_are_refused_by_line),
        cli_test(bad_sets_of_records_are_refused),
        cli_test(inspect_counts_samples),
        cli_test(a_run_on_samples_resumes_unless_their_masks_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
