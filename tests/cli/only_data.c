/* Only data is trained on, all of it is, and it is what it was when the run began. */
#include "tests/support/cli_images.h"
#include "tests/support/cli_text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>

#define TRAIN "train " SMALL "--batch-size 2 --threads 1 "

static void expect_only_text(const char *data) {
    Dataset found = dataset_from("--model gpt2-tiny --data %s", data);
    expect_tokens(&found, contents("text.txt"));
}

static void set_age(const char *path, int seconds) {
    struct timespec then = {time(NULL) - seconds};
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
}

static void what_describes_or_makes_data_is_left_out(void **state) {
    put_text("d/book.txt", contents("text.txt").data);
    static const char *const others[][2] = {
        {"README.md", "# A data set\n"},
        {"license.txt", "All rights reserved.\n"},
        {"LICENCE-MIT", "Permission\n"},
        {"docs/ReadMe", "About it\n"},
        {"dataset_info.json", "{\"a\": 1}\n"},
        {"meta.json", "{\"rows\": 1}\n"},
        {"prepare.py", "import os\n"},
        {"settings", "# mine\nlr = 0.1\n"},
        {"book.csv", "a,b\n1,2\n"},
        {"SHA256SUMS", "00  book.txt\n"},
    };
    for (int64_t i = 0; i < COUNT(others); i++)
        put_text(formatted("d/%s", others[i][0]), others[i][1]);
    append_gzip("d/book.txt.gz", contents("text.txt"));
    put_image("d/cover.png", 64, 64, 0, 0);
    expect_only_text("d");
    expect_only_text("d/book.txt d/README.md d/license.txt d/prepare.py");
    expect_phrases(succeeds("inspect d").err, "left out   d/LICENCE-MIT and 5 more (not data)");
    put_text("clone/README.md", "# A data set\n");
    put_text("clone/data/book.txt", contents("text.txt").data);
    expect_only_text("clone/*");
    Dataset alone = dataset_from("--model gpt2-tiny --data d/README.md");
    expect_tokens(&alone, contents("d/README.md"));
    expect_error(nibble("inspect d/docs"), 1, "d/docs holds no text");
}

static void data_with_a_like_name_is_kept(void **state) {
    put_text("d/dataset_1.json", "[{\"text\": \"one\"}]");
    put_prose("d/Licence-to-Kill.txt", 70000, 0);
    put_text("d/corpus", "two");
    put_text("d/corpus.2", "three");
    assert_int_equal(integer_at(json_from("inspect d"), "files"), 4);
}

static void a_run_reads_neither_logs_nor_other_runs(void **state) {
    put_text("log", succeeds(TRAIN "--data . --steps 1 --out first").err);
    succeeds("PROGRAM=/bin/sh -c '(echo started; \"$0\" " TRAIN
             "--data . --steps 1 --out second) >own.txt 2>&1' " NIBBLE_BINARY);
    assert_true(step_metric("first", 1, "loss") == step_metric("second", 1, "loss"));
    succeeds("report first --out report.html");
    succeeds("report first --plot loss --out loss.svg");
    expect_only_text(".");
}

static void a_folder_whose_data_cannot_be_read_is_refused(void **state) {
    static const char *const cases[][3] = {
        {"data.parquet", "PAR1\x15", "Parquet"},
        {"part-2.jsonl.zst", "\x28\xb5\x2f\xfd", "zstd"},
        {"data.jl", "{\"text\": \"a\"}\n", "name it .jsonl"},
        {"data", "{\"body\": \"a\"}\n{\"body\": \"b\"}\n", "name it .jsonl"},
        {"data.json", "[\n {\"body\": \"a\"}, ", "`body`"},
        {"train.jsonl", "version https://git-lfs.example/spec/v1\n", "git lfs pull"},
        {"book.pdf", "%PDF-", "a PDF"},
    };
    put_text("d/notes.txt", "where it came from");
    for (int64_t i = 0; i < COUNT(cases); i++) {
        const char *path = formatted("d/%s", cases[i][0]),
                   *message = formatted("%s|%s", path, cases[i][2]);
        put_text(path, formatted("%s%s", cases[i][1], contents("text.txt").data));
        expect_error(nibble(TRAIN "--data d --out run"), 1, message);
        expect_error(nibble(TRAIN "--data %s --out run", path), 1, message);
        remove_path(path);
    }
}

static void a_class_of_unreadable_images_is_refused(void **state) {
    put_classes("d", "a b", 2);
    for (int i = 0; i < 3; i++) put_text(formatted("d/b/%d.gif", i), "GIF89a, and then its pixels");
    expect_error(nibble("train --model vit-tiny --data d --out run"), 1,
                 "most images of the class 'b'");
}

static void token_files_hide_only_older_text(void **state) {
    put_tokens("d/train.bin", HEADERLESS, contents("text.txt"));
    put_text("d/input.txt", "the text that it came from");
    put_text("d/prepare.py", "import tiktoken");
    put_text("d/readme.md", "how to");
    set_age("d/train.bin", 10);
    expect_only_text("d"); /* as a copy of the folder leaves the times */
    set_age("d/train.bin", 1000);
    expect_error(nibble("inspect d"), 1, "d/input.txt is newer|tokenize again");
    set_age("d/input.txt", 2000);
    expect_only_text("d");
    put_text("d/more.txt", "what has been added since");
    expect_error(nibble(TRAIN "--data d --out run"), 1, "d/more.txt is newer");
    expect_only_text("d/*.bin");
    put_text("e/a.txt", "tokenised");
    put_text("e/b.txt", "forgotten");
    put_tokens("e/a.bin", LLMC_16, bytes_of("tokenised"));
    expect_error(nibble("inspect e"), 1, "e/b.txt is named unlike");
}

static void tokens_of_another_tokenizer_are_refused(void **state) {
    put_bpe_model("bpe", 300);
    succeeds("tokenize --model gpt2-tiny --data text.txt --out bytes.bin");
    succeeds("tokenize --model bpe --data text.txt --out bpe.bin");
    const char *train = "train --model bpe --from-scratch --seq-len 16 --batch-size 1 --steps 1 "
                        "--out run --overwrite";
    expect_error(nibble("%s --data bytes.bin", train), 1, "bytes.bin|another tokenizer");
    expect_error(nibble("%s --data bpe.bin --val bytes.bin", train), 1,
                 "bytes.bin|another tokenizer");
    succeeds("%s --data bpe.bin", train);
    succeeds("eval --model run --data bpe.bin");
    put_model("of-bytes");
    succeeds("eval --model of-bytes --data bytes.bin");
    put_tokens("unmarked.bin", LLMC_16, contents("text.txt"));
    succeeds("%s --data unmarked.bin", train);
}

static void a_warning_about_data_does_not_depend_on_the_cache(void **state) {
    append_gzip("a.txt.gz", (Bytes){"text with one \0 in it, and no more", 34});
    for (int time = 0; time < 2; time++)
        expect_phrases(succeeds("eval " SMALL "--data a.txt.gz").err,
                       "cache  |warning: a.txt.gz has NUL");
}

static void labels_that_are_shifted_already_are_refused(void **state) {
    put_text("a.jsonl", "{\"input_ids\": [1, 2, 3, 4], \"labels\": [2, 3, 4, -100]}");
    expect_error(nibble("eval " SMALL "--data a.jsonl"), 1, "a.jsonl|shifted by one");
}

static void put_sample(const char *path, int prompt, int answer) {
    put_text(path, formatted("{\"prompt\": \"%s\", \"completion\": \"%s\"}\n",
                             repeated("x", prompt).data, repeated("z", answer).data));
}

#define PRESET "--model gpt2-tiny --layers 1 --width 32 --threads 1 --batch-size 1 "

static void samples_are_cut_only_on_request(void **state) {
    put_sample("short.jsonl", 5, 5);
    put_sample("long.jsonl", 1100, 100);
    put_sample("longer.jsonl", 1100, 200);
    assert_int_equal(integer_at(json_from("eval " PRESET "--data long.jsonl"), "tokens"), 101);
    succeeds("train " PRESET
             "--data short.jsonl --val long.jsonl --steps 2 --stop-after 1 --out run");
    succeeds("train --out run --resume");
    expect_phrases(contents("run/config").data, "seq-len = 1200\n");
    assert_int_equal(integer_at(json_from("eval --model run --data long.jsonl"), "tokens"), 101);
    expect_error(nibble("eval --model run --data longer.jsonl"), 1,
                 "1,301 tokens|1,200 positions|--seq-len 1200");
    assert_int_equal(
        integer_at(json_from("eval --model run --data longer.jsonl --seq-len 1200"), "tokens"),
        101);
}

/* Damages a file in mid-run. The run must save and stop, and resume as if nothing had happened. */
static void expect_change_noticed(const char *launcher, const char *data, const char *path,
                                  bool cuts) {
    const char *train = formatted(
        "%s " TRAIN "--data %s --val-fraction 0 --schedule constant --warmup 0", launcher, data);
    Child *job = child_start(formatted("%s --steps 1000000 --out run", train), (Surroundings){0});
    child_await_step(job, "run", 1);
    if (!path) path = formatted(".cache/tokens/%s", listing(".cache/tokens"));
    Bytes before = contents(path);
    if (cuts) cut_file(path, 0);
    if (!cuts) patch_file(path, before.size / 2, "\x7f\x7f", 2);
    expect_error(child_finish(job), 1, formatted("%s has been|--resume", path_base_name(path)));
    assert_string_equal(text_at(last_event("run", "end"), "reason"), "unreadable");
    int64_t step = integer_at(last_event("run", "end"), "step");
    put_bytes(path, before.data, before.size);
    succeeds("%s train --out run --resume --steps %ld", launcher, (long)step + 2);
    succeeds("%s --steps %ld --out calm", train, (long)step + 2);
    expect_same_run("calm", "run", step + 2);
    remove_path("run");
    remove_path("calm");
}

static void data_that_changes_in_mid_run_stops_the_run_with_a_save(void **state) {
    put_tokens("a.bin", LLMC_16, contents("text.txt"));
    put_text("a.jsonl", repeated("{\"prompt\": \"a\", \"completion\": \"b\"}\n", 9).data);
    for (int cuts = 0; cuts < 2; cuts++) {
        expect_change_noticed("", "text.txt", "text.txt", cuts);
        expect_change_noticed("", "a.bin", "a.bin", cuts);
        expect_change_noticed("", "a.jsonl", NULL, cuts);
    }
    needs_ranks();
    expect_change_noticed("RANKS=2", "text.txt", "text.txt", true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(what_describes_or_makes_data_is_left_out),
        cli_test(data_with_a_like_name_is_kept),
        cli_test(a_run_reads_neither_logs_nor_other_runs),
        cli_test(a_folder_whose_data_cannot_be_read_is_refused),
        cli_test(a_class_of_unreadable_images_is_refused),
        cli_test(token_files_hide_only_older_text),
        cli_test(tokens_of_another_tokenizer_are_refused),
        cli_test(a_warning_about_data_does_not_depend_on_the_cache),
        cli_test(labels_that_are_shifted_already_are_refused),
        cli_test(samples_are_cut_only_on_request),
        cli_test(data_that_changes_in_mid_run_stops_the_run_with_a_save),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
