/* `eval`, `sample`, `inspect`, and the pages that `help` makes. */
#include "tests/support/cli_files.h"

#include "train/config/config.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyz"

/* A model that ignores its input: its last norm gives a constant, which the head turns into these
 * probabilities. Every other byte has a logit of -100. */
static void put_constant_model(const char *tokens, const double *probabilities, int count) {
    put_model("model");
    Weights *weights = read_weights("model");
    float *table = weight_named(weights, "transformer.wte.weight")->values;
    for (int c = 0; c < 64; c++) {
        weight_named(weights, "transformer.ln_f.weight")->values[c] = 0;
        weight_named(weights, "transformer.ln_f.bias")->values[c] = c == 0 ? 1.f : 0.f;
    }
    for (int64_t v = 0; v < 256; v++) table[v * 64] = -100;
    for (int i = 0; i < count; i++) table[(int64_t)tokens[i] * 64] = (float)log(probabilities[i]);
    put_weights("model", weights);
}

static const double ABC[] = {0.5, 0.3, 0.2};

/* 41 tokens make 5 samples of 8, whatever the batch. Their targets are 10 a, 20 b and 10 c. */
static void eval_gives_the_mean_loss_of_all_samples(void **state) {
    put_constant_model("abc", ABC, 3);
    put_text("abc.txt", "caaaaaaaaaabbbbbbbbbbbbbbbbbbbbcccccccccc");
    double loss = -(log(0.5) + 2 * log(0.3) + log(0.2)) / 4;
    for (int batch = 1; batch <= 7; batch += 3) {
        const json_t *score =
            json_from("eval --model model --data abc.txt --seq-len 8 --batch-size %d", batch);
        expect_near(number_at(score, "loss"), loss, LOSS_TOLERANCE);
        expect_near(log(number_at(score, "perplexity")), loss, LOSS_TOLERANCE);
        assert_int_equal(integer_at(score, "samples"), 5);
    }
    assert_string_equal(
        succeeds("eval --model model --data abc.txt --seq-len 8").out,
        "loss 1.1776, perplexity 3.25, 1.6990 bits per byte, over 40 tokens in 5 samples\n");
}

static void sample_draws_from_the_shaped_distribution(void **state) {
    enum { DRAWS = 1000 };
    static const struct {
        const char *options;
        double shares[3];
    } cases[] = {
        {"--temperature 1", {0.5, 0.3, 0.2}},
        {"--temperature 0.5", {25. / 38, 9. / 38, 4. / 38}},
        {"--temperature 0", {1, 0, 0}},
        {"--temperature 1 --top-k 2", {0.625, 0.375, 0}},
        {"--temperature 1 --top-p 0.7", {0.625, 0.375, 0}},
        {"--temperature 1 --top-p 0", {1, 0, 0}},
        {"--temperature 1 --top-k 2 --top-p 0.6", {1, 0, 0}},
    };
    put_constant_model("abc", ABC, 3);
    for (int64_t i = 0; i < COUNT(cases); i++) {
        const char *text = succeeds("sample --model model --threads 1 --prompt > --tokens %d %s",
                                    DRAWS, cases[i].options)
                               .out;
        assert_int_equal(strspn(text + 1, "abc"), DRAWS);
        for (int letter = 0; letter < 3; letter++) {
            double count = 0, p = cases[i].shares[letter];
            for (const char *c = text; *c; c++) count += *c == 'a' + letter;
            expect_near(count, DRAWS * p, 4 * sqrt(DRAWS * p * (1 - p))); /* deviations */
        }
    }
}

static void sample_follows_its_seed(void **state) {
    put_constant_model("abc", ABC, 3);
    const char *sample = "sample --model model --tokens 50 --seed";
    assert_string_equal(succeeds("%s 1", sample).out, succeeds("%s 1 --threads 3", sample).out);
    assert_string_not_equal(succeeds("%s 1", sample).out, succeeds("%s 2", sample).out);
}

static void sample_stops_at_any_end_token(void **state) {
    put_constant_model("abc", ABC, 3);
    const char *sample = "sample --model model --prompt héllo --temperature 0 --tokens 3";
    assert_string_equal(succeeds("%s", sample).out, "hélloaaa\n");
    replace_in_file("model/config.json", "\"eos_token_id\": 0", "\"eos_token_id\": [0, 97]");
    assert_string_equal(succeeds("%s", sample).out, "héllo\n");
}

/* The prompt and the continuation are each longer than the model's window of 16. */
static void a_trained_model_recites_its_text(void **state) {
    put_text("text.txt", LETTERS "." LETTERS "." LETTERS "." LETTERS "." LETTERS "." LETTERS ".");
    succeeds(TRAIN_SMALL "--steps 100 --val-fraction 0 --out run");
    assert_string_equal(
        succeeds("sample --model run --prompt abcdefghijklmnopqrst --tokens 33 --temperature 0")
            .out,
        LETTERS "." LETTERS "\n");
}

static void inspect_describes_each_kind_of_path(void **state) {
    static const struct {
        const char *path, *kind, *key;
        int64_t value;
        const char *text;
    } cases[] = {
        {"run", "run", "checkpoints/0", 2, "checkpoints    [2, 3]|finished       yes"},
        {"run/checkpoints/step-2", "checkpoint", "step", 2, "format         1"},
        {"run/model", "model", "params", 124672, "124,672|transformer.wte.weight|[256, 64]"},
        {"text.txt", "data", "tokens", TEXT_BYTES, "1,000"},
        {"tokens.bin", "data", "largest_id", 'z', "122"},
    };
    succeeds(TRAIN_SMALL "--steps 3 --save-every 2 --out run");
    put_tokens("tokens.bin", LLMC_32, (Bytes){LETTERS, 26});
    for (int64_t i = 0; i < COUNT(cases); i++) {
        const json_t *facts = json_from("inspect %s", cases[i].path);
        assert_string_equal(text_at(facts, "kind"), cases[i].kind);
        assert_int_equal(integer_at(facts, cases[i].key), cases[i].value);
        expect_phrases(succeeds("inspect %s", cases[i].path).out, cases[i].text);
    }
    expect_error(nibble("inspect missing --json"), 1, "missing|No such file");
}

static void weights_that_are_not_finite_are_found(void **state) {
    put_model("model");
    Weights *weights = read_weights("model");
    weight_named(weights, "transformer.ln_f.bias")->values[5] = INFINITY;
    put_weights("model", weights);
    expect_error(nibble("inspect model"), 1, "element 5 of transformer.ln_f.bias");
    expect_error(nibble("sample --model model"), 1, "not finite");
    expect_error(nibble("eval --model model --data text.txt"), 1, "the loss is not finite");
    expect_error(nibble("eval --model model --data text.txt --json"), 1, "the loss is not finite");
}

static void the_page_of_options_is_up_to_date(void **state) {
    expect(
        text_is(succeeds("help --markdown").out, contents(NIBBLE_SOURCE "/docs/options.md").data),
        "docs/options.md is stale; run `%s`", "build/nibble help --markdown >docs/options.md");
}

static void the_man_page_has_an_entry_for_each_option(void **state) {
    const char *page = succeeds("help --man").out;
    expect_phrases(page, ".TH NIBBLE 1 |\n.SS train\n|\n.TP\n\\fB\\-\\-seq\\-len\\fR \\fIN\\fR\n");
    for (const Option *option = OPTIONS; option->name; option++) {
        page = strstr(page + 1, ".TP\n\\fB\\-\\-");
        expect(page, "the page ends before --%s", option->name);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(eval_gives_the_mean_loss_of_all_samples),
        cli_test(sample_draws_from_the_shaped_distribution),
        cli_test(sample_follows_its_seed),
        cli_test(sample_stops_at_any_end_token),
        cli_test(a_trained_model_recites_its_text),
        cli_test(inspect_describes_each_kind_of_path),
        cli_test(weights_that_are_not_finite_are_found),
        cli_test(the_page_of_options_is_up_to_date),
        cli_test(the_man_page_has_an_entry_for_each_option),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
