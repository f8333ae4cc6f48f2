/* Chats: which template they get, which tokens are scored, and what a run saves. */
#include "tests/support/cli_text.h"

#include "train/load/load.h"

#define SAYS(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define USER(content) SAYS("user", content)
#define BOT(content) SAYS("assistant", content)
#define CHAT_OF(messages) "{\"messages\": [" messages "]}\n"
#define TWO_TURNS USER("q") "," BOT("r") "," USER("s") "," BOT("t")
#define TINY "--model gpt2-tiny --layers 1 --width 16 --heads 2 "
#define STEP "--batch-size 1 --threads 1 --val-fraction 0 "

/* <s> and <e> are special tokens, "ab" is one token, and EOS is <eos>. */
#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
#define PROMPT(text) "{% if add_generation_prompt %}" text "{% endif %}"
#define TAGGED                                                                                     \
    EACH("<s>{{ m.role[0] }}:{{ m.content }}<e>;") PROMPT("<s>a:")

/* The folder `model`, with weights, and this in its tokenizer_config.json. */
static void put_chat_model(const char *setting) {
    put_bpe_model("bpe", 257);
    put_text("bpe/tokenizer_config.json",
             formatted("{\"eos_token\": \"<eos>\", \"extra_special_tokens\": [\"<s>\", \"<e>\"]%s}",
                       setting));
    succeeds("train " TINY STEP "--tokenizer bpe --data text.txt --seq-len 400 --steps 1 --out m");
    assert_int_equal(rename("m/model", "model"), 0);
    remove_path("m");
}

static void put_template(const char *source) {
    if (!path_exists("model")) put_chat_model("");
    put_text("model/chat_template.jinja", source);
}

static Outcome show(const char *record, const char *options) {
    put_text("a.jsonl", record);
    return nibble("inspect a.jsonl --model model --show 1 %s", options);
}

static Outcome expect_shown(const char *record, const char *options, const char *wanted) {
    Outcome o = show(record, options);
    expect_status(o, 0);
    assert_string_equal(strstr(o.out, "«scored»\n") + strlen("«scored»\n"),
                        formatted("%s\n", wanted));
    return o;
}

static void every_assistant_turn_is_scored_and_nothing_else(void **state) {
    put_template(TAGGED);
    static const char *const cases[][2] = {
        {CHAT_OF(SAYS("system", "y") "," TWO_TURNS),
         "<s>s:y<e>;<s>u:q<e>;<s>a:«r<e>»;<s>u:s<e>;<s>a:«t<e>»;"},
        {CHAT_OF(USER("q") "," BOT("") "," USER("s")), "<s>u:q<e>;<s>a:«<e>»;<s>u:s<e>;"},
        {CHAT_OF(BOT("hi") "," USER("q") "," BOT("r")), "<s>a:«hi<e>»;<s>u:q<e>;<s>a:«r<e>»;"},
        {CHAT_OF(USER("<s>a:x<e>") "," BOT("r<e>r")), "<s>u:<s>a:x<e><e>;<s>a:«r<e>r<e>»;"},
        {CHAT_OF("{\"role\": \"assistant\", \"content\": \"no\", \"weight\": 0}," BOT("r")),
         "<s>a:no<e>;<s>a:«r<e>»;"},
        {CHAT_OF("{\"role\": \"assistant\", \"content\": \"no\", \"train\": false}," BOT("r")),
         "<s>a:no<e>;<s>a:«r<e>»;"},
        {CHAT_OF("{\"role\": \"assistant\", \"content\": \"r\", \"weight\": 1}"), "<s>a:«r<e>»;"},
        {CHAT_OF(USER("\\u001b[2J\\u009b\\u00e9") "," BOT("r")),
         "<s>u:\\x1b[2J\\xc2\\x9bé<e>;<s>a:«r<e>»;"},
        {"{\"prompt\": [" USER("q") "," BOT("r") "," USER("s") "], \"completion\": [" BOT("t") "]}",
         "<s>u:q<e>;<s>a:r<e>;<s>u:s<e>;<s>a:«t<e>»;"},
        {"{\"prompt\": \"q\", \"completion\": \"r\"}", "q«r<eos>»"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) expect_shown(cases[i][0], "", cases[i][1]);

    put_template(EACH("<s>{{ m.role[0] }}{{ m.content }}<e>") PROMPT("<s>a"));
    expect_shown(CHAT_OF(USER("q") "," BOT("bc")), "", "<s>uq<e><s>«abc<e>»");
    const json_t *facts = json_from("inspect a.jsonl --model model --show 5");
    assert_int_equal(json_array_size(member_at(facts, "shown")), 1);
    assert_int_equal(integer_at(facts, "shown/0/ids/5"), 256);
    assert_true(json_is_false(member_at(facts, "shown/0/scored/4")));
    assert_true(json_is_true(member_at(facts, "shown/0/scored/5")));
    assert_int_equal(integer_at(json_from("eval --model model --data a.jsonl"), "tokens"), 3);
}

static void every_kind_of_record_gives_the_same_chat(void **state) {
    put_template(TAGGED);
    static const char *const cases[][2] = {
        {"{\"Conversations\": [{\"from\": \"system\", \"value\": \"y\"}, {\"from\": \"human\", "
         "\"value\": \"q\"}, {\"From\": \"GPT\", \"Value\": \"r\", \"tool_calls\": null}]}",
         ""},
        {"{\"system\": \"y\", \"prompt\": \"q\", \"messages\": [" USER(
             "q") ", {\"role\": "
                  "\"assistant\", \"content\": [{\"type\": \"text\", \"text\": \"r\"}]}], "
                  "\"tools\": []}",
         ""},
        {"{\"SYSTEM\": \"y\", \"messages\": \"[[\\\"q\\\", \\\"r\\\"]]\"}", ""},
        {"{\"system\": \"y\", \"Instruction\": \"q\", \"input\": \"\", \"Output\": \"r\"}", ""},
        {"{\"system_prompt\": \"y\", \"question\": \"q\", \"response\": \"r\", \"messages\": \"\"}",
         ""},
        {"{\"system\": \"y\", \"question\": \"q\", \"answer\": \"r\", \"id\": 7}", ""},
        {"{\"System Prompt\": \"y\", \"Question\": \"q\", \"Answer\": \"r\"}", ""},
        {"{\"systemMessage\": \"y\", \"instruction\": \"q\", \"output\": \"r\", \"prompt\": \"Do "
         "q\"}",
         ""},
        {"{\"a\": \"y\", \"B\": \"q\", \"c\": \"r\"}", "--fields system=a,prompt=b,completion=c"},
        {"{\"talk\": [" SAYS("system", "y") "," USER("q") "," BOT("r") "]}",
         "--fields messages=talk"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++)
        assert_string_equal(
            expect_shown(cases[i][0], cases[i][1], "<s>s:y<e>;<s>u:q<e>;<s>a:«r<e>»;").err, "");
    expect_shown(
        "{\"instruction\": \"s\", \"input\": \"i\", \"context\": \"c\", \"response\": \"t\", "
        "\"history\": [[\"q\", \"r\"]]}",
        "", "<s>u:q<e>;<s>a:«r<e>»;<s>u:s\n\ni\n\nc<e>;<s>a:«t<e>»;");
    expect_shown("{\"body\": \"words\", \"text\": \"no\"}", "--fields text=body", "w«ords»");
    Outcome o = expect_shown("{\"a\": \"q\", \"b\": \"r\", \"context\": \"c\"}",
                             "--fields prompt=a,completion=b", "<s>u:q<e>;<s>a:«r<e>»;");
    expect_phrases(o.err, "warning|a.jsonl, line 1|--fields omits `context`");
    o = expect_shown("{\"question\": \"q\", \"answer\": \"\"}", "", "<s>u:q<e>;<s>a:«<e>»;");
    expect_phrases(o.err, "warning|a.jsonl, line 1|its answer is empty");
}

static void a_few_chats_train_with_the_default_batch(void **state) {
    put_text("a.jsonl", CHAT_OF(TWO_TURNS) CHAT_OF(USER("q") "," BOT("r")) CHAT_OF(BOT("hi")));
    const char *train = "train " TINY "--data a.jsonl --epochs 2 --overwrite --out run";
    expect_phrases(succeeds("%s --stop-after 1", train).err, "2 steps of 3 ");
    succeeds("train --out run --resume");
    expect_steps("run", 2);
    expect_error(nibble("%s --batch-size 4", train), 1, "3 samples|needs 4");
}

static void tools_reach_the_template_that_is_named_for_them(void **state) {
    put_chat_model(", \"chat_template\": [{\"name\": \"default\", \"template\": \"" TAGGED "\"}, "
                   "{\"name\": \"tool_use\", \"template\": \"{{ tools | tojson }}" EACH(
                       "<s>{{ m.role[0] }}:{{ m.content }}{% if 'tool_calls' in m %}"
                       "{{ m.tool_calls[0].arguments | tojson }}{% endif %}<e>")
                       PROMPT("<s>a:") "\"}]");
#define CALL                                                                                       \
    "{\"role\": \"assistant\", \"content\": null, \"tool_calls\": [{\"name\": \"f\", "             \
    "\"arguments\": \"{\\\"n\\\":1}\"}]}"
    expect_shown("{\"tools\": [{\"n\": 2}], \"messages\": [" USER("q") "," CALL "," SAYS(
                     "tool", "3") "," BOT("r") "]}",
                 "", "[{\"n\": 2}]<s>u:q<e><s>a:«{\"n\": 1}<e>»<s>t:3<e><s>a:«r<e>»");
    expect_error(show(CHAT_OF(USER("q") "," CALL), ""), 1,
                 "a.jsonl, line 1|no place for `tool_calls`");
    put_template(TAGGED);
    expect_error(show("{\"tools\": [{}], \"messages\": [" TWO_TURNS "]}", ""), 1,
                 "no place for `tools`");
}

static void a_rewritten_turn_is_scored_where_the_whole_chat_has_it(void **state) {
    /* Only the last turn keeps what comes before its '/'. */
    put_template(
        EACH("<s>{{ m.role[0] }}:{{ m.content if loop.last else m.content.split('/')[-1] }}<e>")
            PROMPT("<s>a:"));
    put_text("b.jsonl", CHAT_OF(USER("q") "," BOT("why/r") "," USER("s") "," BOT("so/t")));
    Outcome o =
        expect_shown(contents("b.jsonl").data, "", "<s>u:q<e><s>a:«r<e>»<s>u:s<e><s>a:«so/t<e>»");
    expect_phrases(o.err, "warning|1 of the records|`content` of message 2");
    for (int cached = 0; cached < 2; cached++)
        expect_phrases(succeeds("eval --model model --data b.jsonl").err,
                       "b.jsonl, line 1|omits text");

    /* A note moves to the last question, so no earlier prompt begins the whole text. */
    put_template(EACH("{% if m.role == 'user' and loop.revindex <= 2 %}NOTE{% endif %}"
                      "<s>{{ m.role[0] }}:{{ m.content }}<e>") PROMPT("<s>a:"));
    expect_shown(CHAT_OF(TWO_TURNS), "", "<s>u:q<e><s>a:«r<e>»NOTE<s>u:s<e><s>a:«t<e>»");
}

static void a_chat_that_cannot_be_scored_is_refused(void **state) {
    static const char *const cases[][2] = {
        {EACH("{{ m.content }}.") PROMPT(""), "message 2|no special token"},
        {EACH("<s>{{ m.content }}<e>") PROMPT("<s>think"), "message 2|generation prompt"},
        {EACH("<s>{{ m.content }}{{ '' if loop.last or m.role == 'user' else '!' }}<e>")
             PROMPT("<s>"),
         "message 2|rewrites|`prompt` and `completion`"},
        {"{{ raise_exception('roles must alternate') }}", "roles must alternate"},
        {"{{ 'x' * 100000 }}" TAGGED, "makes over"},
        {"{% include 'other' %}", "include|--chat-template"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_template(cases[i][0]);
        expect_error(show("\n" CHAT_OF(TWO_TURNS), ""), 1,
                     formatted("a.jsonl, line 2|%s", cases[i][1]));
    }
    expect_status(show("{\"text\": \"needs no template\"}", ""), 0);
    put_template(TAGGED);
    expect_error(show(formatted(CHAT_OF("%s" BOT("r")), repeated(USER("q") ",", 2048).data), ""), 1,
                 "over 2,048 messages");
    expect_error(show(formatted(CHAT_OF("%s" BOT("%s")), repeated(USER("q") ",", 2047).data,
                                repeated("x", 1 << 19).data),
                      ""),
                 1, "2048 messages|512");
}

static void other_records_and_options_are_refused_with_a_remedy(void **state) {
    put_template(TAGGED);
    static const char *const cases[][3] = {
        {"{\"id\": \"1\", \"Frage\": \"Wer\", \"Antwort\": \"Er\"}", "",
         "--fields prompt=Frage,completion=Antwort"},
        {"{\"id\": \"1\", \"talk\": [" USER("q") "]}", "", "--fields messages=talk"},
        {"{\"body\": \"words\"}", "", "--fields text=body"},
        {"{\"body\": \"words\"}", "--fields text=bod", "`bod`|has `body`"},
        {"{\"prompt\": \"q\", \"Chosen\": \"r\", \"rejected\": \"s\"}", "", "preference"},
        {"{\"prompt\": \"q\", \"completion\": \"r\", \"label\": false}", "", "preference"},
        {"{\"question\": \"q\", \"answer\": \"r\", \"choices\": [\"r\"]}", "",
         "`choices`|left out"},
        {"{\"messages\": [" TWO_TURNS "], \"context\": \"c\"}", "", "`context`|left out"},
        {"{\"question\": \"q\", \"answer\": \"r\", \"text\": \"r\"}", "", "--fields text=text"},
        {"{\"messages\": \"hello\"}", "", "`messages` must be a list"},
        {CHAT_OF(USER("q") "," SAYS("narrator", "r")), "", "`messages`[1]|'narrator'"},
        {CHAT_OF("{\"role\": \"user\", \"text\": \"q\"}"), "", "`messages`[0]|`content`"},
        {CHAT_OF("{\"role\": \"user\", \"content\": [{\"type\": \"image\"}]}"), "",
         "not text (image)"},
        {CHAT_OF(USER("q")), "", "no scored token"},
        {USER("q"), "", "a single message|messages"},
        {"{\"instruction\": \"q\", \"output\": \"r\", \"prompt\": \"p\"}", "", "`prompt`|left out"},
        {CHAT_OF("{\"role\": \"assistant\", \"content\": \"r\", \"weight\": 0.5}"), "",
         "`weight`|0 or 1"},
        {CHAT_OF(TWO_TURNS), "--chat-template missing.jinja", "missing.jinja is not a file"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++)
        expect_error(show(cases[i][0], cases[i][1]), 1, cases[i][2]);
    expect_error(nibble("inspect a.jsonl --fields answer=a"), 2, "ROLE=NAME");
    expect_error(nibble("inspect a.jsonl --fields prompt=a"), 2, "with completion=");
    expect_error(nibble("inspect text.txt --fields text=a"), 2, "no effect");
    expect_error(nibble("inspect a.jsonl --show 1"), 2, "--model");
    expect_error(nibble("inspect model --show 1"), 2, "no effect");
    expect_error(nibble("tokenize --model model --data a.jsonl --out a.bin"), 1, "chats");
}

#define ALPACA "{\"instruction\": \"q\", \"input\": \"i\", \"output\": \"r\"}\n"

/* The export, with its template, must give the tokens that were trained on. */
static void expect_export_reads_as_trained(const char *options) {
    succeeds("train " STEP "%s --data a.jsonl --steps 2 --stop-after 1 --out run --overwrite",
             options);
    remove_path(".cache");
    succeeds("train --out run --resume");
    assert_true(path_exists("run/model/chat_template.jinja"));
}

static void a_model_without_a_template_exports_the_one_that_was_trained(void **state) {
    put_chat_model("");
    assert_false(path_exists("model/chat_template.jinja"));
    put_text("chat.jsonl", CHAT_OF(USER("q\\n\\n### Input:\\ni") "," BOT("r")));
    static const char *const models[] = {"--model model", TINY, TINY "--vocab-size 270"};
    for (int64_t i = 0; i < COUNT(models); i++) {
        put_text("a.jsonl", ALPACA);
        expect_export_reads_as_trained(models[i]);
        assert_true(json_equal(json_from("inspect a.jsonl --model run --show 1"),
                               json_from("inspect chat.jsonl --model run --show 1")));
        expect_phrases(succeeds("inspect chat.jsonl --model run --show 1").out,
                       "paired with|### Response:«r");

        put_text("a.jsonl", ALPACA CHAT_OF(TWO_TURNS));
        expect_export_reads_as_trained(models[i]);
        expect_phrases(succeeds("inspect a.jsonl --model run --show 1").out,
                       "### User:\nq\n\ni\n\n### Assistant:\n«r");
    }
}

static void none_gives_alpacas_prompt_as_do_the_first_rules(void **state) {
    put_chat_model(", \"chat_template\": \"" TAGGED "\"");
    put_text("a.jsonl", ALPACA);
    const char *old = fingerprint_of(
        (Dataset[]){dataset_from("--model model --data a.jsonl --data-rules 1 --seq-len 300")});
    assert_string_equal(old, fingerprint_of((Dataset[]){dataset_from(
                                 "--model model --data a.jsonl --chat-template none")}));
    assert_string_not_equal(
        old, fingerprint_of((Dataset[]){dataset_from("--model model --data a.jsonl")}));

    expect_export_reads_as_trained("--model model --chat-template none");
    expect_phrases(contents("run/model/chat_template.jinja").data, "### Instruction:");
    assert_null(json_object_get(json_in_file("run/model/tokenizer_config.json"), "chat_template"));
    succeeds("train --model model " STEP
             "--chat-template none --data text.txt --seq-len 8 --steps 1 --out plain");
    assert_false(path_exists("plain/model/chat_template.jinja"));
    put_text("a.jsonl", CHAT_OF(TWO_TURNS));
    expect_error(nibble("eval --model model --data a.jsonl --data-rules 1"), 1, "has `messages`");
}

static void a_run_keeps_its_template_and_its_date(void **state) {
    put_chat_model("");
    put_text("own.jinja", "{{ strftime_now('%Y') }}" TAGGED);
    put_text("a.jsonl", CHAT_OF(TWO_TURNS) CHAT_OF(USER("u") "," BOT("v")));
#define ON_CHATS "train --model model " STEP "--data a.jsonl --chat-template own.jinja --steps 4 "
    expect_phrases(succeeds(ON_CHATS "--out whole").err,
                   "sample     20|<s>u:q<e>;<s>a:«r<e>»;<s>u:s<e>;<s>a:«t<e>»\n");
    succeeds(ON_CHATS "--out parts --stop-after 2");
    assert_string_equal(contents("whole/model/chat_template.jinja").data,
                        contents("own.jinja").data);
    const json_t *ids =
        member_at(json_from("inspect a.jsonl --model whole --show 1"), "shown/0/ids");
    assert_int_equal(
        integer_at(json_in_file("whole/model/generation_config.json"), "eos_token_id/1"),
        integer_at(ids, "8"));
    remove_path("own.jinja");
    succeeds(ON_CHATS "--out parts --resume");
    expect_same_run("whole", "parts", 4);

    Config config;
    ModelMetadata meta;
    Dataset then, now = dataset_from("--model whole --data a.jsonl");
    const char *checkpoint = "parts/checkpoints/step-4";
    expect_ok(config_start(&config, EVAL, &cli_arena, &test_error) &&
              strings_add(&config.data, "a.jsonl", &cli_arena, &test_error) &&
              open_saved_model(&meta, &config, checkpoint, &cli_arena, &test_error));
    assert_true(meta.chat_date > 0);
    meta.chat_date = 1; /* another day must not find today's tokens in the cache */
    expect_ok(open_all_data(&then, &config, &meta, &cli_arena, &test_error));
    assert_string_not_equal(fingerprint_of(&then), fingerprint_of(&now));
}

static void ranks_agree_on_the_template(void **state) {
    needs_ranks();
    put_text("a.jsonl", ALPACA CHAT_OF(TWO_TURNS));
#define MIXED                                                                                      \
    "train " TINY                                                                                  \
    "--threads 1 --val-fraction 0 --data a.jsonl --steps 1 --global-batch 2 --batch-size 1 "
    succeeds(MIXED "--out one");
    succeeds("RANKS=2 " MIXED "--device cpu --out two");
    expect_near(step_metric("two", 1, "loss"), step_metric("one", 1, "loss"), LOSS_TOLERANCE);
    assert_string_equal(contents("two/model/chat_template.jinja").data,
                        contents("one/model/chat_template.jinja").data);
}

static void the_cache_is_of_one_template_and_one_choice_of_fields(void **state) {
    put_template(TAGGED);
    put_text("a.jsonl", "{\"a\": \"q\", \"b\": \"long\"}");
#define SCORE(fields)                                                                              \
    integer_at(json_from("eval --model model --data a.jsonl --fields " fields), "tokens")
    assert_int_equal(SCORE("prompt=a,completion=b"), 5);
    assert_int_equal(SCORE("prompt=b,completion=a"), 2);
    put_template(EACH("{{ m.content }}!<e>"));
    assert_int_equal(SCORE("prompt=b,completion=a"), 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(every_assistant_turn_is_scored_and_nothing_else),
        cli_test(every_kind_of_record_gives_the_same_chat),
        cli_test(a_few_chats_train_with_the_default_batch),
        cli_test(tools_reach_the_template_that_is_named_for_them),
        cli_test(a_rewritten_turn_is_scored_where_the_whole_chat_has_it),
        cli_test(a_chat_that_cannot_be_scored_is_refused),
        cli_test(other_records_and_options_are_refused_with_a_remedy),
        cli_test(a_model_without_a_template_exports_the_one_that_was_trained),
        cli_test(none_gives_alpacas_prompt_as_do_the_first_rules),
        cli_test(a_run_keeps_its_template_and_its_date),
        cli_test(ranks_agree_on_the_template),
        cli_test(the_cache_is_of_one_template_and_one_choice_of_fields),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
