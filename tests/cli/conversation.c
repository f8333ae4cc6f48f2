/* `nibble chat`: one reply, its limits, and what is refused. */
#include "tests/support/cli_files.h"

#include <stdlib.h>

#define ASK "chat --model run --temperature 0 "

/* A tiny model learns two chats by heart, which differ only in their system messages. */
static void teach(void) {
    put_text("chats.jsonl",
             "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}, "
             "{\"role\": \"assistant\", \"content\": \"Hello\"}]}\n"
             "{\"messages\": [{\"role\": \"system\", \"content\": \"FR\"}, {\"role\": \"user\", "
             "\"content\": \"Hi\"}, {\"role\": \"assistant\", \"content\": \"Sal\xc3\xbct\"}]}\n");
    succeeds("train " SMALL "--seq-len 96 --data chats.jsonl --batch-size 2 --val-fraction 0 "
             "--steps 150 --lr 0.003 --threads 1 --out run");
}

static void a_reply_is_what_was_taught_and_nothing_else(void **state) {
    teach();
    Outcome o = succeeds(ASK "--prompt Hi");
    assert_string_equal(o.out, "Hello\n");
    assert_string_equal(o.err, "");
    assert_string_equal(succeeds(ASK "--system FR --prompt Hi").out, "Sal\xc3\xbct\n");

    o = succeeds(ASK "--prompt Hi --tokens 3");
    assert_string_equal(o.out, "Hel\n");
    expect_phrases(o.err, "cut off by --tokens");

    /* The prompt's length is in the refusal. One position more then holds two tokens of reply,
     * since the last token that is sampled is never read. */
    o = nibble(ASK "--prompt Hi --seq-len 4");
    expect_error(o, 1, "the message takes|--seq-len is 4");
    long prompt = strtol(strstr(o.err, "takes ") + strlen("takes "), NULL, 10);
    o = succeeds(ASK "--prompt Hi --seq-len %ld", prompt + 1);
    assert_string_equal(o.out, "He\n");
    expect_phrases(o.err, "cut off by --seq-len");
}

static void what_cannot_be_a_chat_is_refused(void **state) {
    put_model("model");
    put_text("strict.jinja", "{{ raise_exception('no system role') if messages[0].role == 'system' "
                             "}}{% for m in messages %}{{ m.content }}\n{% endfor %}");
    expect_error(nibble("chat --model model --chat-template strict.jinja --system A --prompt B"), 1,
                 "no system role");
    expect_error(nibble("chat --model model --chat-template strict.jinja --prompt '\xff'"), 2,
                 "not valid UTF-8");
    expect_error(nibble("chat --model model --chat-template strict.jinja"), 2, "holds no message");
    expect_error(nibble("chat --model vit-tiny --prompt Hi"), 2, "classifies images");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(a_reply_is_what_was_taught_and_nothing_else),
        cli_test(what_cannot_be_a_chat_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
