/* Tokenizers small enough to work out by hand. The oracle tests compare larger ones. */
#include "tests/support/cli_files.h"

#include <time.h>

#include "base/random.h"
#include "data/bpe/learn.h"
#include "data/bpe/unicode.h"
#include "data/text/record.h"
#include "data/tokenizer.h"

/* JSON here has ` for a double quote. */
#define TABLES                                                                                     \
    "`vocab`: {`a`: 0, `b`: 1, `c`: 2, `\\u0120`: 3, `bc`: 4, `ab`: 5, `aa`: 6, `Ġa`: 7, "        \
    "`cab`: 8}, `merges`: [`b c`, [`a`, `b`], `a a`, `Ġ a`]"
#define BYTE_LEVEL(prefix) "`pre_tokenizer`: {`type`: `ByteLevel`, `add_prefix_space`: " #prefix "}"
#define WITH(section) "{" section ", `model`: {" TABLES "}}"
#define MODEL(setting) "{" BYTE_LEVEL(false) ", `model`: {" setting ", " TABLES "}}"
#define SPLIT(regex)                                                                               \
    WITH("`pre_tokenizer`: {`type`: `Split`, `behavior`: `Isolated`, `pattern`: {`Regex`: `" regex \
         "`}}")

static const char LLAMA2[] =
    "{`added_tokens`: [{`content`: `<s>`}, {`content`: `<pad>`, `lstrip`: true}],\n"
    "`normalizer`: {`type`: `Sequence`, `normalizers`: [{`type`: `Prepend`, `prepend`: `▁`},\n"
    "  {`type`: `Replace`, `pattern`: {`String`: ` `}, `content`: `▁`}]},\n"
    "`post_processor`: {`type`: `TemplateProcessing`, `special_tokens`: {`<s>`: {`ids`: [1]}},\n"
    "  `single`: [{`SpecialToken`: {`id`: `<s>`}}, {`Sequence`: {`id`: `A`}}]},\n"
    "`decoder`: {`type`: `Sequence`, `decoders`: [{`type`: `ByteFallback`}, {`type`: `Fuse`},\n"
    "  {`type`: `Metaspace`, `replacement`: `▁`}]},\n"
    "`model`: {`unk_token`: `<unk>`, `fuse_unk`: true, `byte_fallback`: true,\n"
    "  `vocab`: {`<unk>`: 0, `<s>`: 1, `<0xC3>`: 2, `<0xA9>`: 3, `▁`: 4, `a`: 5, `▁a`: 6,\n"
    "    `\\u0000`: 7, `\\ud83d\\ude00`: 8},\n"
    "  `merges`: [`▁ a`]}}";

static Bytes json_of(const char *text) {
    Bytes json = literal(formatted("%s", text));
    for (char *c = json.data; (c = strchr(c, '`'));) *c = '"';
    return json;
}

static bool load(Tokenizer *tokenizer, Bytes json, Arena *arena) {
    put_bytes("rules.json", json.data, json.size);
    expect_ok(tokenizer_read_file(tokenizer, "rules.json", arena, &test_error));
    return tokenizer_load(tokenizer, &test_error);
}

static Tokenizer loaded(const char *json) {
    Tokenizer tokenizer;
    expect_ok(load(&tokenizer, json_of(json), &cli_arena));
    return tokenizer;
}

static TokenIds encoded(Tokenizer tokenizer, Bytes text, int flags) {
    TokenIds tokens;
    Encoder *encoder = encoder_create(&tokenizer, &cli_arena, &test_error);
    expect_ok(encoder && encode(&tokens, encoder, text, flags, &test_error));
    return tokens;
}

static const char *listed(TokenIds tokens) {
    const char *list = "";
    for (int64_t i = 0; i < tokens.count; i++)
        list = formatted("%s%s%d", list, i ? " " : "", tokens.ids[i]);
    return list;
}

static void texts_give_the_ids_worked_out_by_hand(void **state) {
    static const struct {
        const char *json, *text, *ids;
        int flags;
    } cases[] = {
        {WITH(BYTE_LEVEL(false)), "", ""},
        {WITH(BYTE_LEVEL(false)), "abc", "0 4"}, /* by rank, not from the left */
        {WITH(BYTE_LEVEL(false)), "aaa", "6 0"},
        {WITH(BYTE_LEVEL(false)), "a   a ", "0 3 3 7 3"},
        {WITH(BYTE_LEVEL(false)), "cab", "2 5"},
        {MODEL("`ignore_merges`: true"), "cab cab", "8 3 2 5"},
        {WITH(BYTE_LEVEL(true)), "a", "7"},
        {WITH(BYTE_LEVEL(true)), " a", "7"},
        {WITH(BYTE_LEVEL(true)), "a", "0", ENCODE_CONTINUED},
        {LLAMA2, "a a", "1 6 6", ENCODE_WHOLE},
        {LLAMA2, "", "1", ENCODE_OPENING},
        {LLAMA2, " a", "4 6"},
        {LLAMA2, " a", "6", ENCODE_CONTINUED},
        {LLAMA2, "é😀xyza", "4 2 3 8 0 5"},
        {LLAMA2, "a<s>a  <pad>", "6 1 6 9"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++)
        assert_string_equal(
            listed(encoded(loaded(cases[i].json), literal(cases[i].text), cases[i].flags)),
            cases[i].ids);
    assert_string_equal(listed(encoded(loaded(LLAMA2), (Bytes){"a\0", 2}, 0)), "6 7");
}

static void tokens_decode_to_their_text(void **state) {
    Tokenizer llama = loaded(LLAMA2), gpt = loaded(WITH(BYTE_LEVEL(true))),
              bytes = {TOKENIZER_BYTES};
    assert_true(same_bytes(tokenizer_decode(&llama, 6, false), literal(" a")));
    assert_true(same_bytes(tokenizer_decode(&llama, 6, true), literal("a")));
    assert_true(same_bytes(tokenizer_decode(&llama, 2, false), literal("\xc3")));
    assert_true(same_bytes(tokenizer_decode(&llama, 9, false), literal("<pad>")));
    assert_true(same_bytes(tokenizer_decode(&gpt, 7, true), literal(" a")));
    assert_null(tokenizer_decode(&llama, 10, false).data);
    for (int byte = 0; byte < BYTE_TOKENS; byte++)
        assert_int_equal((uint8_t)*tokenizer_decode(&bytes, byte, false).data, byte);
    assert_int_not_equal(tokenizer_checksum(&llama).crc32, tokenizer_checksum(&gpt).crc32);
}

static void a_cut_is_late_and_between_words(void **state) {
    static const struct {
        const char *json, *text;
        int64_t cut;
    } cases[] = {
        {WITH(BYTE_LEVEL(false)), "ab ab   ab", 5},
        {WITH(BYTE_LEVEL(false)), "ababab", 0},
        {WITH(BYTE_LEVEL(false)), "ab.\xe3\x80", 2},
        {WITH(BYTE_LEVEL(false)), "粉屋。粉", 6},
        {LLAMA2, "a a a", 3},
        {LLAMA2, "a <s> a", 1},
        {SPLIT("ab|."), "ab ab ab", 0},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        Tokenizer tokenizer = loaded(cases[i].json);
        Encoder *encoder = encoder_create(&tokenizer, &cli_arena, &test_error);
        assert_int_equal(encoder_find_cut(encoder, literal(cases[i].text)), cases[i].cut);
    }
}

static void what_we_cannot_run_is_refused_by_name(void **state) {
    static const char *const cases[][2] = {
        {"{`model`: {`type`: `WordPiece`, `vocab`: {}}}", "WordPiece"},
        {"{`model`: {`unk_id`: 2, `vocab`: [[`a`, 0.5]]}}", "Unigram"},
        {"{}", "no model.vocab"},
        {MODEL("`dropout`: 0.1"), "dropout"},
        {MODEL("`end_of_word_suffix`: `</w>`"), "end_of_word_suffix"},
        {MODEL("`unk_token`: `?`"), "unk_token '?'"},
        {WITH("`normalizer`: {`type`: `Lowercase`}"), "normalizer Lowercase"},
        {WITH("`normalizer`: {`type`: `Replace`, `pattern`: {`Regex`: ` +`}}"), "Replace"},
        {WITH("`pre_tokenizer`: {`type`: `Whitespace`}"), "pre-tokenizer Whitespace"},
        {WITH("`pre_tokenizer`: {`type`: `Split`, `behavior`: `Contiguous`}"), "Contiguous"},
        {WITH("`pre_tokenizer`: {`type`: `Split`, `behavior`: `MergedWithPrevious`, `invert`: "
              "true}"),
         "MergedWithPrevious, inverted"},
        {WITH("`post_processor`: {`type`: `BertProcessing`}"), "BertProcessing"},
        {WITH("`post_processor`: {`type`: `RobertaProcessing`, `cls`: [``, 9], `sep`: [``, 1]}"),
         "beyond its 9 tokens"},
        {WITH("`decoder`: {`type`: `CTC`}"), "decoder CTC"},
        {SPLIT("a{1,3}+"), "syntax at '}+'"},
        {SPLIT("\\\\w+"), "syntax at '\\w+'"},
        {SPLIT("[a&&b]"), "syntax at '&&b]'"},
        {SPLIT("a*"), "empty text"},
        {SPLIT("(a"), "PCRE2 refuses"},
        {"{`model`: {`vocab`: {`a`: 0,\n`b`: -1}, `merges`: []}}", "model.vocab|line 2"},
        {"{`model`: {`vocab`: {`a`: 99999999999999999999}, `merges`: []}}", "model.vocab"},
        {"{`model`: {`vocab`: {`\\ud83d`: 0}, `merges`: []}}", "model.vocab"},
        {"{`model`: {`vocab`: {`\xff`: 0}, `merges`: []}}", "UTF-8"},
        {"{`model`: {`vocab`: {`a`: 0}, `merges`: [`aa`]}}", "model.merges"},
        {"{`model`: {`vocab`: {`a`: 0}, `merges`: [\n\n`a a`]}}", "line 3|'aa'"},
        {"{`model`: {`vocab`: {\n`a`: 0\n}, `merges`: []}, ?}", "JSON|line 3"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        Tokenizer tokenizer;
        expect(!load(&tokenizer, json_of(cases[i][0]), &cli_arena), "%s was accepted", cases[i][0]);
        expect_phrases(test_error.message, formatted("rules.json|%s", cases[i][1]));
    }
}

static void a_damaged_file_is_refused_or_runs(void **state) {
    Bytes json = json_of(LLAMA2);
    Tokenizer tokenizer;
    expect_ok(load(&tokenizer, json, &cli_arena));
    for (int64_t at = 0; at < 2 * json.size; at++) {
        Arena arena = {0};
        TokenIds tokens;
        bool cut = at >= json.size;
        expect_ok(tokenizer_read_file(&tokenizer, "rules.json", &arena, &test_error));
        if (cut) tokenizer.files[0].size = at - json.size;
        if (!cut) tokenizer.files[0].data[at] = "\"\\{]9 ,\xe2"[at % 8];
        Encoder *encoder = encoder_create(&tokenizer, &arena, &test_error);
        assert_false(cut && encoder);
        if (encoder)
            expect_ok(encode(&tokens, encoder, literal("a é<s>x"), ENCODE_WHOLE, &test_error));
        if (!encoder) expect_phrases(test_error.message, "rules.json");
        arena_free(&arena);
    }
}

/* A quadratic method would take 10^11 steps or more on each: minutes, against a tenth of
 * a second. */
static void a_megabyte_without_spaces_is_quick(void **state) {
    static const struct {
        const char *json, *unit;
        int64_t tokens;
    } cases[] = {
        {WITH(BYTE_LEVEL(false)), "aaaa", 2},
        {WITH(BYTE_LEVEL(false)), "    ", 4},
        {LLAMA2, "aaaa", 4},
        {WITH("`normalizer`: {`type`: `NFC`}"), "\xcc\x87\xcc\xa3", 0}, /* marks out of order */
    };
    enum { UNITS = 1 << 18 };
    Bytes text = {arena_array(&cli_arena, UNITS, 4, &test_error), INT64_C(4) * UNITS};
    for (int64_t i = 0; i < COUNT(cases); i++) {
        for (int64_t at = 0; at < text.size; at++) text.data[at] = cases[i].unit[at % 4];
        clock_t start = clock();
        assert_int_equal(encoded(loaded(cases[i].json), text, 0).count, cases[i].tokens * UNITS);
        assert_true(clock() - start < 10 * CLOCKS_PER_SEC);
    }
}

static Strings just(const char *path) {
    Strings files = {0};
    expect_ok(strings_add(&files, path, &cli_arena, &test_error));
    return files;
}

static Tokenizer learnt(const char *path, int64_t size) {
    Tokenizer tokenizer;
    Strings files = just(path);
    expect_ok(tokenizer_learn(&tokenizer, &files, &(RecordRules){.template = TEMPLATE_PLAIN}, size,
                              &cli_arena, &test_error));
    return tokenizer;
}

enum { LEARNT = 300, LETTERS = 2000 };

/* Each new token must be one of the commonest pairs, by a fresh count of the whole text. Two
 * letters make many runs, in which pairs overlap. */
static void learning_takes_the_commonest_pair_each_time(void **state) {
    static int counts[LEARNT][LEARNT];
    Bytes text = {arena_array(&cli_arena, LETTERS, 1, &test_error), LETTERS};
    for (int i = 0; i < LETTERS; i++) {
        int choice = (int)(random_uniform(random_key(1, RANDOM_SAMPLING), (uint64_t)i) * 6);
        text.data[i] = "aaabb "[i > 0 && text.data[i - 1] == ' ' ? choice % 5 : choice];
    }
    put_bytes("ab.txt", text.data, text.size);
    Tokenizer all = learnt("ab.txt", LEARNT);
    assert_int_equal(tokenizer_size(&all), LEARNT);
    assert_int_equal(tokenizer_end_token(&all), BYTE_TOKENS);
    for (int32_t size = BYTE_TOKENS + 1; size < LEARNT; size++) {
        TokenIds t = encoded(learnt("ab.txt", size), text, 0);
        Bytes next = tokenizer_decode(&all, size, false);
        int most = 0, chosen = 0;
        memset(counts, 0, sizeof counts);
        for (int64_t i = 1; i < t.count; i++) {
            Bytes left = tokenizer_decode(&all, t.ids[i - 1], false),
                  right = tokenizer_decode(&all, t.ids[i], false);
            if (right.data[0] == ' ') continue;
            int count = ++counts[t.ids[i - 1]][t.ids[i]];
            if (count > most) most = count;
            if (begins_with(next, left) && same_bytes(slice(next, left.size, next.size), right))
                chosen = count;
        }
        assert_int_equal(chosen, most);
    }
}

/* 10 MB of words that occur once, between which one word recurs. */
static void a_full_table_of_words_forgets_the_rare_ones(void **state) {
    enum { WORDS = 50000, SIZE = 200 };
    char *text = arena_array(&cli_arena, WORDS + 1, SIZE, &test_error);
    for (int64_t i = 0; i < WORDS; i++)
        snprintf(text + i * SIZE, SIZE + 1, " the %0*d", SIZE - 5, (int)i);
    put_text("many.txt", text);
    WordCounts counts;
    Strings files = just("many.txt");
    expect_ok(count_words(&counts, &files, &(RecordRules){.template = TEMPLATE_PLAIN}, &cli_arena,
                          &test_error));
    assert_true(counts.count < WORDS / 2);
    assert_memory_equal(counts.text.data, " the", 4);
    assert_int_equal(counts.words[0].count, WORDS);
    for (int64_t i = 1; i < counts.count; i++) assert_int_equal(counts.words[i].size, SIZE - 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(texts_give_the_ids_worked_out_by_hand),
        cli_test(tokens_decode_to_their_text),
        cli_test(a_cut_is_late_and_between_words),
        cli_test(what_we_cannot_run_is_refused_by_name),
        cli_test(a_damaged_file_is_refused_or_runs),
        cli_test(a_megabyte_without_spaces_is_quick),
        cli_test(learning_takes_the_commonest_pair_each_time),
        cli_test(a_full_table_of_words_forgets_the_rare_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
