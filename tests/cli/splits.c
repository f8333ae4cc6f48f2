/* What is held out is never trained on, and a validation set that nibble cuts is a fair sample. */
#include "tests/support/cli_images.h"
#include "tests/support/cli_text.h"

#include <unistd.h>

#include "data/splits.h"

#define TRAIN "train " SMALL "--batch-size 2 --threads 1 "
#define TEXT TRAIN "--steps 3 --no-save --overwrite "
#define IMAGES                                                                                     \
    "train --model vit-tiny --layers 1 --width 32 --image-size 14 --batch-size 4 --threads 1 "     \
    "--steps 3 --no-save --overwrite "

/* The losses show what a run trained on, and what it validated on. */
static Outcome expect_like(const char *train, const char *options, const char *clean) {
    Outcome outcome = succeeds("%s%s --out run", train, options);
    succeeds("%s%s --out clean", train, clean);
    bool same = json_equal(events("run", "eval"), events("clean", "eval"));
    for (int step = 1; step <= 3; step++)
        same &= step_metric("run", step, "loss") == step_metric("clean", step, "loss");
    expect(same, "`%s` is not like `%s`", options, clean);
    return outcome;
}

static void a_splits_name_is_a_whole_word_in_any_case(void **state) {
    static const struct {
        const char *name;
        Split split;
    } cases[] = {{"train", SPLIT_TRAIN},
                 {"TinyStories-TRAIN.txt", SPLIT_TRAIN},
                 {"trainSet", SPLIT_TRAIN},
                 {"test_corpus_training2.txt", SPLIT_TRAIN},
                 {"wiki.valid.raw", SPLIT_VALIDATION},
                 {"val2017", SPLIT_VALIDATION},
                 {"Dev set", SPLIT_VALIDATION},
                 {"validation-00000-of-00001.jsonl", SPLIT_VALIDATION},
                 {"myTesting", SPLIT_TEST},
                 {"contest.txt", SPLIT_UNNAMED},
                 {"trains", SPLIT_UNNAMED},
                 {"val\xc3\xadk", SPLIT_UNNAMED}};
    for (int64_t i = 0; i < COUNT(cases); i++)
        expect(split_of_name(literal(cases[i].name)) == cases[i].split, "%s", cases[i].name);
}

static void a_validation_file_is_not_trained_on_under_any_name(void **state) {
    put_prose("d/book.txt", 900, 1);
    put_prose("d/other.txt", 300, 2);
    put_prose("copy.txt", 300, 2);
    assert_int_equal(symlink("d/other.txt", "link.txt"), 0);
    static const char *const spellings[] = {"d/other.txt", "./d//other.txt", "link.txt", "copy.txt",
                                            "d/o*"};
    for (int64_t i = 0; i < COUNT(spellings); i++)
        expect_like(TEXT, formatted("--data d --val %s", spellings[i]),
                    "--data d/book.txt --val copy.txt");
    append_gzip("d/other.txt.gz", contents("copy.txt"));
    expect_like(TEXT, "--data d --val d/other.txt.gz", "--data d/book.txt --val copy.txt");
    expect_like(TEXT, "--data d/* --val copy.txt", "--data d/book.txt --val copy.txt");
    expect_error(nibble(TEXT "--data d --val d --out run"), 1,
                 "nothing to train on|--val-fraction");
}

static void copies_are_found_among_many_files_of_one_size(void **state) {
    for (int i = 0; i < 200; i++) {
        put_prose(formatted("all/%d.txt", i), 100, i);
        if (i >= 130) put_prose(formatted("held/%d.txt", i), 100, i);
    }
    Dataset held, training = split_from(&held, "--model gpt2-tiny --data all --val held");
    assert_true(training.tokens == 130 * 101 - 1 && held.tokens == 70 * 101 - 1);
}

static void a_file_named_twice_is_read_once(void **state) {
    put_prose("d/book.txt", 900, 1);
    assert_int_equal(symlink("d/book.txt", "link.txt"), 0);
    expect_like(TEXT, "--data d d/book.txt ./d/*.txt link.txt", "--data d");
}

static void splits_are_found_in_the_names_of_files_and_folders(void **state) {
    static const char *const layouts[][3] = {
        {"train.txt", "valid.txt", "test.txt"},
        {"Training/a.txt", "Dev/a.txt", "Testing/a.txt"},
        {"en/corpus-train-1.txt", "en/corpus-validation-1.txt", "en/corpus-test-1.txt"},
    };
    for (int k = 0; k < 3; k++) put_prose(formatted("%d.txt", k), 600, k);
    for (int64_t i = 0; i < COUNT(layouts); i++) {
        for (int k = 0; k < 3; k++) put_prose(formatted("d/%s", layouts[i][k]), 600, k);
        Outcome run = expect_like(TEXT, "--data d", "--data 0.txt --val 1.txt");
        expect_phrases(run.err,
                       formatted("train on   |%s\nvalidate   |%s\nleft out   |%s (held out)",
                                 layouts[i][0], layouts[i][1], layouts[i][2]));
        /* As a shell expands a pattern. */
        expect_like(TEXT,
                    formatted("--data d/%s d/%s d/%s", layouts[i][0], layouts[i][1], layouts[i][2]),
                    "--data 0.txt --val 1.txt");
        expect_like(TEXT, formatted("--data d/%s d/../d/./%s", layouts[i][0], layouts[i][1]),
                    "--data 0.txt --val 1.txt");
        expect_like(TEXT, "--data d --val text.txt", "--data 0.txt --val text.txt");
        expect_like(TEXT, "--data d --val d", "--data 0.txt --val 1.txt");
        expect_error(nibble(TEXT "--data d --val-fraction 0.1 --out run"), 2,
                     "--val-fraction has no effect");
        remove_path(formatted("d/%s", layouts[i][1]));
        expect_like(TEXT, "--data d", "--data 0.txt --val 2.txt");
        remove_path("d");
    }
}

static void without_a_training_split_names_mean_nothing(void **state) {
    put_prose("d/a.txt", 600, 0);
    put_prose("d/test pilot.txt", 600, 1);
    put_prose("e/a.txt", 600, 0);
    put_prose("e/b.txt", 600, 1);
    expect_like(TEXT, "--data d", "--data e");
}

static void a_validation_shard_is_held_out_however_it_is_named(void **state) {
    put_tokens("d/shard_0.bin", LLMC_16, contents("text.txt"));
    put_tokens("d/val.bin", LLMC_16, repeated("held out ", 20));
    expect_like(TEXT, "--data d/shard_0.bin d/val.bin", "--data d/shard_0.bin --val d/val.bin");
    expect_like(TEXT, "--data d/*.bin", "--data d");
    put_text("llm.c/plays.txt", contents("text.txt").data);
    put_tokens("llm.c/plays_train.bin", LLMC_16, contents("text.txt"));
    put_tokens("llm.c/plays_val.bin", LLMC_16, repeated("held out ", 20));
    expect_like(TEXT, "--data llm.c/*", "--data d");
    succeeds("tokenize --model gpt2-tiny --data d --out joined.bin");
    assert_int_equal(integer_at(json_from("inspect joined.bin"), "tokens"), TEXT_BYTES);
}

static void the_file_that_splits_were_cut_from_is_refused(void **state) {
    Bytes all = contents("text.txt");
    put_bytes("d/all.txt", all.data, all.size);
    put_bytes("d/train.txt", all.data, 600);
    put_bytes("d/test.txt", all.data + 600, 400);
    expect_error(nibble(TEXT "--data d --out run"), 1, "all.txt|test.txt|held out|--val");
    put_prose("d/all.txt", 1000, 7);
    expect_like(TEXT, "--data d", "--data d/all.txt d/train.txt --val d/test.txt");
}

static Dataset held_out_of(Dataset *training, const char *options) {
    Dataset held;
    *training = split_from(&held, "--model gpt2-tiny --seq-len 16 %s", options);
    return held;
}

/* How often each byte occurs in a sequence. */
static int64_t *histogram(const Dataset *data) {
    int32_t *ids = arena_array(&cli_arena, data->tokens, sizeof *ids, &test_error);
    int64_t *counts = arena_array(&cli_arena, 256, sizeof *counts, &test_error);
    expect_ok(
        ids && counts &&
        corpus_read(ids, &data->corpus, data->first, data->tokens, &(Cursor){0}, &test_error));
    for (int64_t i = 0; i < data->tokens; i++) counts[ids[i]]++;
    return counts;
}

/* Mapped text, gzipped text in the cache, and token files. Each gives its own end. */
static void every_file_gives_its_share_of_the_validation_set(void **state) {
    Bytes large = repeated("a", 94000), small = repeated("b", 6000);
    memset(large.data + 89000, 'z', 5000);
    put_bytes("plain/1", large.data, large.size);
    put_bytes("plain/2", small.data, small.size);
    append_gzip("packed/1.gz", large);
    append_gzip("packed/2.gz", small);
    put_tokens("tokens/1.bin", LLMC_16, large);
    put_tokens("tokens/2.bin", LLMC_32, small);
    static const char *const folders[] = {"plain", "packed", "tokens"};
    for (int64_t i = 0; i < COUNT(folders); i++) {
        Dataset training, held = held_out_of(&training, formatted("--data %s", folders[i]));
        const int64_t *in_held = histogram(&held), *kept = histogram(&training);
        assert_int_equal(held.tokens, 5000);
        assert_in_range(in_held['z'], 4699, 4700);
        assert_int_equal(in_held['b'], 5000 - in_held['z']);
        assert_true(kept['a'] == 89000 && kept['z'] + in_held['z'] == 5000 &&
                    kept['b'] + in_held['b'] == 6000);
    }
}

/* 2,000 records, of which the first three quarters are of one source, and every other is long. */
static void put_records(const char *path, const char *before, const char *after) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    for (int i = 0; i < 2000; i++)
        fprintf(file, "{%s%.*s%s}\n", before, i % 2 ? 10 : 8,
                i < 1500 ? "aaaaaaaaaa" : "bbbbbbbbbb", after);
    assert_int_equal(fclose(file), 0);
}

static void short_documents_are_held_out_whole_and_evenly(void **state) {
    put_records("d.jsonl", "\"text\": \"<", ">\"");
    Dataset training, held = held_out_of(&training, "--data d.jsonl");
    const int64_t *counts = histogram(&held);
    /* Each source may be short of its share by a stretch of 64 tokens and a document. */
    assert_in_range(counts['b'], (counts['a'] + counts['b']) / 4 - 76,
                    (counts['a'] + counts['b']) / 4 + 76);
    assert_in_range(counts['>'] - counts['<'], 0, 1); /* the last may make up the count */
    assert_int_equal(training.tokens + held.tokens, 2000 * 12 - 1);
}

static void samples_are_held_out_evenly_and_not_trained_on(void **state) {
    put_records("d.jsonl", "\"prompt\": \"?\", \"completion\": \"", "\"");
    Dataset parts[2];
    parts[1] = held_out_of(&parts[0], "--data d.jsonl");
    int64_t of_b[2] = {0}, of_long[2] = {0};
    for (int k = 0; k < 2; k++)
        for (int64_t i = 0; i < parts[k].samples; i++) {
            int32_t inputs[16], targets[16];
            Row row = {inputs, targets, -1};
            expect_ok(dataset_read(&row, &parts[k], i, &test_error));
            of_b[k] += inputs[1] == 'b', of_long[k] += row.needed == 11;
        }
    assert_true(parts[1].samples == 100 && of_b[1] == 25 && of_b[0] == 475);
    assert_int_equal(of_long[0] + of_long[1], 1000);
    assert_in_range(of_long[1], 50 - 4 * 5, 50 + 4 * 5); /* four standard deviations */
}

static void a_spread_and_the_rest_make_up_the_list(void **state) {
    for (Spread s = {37, 0}; s.chosen < s.items; s.chosen++) {
        int seen[37] = {0};
        for (int64_t k = 0; k < s.chosen; k++) seen[spread_chosen(s, k)]++;
        for (int64_t k = 0; k < s.items - s.chosen; k++) seen[spread_other(s, k)]++;
        for (int i = 0; i < COUNT(seen); i++) assert_int_equal(seen[i], 1);
    }
}

static void the_same_tokens_cut_elsewhere_do_not_resume(void **state) {
    Bytes all = repeated("some words ", 400);
    put_tokens("d/a.bin", LLMC_16, all);
    succeeds(TRAIN "--data d --steps 2 --stop-after 1 --out run");
    put_tokens("d/a.bin", LLMC_16, slice(all, 0, 2000));
    put_tokens("d/b.bin", LLMC_16, slice(all, 2000, all.size));
    expect_error(nibble("train --out run --resume"), 1, "--data has changed");
}

static void image_splits_follow_the_same_rule(void **state) {
    const char *clean = "--data 0 --val 1";
    put_classes("0", "a b", 4);
    put_classes("1", "a b", 2);
    static const char *const layouts[][2] = {{"Training", "Testing"},
                                             {"seg_train/seg_train", "seg_test/seg_test"},
                                             {"train2017", "DEV"}};
    for (int64_t i = 0; i < COUNT(layouts); i++) {
        put_classes(formatted("d/%s", layouts[i][0]), "a b", 4);
        put_classes(formatted("d/%s", layouts[i][1]), "a b", 2);
        expect_phrases(expect_like(IMAGES, "--data d", clean).err,
                       "train on   |7 more images\nvalidate   |3 more images");
        expect_like(IMAGES, formatted("--data d/%s d/%s", layouts[i][1], layouts[i][0]), clean);
        remove_path("d");
    }
    for (const char *name = "ab"; *name; name++) {
        copy_folder(formatted("0/%c", *name), formatted("d/%c/train", *name));
        copy_folder(formatted("1/%c", *name), formatted("d/%c/test", *name));
    }
    expect_like(IMAGES, "--data d", clean);
    expect_like(IMAGES, "--data 0 ./0 --val 1", clean);
    put_classes("0/held", "a b", 2);
    expect_like(IMAGES, "--data 0 --val 0/held", "--data d");
}

static void classes_may_have_splits_words_but_not_be_splits(void **state) {
    put_classes("d", "bullet_train test_tube zebra", 2);
    expect_phrases(succeeds(IMAGES "--data d --out run").err, "3 classes");
    put_classes("loose", "train test", 4);
    expect_error(nibble(IMAGES "--data loose --out run"), 1, "named as splits|each class");
}

static void small_classes_give_an_image_each_or_it_is_said(void **state) {
    put_classes("eight", "a b", 8);
    expect_phrases(succeeds(IMAGES "--data eight --out run").err,
                   "14 images to train on, 2 to validate on");
    put_classes("two", "a b", 2);
    expect_phrases(succeeds(IMAGES "--data two --out run").err, "too small to hold any out");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(a_splits_name_is_a_whole_word_in_any_case),
        cli_test(a_validation_file_is_not_trained_on_under_any_name),
        cli_test(copies_are_found_among_many_files_of_one_size),
        cli_test(a_file_named_twice_is_read_once),
        cli_test(splits_are_found_in_the_names_of_files_and_folders),
        cli_test(without_a_training_split_names_mean_nothing),
        cli_test(a_validation_shard_is_held_out_however_it_is_named),
        cli_test(the_file_that_splits_were_cut_from_is_refused),
        cli_test(every_file_gives_its_share_of_the_validation_set),
        cli_test(short_documents_are_held_out_whole_and_evenly),
        cli_test(samples_are_held_out_evenly_and_not_trained_on),
        cli_test(a_spread_and_the_rest_make_up_the_list),
        cli_test(the_same_tokens_cut_elsewhere_do_not_resume),
        cli_test(image_splits_follow_the_same_rule),
        cli_test(classes_may_have_splits_words_but_not_be_splits),
        cli_test(small_classes_give_an_image_each_or_it_is_said),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
