/* A stranger's model or run makes nibble touch nothing outside it, and print no control code. */
#include "tests/support/cli_images.h"

#include <sys/stat.h>
#include <unistd.h>

#define SECRET "hunter2"
#define TUNE "train --data text.txt --steps 1 --threads 1 --out tuned --overwrite --model "

/* ESC, DEL, and C1's CSI as UTF-8, each before a letter; and the same in JSON. */
#define CODES "\033A\177B\302\233C"
#define JSON_CODES "\\u001bA\\u007fB\\u009bC"

static void put_link(const char *path, const char *target) {
    remove_path(path);
    assert_int_equal(symlink(target, path), 0);
}

static void expect_refused(Outcome o, const char *path) {
    expect_error(o, 1, formatted("%s is a link out of its folder|NIBBLE_TRUST_LINKS", path));
    assert_null(strstr(o.err, SECRET));
}

static void no_file_of_a_model_may_lead_outside(void **state) {
    static const char *const names[] = {"config.json",       "generation_config.json",
                                        "model.safetensors", "tokenizer.json",
                                        "merges.txt",        "chat_template.jinja"};
    put_model("base");
    replace_in_file("base/config.json", "\"reads_bytes\": true", "\"reads_bytes\": false");
    put_text("theirs-not", SECRET); /* its path starts with the folder's */
    for (int64_t i = 0; i < COUNT(names); i++) {
        const char *path = formatted("theirs/%s", names[i]);
        copy_folder("base", "theirs");
        put_link(path, "../theirs-not");
        expect_refused(nibble(TUNE "theirs"), path);
        put_text("theirs/.git/config", SECRET);
        put_link(path, ".git/config");
        expect_refused(nibble("inspect theirs"), path);
        remove_path(path);
        assert_int_equal(mkfifo(path, 0600), 0);
        expect_error(nibble(TUNE "theirs"), 1, formatted("%s is not a regular file", path));
    }
    assert_false(path_exists("tuned"));
}

static void shards_lie_beside_their_index(void **state) {
    put_model("theirs");
    move_path("theirs/model.safetensors", "mine.safetensors");
    put_text("theirs/model.safetensors.index.json",
             "{\"weight_map\": {\"a\": \"../mine.safetensors\"}}");
    expect_error(nibble(TUNE "theirs"), 1, "index.json|beside it");
    replace_in_file("theirs/model.safetensors.index.json", "../", "");
    put_link("theirs/mine.safetensors", "../mine.safetensors");
    expect_refused(nibble(TUNE "theirs"), "theirs/mine.safetensors");
    succeeds("NIBBLE_TRUST_LINKS=1 " TUNE "theirs");
}

static void links_within_a_folder_and_to_its_blobs_work(void **state) {
    const char *snapshot = "hub/models--a--b/snapshots/1";
    put_model("base");
    const json_t *wanted = json_from("inspect base");
    copy_folder("base", snapshot);
    copy_folder("base", "hub/models--a--b/blobs");
    put_link(formatted("%s/config.json", snapshot), "../../blobs/config.json");
    put_link(formatted("%s/model.safetensors", snapshot), "../../blobs/model.safetensors");
    put_link("short", snapshot);
    assert_true(json_equal(json_from("inspect short"), wanted));

    copy_folder("base", "hub/blobs");
    put_link("hub/models--a--b/blobs/config.json", "../../blobs/config.json");
    assert_true(json_equal(json_from("inspect short/"), wanted));
    put_link("hub/models--a--b/blobs/config.json", "../../../base/config.json");
    expect_refused(nibble("inspect short"), "short/config.json");

    move_path("base/config.json", "base/other.json");
    put_link("base/config.json", "other.json");
    assert_true(json_equal(json_from("inspect base"), wanted));
    put_text("base/.git/annex/objects/x/y", contents("base/other.json").data);
    put_link("base/config.json", ".git/annex/objects/x/y");
    assert_true(json_equal(json_from("inspect base"), wanted));
    put_link("base/config.json", "../../blobs/0123");
    expect_error(nibble(TUNE "base"), 1, "base/config.json|leads nowhere|cp -rL");
}

/* Puts the entry outside the run, and a link in its place, for each of the commands. */
static void expect_entry_stays_in(const char *entry, const char *const *commands) {
    const char *path = formatted("run/%s", entry);
    move_path(path, "moved");
    put_link(path, path_absolute("moved", &cli_arena, &test_error));
    for (; *commands; commands++) expect_refused(nibble("%s", *commands), path);
    remove_path(path);
    move_path("moved", path);
}

static void no_entry_of_a_run_may_lead_outside(void **state) {
    const char *resume = "train --out run --resume --steps 2", *sample = "sample --model run";
    const char *report = "report run --out page.html";
    succeeds(TRAIN_SMALL "--steps 1 --out run");
    expect_entry_stays_in("config", (const char *[]){resume, report, NULL});
    expect_entry_stays_in("metrics.jsonl", (const char *[]){resume, report, "inspect run", NULL});
    expect_entry_stays_in("model", (const char *[]){sample, NULL});
    remove_path("run/model"); /* so that a sample needs the checkpoint */
    expect_entry_stays_in("checkpoints", (const char *[]){resume, sample, NULL});
    expect_entry_stays_in("checkpoints/step-1", (const char *[]){resume, sample, NULL});
    expect_entry_stays_in("checkpoints/step-1/manifest.json", (const char *[]){resume, NULL});
    expect_entry_stays_in("checkpoints/step-1/tokenizer.json", (const char *[]){resume, NULL});
    remove_path("run/metrics.jsonl");
    assert_int_equal(mkfifo("run/metrics.jsonl", 0600), 0);
    expect_error(nibble("%s", report), 1, "metrics.jsonl is not a regular file");
}

static void a_link_costs_no_checkpoint(void **state) {
    const char *linked = "run/checkpoints/step-3/optimizer.safetensors";
    succeeds(TRAIN_SMALL "--steps 5 --save-every 1 --stop-after 3 --out run");
    move_path(linked, "moved");
    put_link(linked, "../../../moved");
    expect_refused(nibble("train --out run --resume"), linked);
    assert_string_equal(listing("run/checkpoints"), "step-2 step-3");
    expect_steps("run", 3);

    succeeds("NIBBLE_TRUST_LINKS=1 train --out run --resume --stop-after 4");
    put_link("run/checkpoints/step-1", "../../purged");
    succeeds("train --out run --resume");
    assert_true(path_exists("moved"));
}

static void a_resume_writes_through_no_link(void **state) {
    succeeds(TRAIN_SMALL "--steps 2 --stop-after 1 --out run");
    put_text("mine/notes", SECRET);
    put_link("run/config.partial", "../mine/notes");
    put_link("run/model.partial", "../mine");
    put_link("run/checkpoints/step-2.partial", "../../mine");
    replace_in_file("run/config", "out = run", "out = mine");
    succeeds("train --out run --resume");
    assert_string_equal(listing("mine"), "notes");
    assert_string_equal(contents("mine/notes").data, SECRET);
}

static void saved_settings_name_no_other_file(void **state) {
    succeeds(TRAIN_SMALL "--steps 2 --stop-after 1 --out run");
    put_text("secret", SECRET);
    replace_in_file("run/config", "out = run", "config = ../secret");
    expect_error(nibble("train --out run --resume"), 2, "run/config|cannot name another file");
    expect_error(nibble("report run --out page.html"), 1, "run/config|cannot name another file");
}

/* A byte from 0x80 to 0x9f is a C1 code alone, and after 0xc2. */
static void expect_no_codes(const char *text) {
    for (const uint8_t *c = (const uint8_t *)text, *first = c; *c; c++) {
        bool is_c1 = *c >= 0x80 && *c < 0xa0 && (c == first || c[-1] < 0x80 || c[-1] == 0xc2);
        expect(!is_c1 && *c != 0x7f && (*c >= ' ' || strchr("\r\n\t", *c)), "0x%02x is in:\n%s", *c,
               text);
    }
}

static void expect_hidden(const char *text) {
    expect_no_codes(text);
    expect_phrases(text, "?A?B?C");
}

static void messages_hide_control_codes(void **state) {
    put_model("theirs");
    Weights *weights = read_weights("theirs");
    weights->all[weights->count] = weights->all[0];
    weights->all[weights->count++].name = CODES;
    put_weights("theirs", weights);
    expect_hidden(succeeds("inspect theirs").err);
    replace_in_file("theirs/config.json", "gelu_new", JSON_CODES);
    expect_hidden(nibble("inspect theirs").err);
    /* The same byte is kept in a character, and hidden alone or in an overlong form. */
    expect_phrases(nibble("inspect 'ě.\233.\340\202\233.'").err, "ě.?.\340??.");
}

static void labels_hide_control_codes(void **state) {
    put_classes("photos", CODES " plain", 2);
    succeeds("train --model vit-tiny --layers 1 --width 8 --heads 1 --data photos --steps 1 "
             "--threads 1 --out run");
    const char *commands[] = {"inspect photos", "predict --model run photos/plain/00.png"};
    for (int64_t i = 0; i < COUNT(commands); i++) {
        expect_hidden(succeeds("%s", commands[i]).out);
        expect_no_codes(succeeds("%s --json", commands[i]).out);
    }
    assert_int_equal(integer_at(json_from("inspect photos"), "classes/" CODES), 2);
}

/* What `sample` prints to a terminal. Its notices are left out: they clear the line with a code. */
static const char *shown_by(const char *options) {
    const char *command =
        formatted("PROGRAM=/bin/sh -c 'exec \"$0\" \"$@\" >&2 2>/dev/null' '" NIBBLE_BINARY
                  "' sample --threads 1 %s",
                  options);
    Outcome o = child_finish(child_start(command, (Surroundings){.on_terminal = true}));
    expect_status(o, 0);
    return o.err;
}

static void samples_hide_control_codes(void **state) {
    put_model("theirs");
    expect_no_codes(shown_by("--model theirs --temperature 100 --prompt " CODES));
    replace_in_file("theirs/config.json", "\"reads_bytes\": true", "\"reads_bytes\": false");
    replace_in_file("theirs/config.json", "\"eos_token_id\": 0", "\"eos_token_id\": null");
    put_text("theirs/tokenizer.json",
             "{\"model\": {\"vocab\": {\"" JSON_CODES "\": 1}, \"merges\": []}}");
    expect_hidden(shown_by("--model theirs --tokens 1"));
    assert_string_equal(succeeds("sample --model theirs --tokens 1").out, CODES "\n");
    expect_hidden(succeeds(TRAIN_SMALL "--steps 1 --sample-every 1 --out log --prompt " CODES).err);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(no_file_of_a_model_may_lead_outside),
        cli_test(shards_lie_beside_their_index),
        cli_test(links_within_a_folder_and_to_its_blobs_work),
        cli_test(no_entry_of_a_run_may_lead_outside),
        cli_test(a_link_costs_no_checkpoint),
        cli_test(a_resume_writes_through_no_link),
        cli_test(saved_settings_name_no_other_file),
        cli_test(messages_hide_control_codes),
        cli_test(labels_hide_control_codes),
        cli_test(samples_hide_control_codes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
