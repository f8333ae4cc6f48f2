/* Which tokens a run sees, and in what order. The loss of fixed weights tells token sequences
 * apart, so each test compares a loss with that of a file in which it wrote what it expects. */
#include "tests/support/cli_files.h"

#include <sys/stat.h>
#include <unistd.h>

enum { T = 16 };

/* With a rate of 0, every step scores the weights that `eval` does. */
#define FROZEN "train " SMALL "--batch-size 4 --lr 0 --no-save --out run --overwrite "

static Bytes text_part(int64_t first, int64_t size) {
    return (Bytes){contents("text.txt").data + first, size};
}

static double loss_on(const char *data) {
    return number_at(json_from("eval " SMALL "--data %s", data), "loss");
}

static double loss_of(Bytes tokens) {
    put_tokens(".expected.bin", HEADERLESS, tokens);
    return loss_on(".expected.bin");
}

static void put_part(const char *path, int64_t first, int64_t size) {
    if (ends_with(path, ".bin"))
        put_tokens(path, LLMC_16, text_part(first, size));
    else
        put_bytes(path, text_part(first, size).data, size);
}

static double validation_loss(void) {
    return number_at(last_event("run", "eval"), "loss");
}

#define expect_loss(found, wanted)                                                                 \
    do {                                                                                           \
        double loss = (found), expected = (wanted);                                                \
        expect_near(loss, expected, LOSS_TOLERANCE);                                               \
    } while (0)

static void unshuffled_steps_take_consecutive_samples(void **state) {
    put_part("twelve.txt", 0, 12 * T + 5);
    succeeds(FROZEN "--data twelve.txt --val-fraction 0 --no-shuffle --batch-size 2 --grad-accum 2 "
                    "--steps 5");
    for (int step = 1; step <= 5; step++)
        expect_loss(step_metric("run", step, "loss"),
                    loss_of(text_part((int64_t)(step - 1) % 3 * 4 * T, 4 * T + 1)));
    assert_int_equal(json_array_size(events("run", "eval")), 0);
}

static void a_shuffled_epoch_visits_each_sample_once(void **state) {
    enum { SAMPLES = 11 };
    put_part("few.txt", 0, SAMPLES * T + 1);
    succeeds(FROZEN "--data few.txt --val-fraction 0 --batch-size 1 --epochs 1 --no-shuffle");
    move_path("run", "in-order");
    succeeds(FROZEN "--data few.txt --val-fraction 0 --batch-size 1 --epochs 2");
    char orders[2][SAMPLES + 1] = {"", ""}; /* for each sample, a letter for its step */
    for (int step = 0; step < 2 * SAMPLES; step++)
        for (int sample = 0; sample < SAMPLES; sample++)
            if (step_metric("run", step + 1, "loss") == step_metric("in-order", sample + 1, "loss"))
                orders[step / SAMPLES][sample] = (char)('a' + step % SAMPLES);
    for (int epoch = 0; epoch < 2; epoch++) {
        assert_int_equal(strlen(orders[epoch]), SAMPLES);
        assert_string_not_equal(orders[epoch], "abcdefghijk");
    }
    assert_string_not_equal(orders[0], orders[1]);
}

static void validation_is_the_end_of_the_text(void **state) {
    expect_phrases(succeeds(FROZEN "--data text.txt --steps 1").err,
                   "950 tokens to train on, 50 to validate on");
    expect_loss(validation_loss(), loss_of(text_part(950, 50)));
    put_model("base");
    put_part("end.txt", 750, 250);
    for (int seed = 1; seed <= 2; seed++) {
        succeeds(
            "train --model base --data text.txt --lr 0 --steps 1 --val-fraction 0.25 --seed %d "
            "--out run --overwrite",
            seed);
        expect_loss(validation_loss(),
                    number_at(json_from("eval --model base --data end.txt"), "loss"));
    }
}

static void validation_smaller_than_a_batch_is_used_as_it_is(void **state) {
    static const int64_t sizes[] = {2, 7, T + 1, 5 * T + 1};
    for (int64_t i = 0; i < COUNT(sizes); i++) {
        put_part("val.txt", 100, sizes[i]);
        expect_phrases(succeeds(FROZEN "--data text.txt --steps 1 --val val.txt").err,
                       "1,000 tokens to train on");
        /* Attention is causal, so a short sample scores as a whole one of its own length does. */
        const json_t *score = json_from("eval " SMALL "--data val.txt --batch-size 1 --seq-len %d",
                                        (int)size_min(sizes[i] - 1, T));
        assert_int_equal(integer_at(score, "tokens"), sizes[i] - 1);
        expect_loss(validation_loss(), number_at(score, "loss"));
    }
}

static void every_token_format_reads_like_the_text(void **state) {
    patch_file("text.txt", 10, "\xc3\xa9\xff", 3);
    for (TokenFormat format = HEADERLESS; format <= LLMC_32; format++) {
        put_tokens("tokens.bin", format, contents("text.txt"));
        expect_loss(loss_on("tokens.bin"), loss_on("text.txt"));
    }
    put_text("marked.txt", formatted("\xef\xbb\xbf%s", contents("text.txt").data));
    expect_loss(loss_on("marked.txt"), loss_on("text.txt"));
}

static void documents_are_sorted_and_joined_by_the_end_token(void **state) {
    static const char *const spellings[] = {"docs", "docs/", "docs/*.txt docs/sub",
                                            "docs/sub/c docs/a.txt --data docs/B.txt"};
    put_part("docs/B.txt", 0, 20);
    put_part("docs/a.txt", 21, 3);
    put_part("docs/sub/c", 25, 40);
    put_text("docs/empty.txt", "");
    put_text("docs/.hidden", "not data");
    put_bytes("docs/picture.png", "\x89PNG\0\0", 6);
    Bytes joined = text_part(0, 65);
    joined.data[20] = joined.data[24] = 0;
    for (int64_t i = 0; i < COUNT(spellings); i++)
        expect_loss(loss_on(spellings[i]), loss_of(joined));
    expect_phrases(succeeds("inspect docs").err, "left out   docs/picture.png (a PNG image)");
}

static void links_to_folders_are_followed_but_not_in_circles(void **state) {
    put_part("docs/a.txt", 0, 100);
    put_part("elsewhere/b.txt", 100, 50);
    assert_int_equal(symlink(".", "docs/loop"), 0);
    assert_int_equal(symlink("../elsewhere", "docs/more"), 0);
    assert_int_equal(symlink("../docs", "elsewhere/back"), 0);
    assert_int_equal(symlink("../text.txt", "docs/linked.txt"), 0);
    assert_int_equal(integer_at(json_from("inspect docs"), "tokens"), 100 + TEXT_BYTES + 50 + 2);
}

static void binary_data_named_as_text_is_refused(void **state) {
    put_tokens("tokens.npy", HEADERLESS, contents("text.txt"));
    expect_error(nibble("inspect tokens.npy"), 1, "tokens.npy is binary|.bin");
    assert_string_equal(succeeds("inspect text.txt").err, "");
}

static void a_bin_that_holds_no_16_bit_ids_is_refused(void **state) {
    int32_t ids[40], swapped[40];
    int64_t longs[40];
    for (int i = 0; i < COUNT(ids); i++) longs[i] = ids[i] = i, swapped[i] = i << 24;
    put_bytes("32.bin", ids, sizeof ids);
    put_bytes("64.bin", longs, sizeof longs);
    put_bytes("big-endian.bin", swapped, sizeof swapped);
    put_text("text.bin", contents("text.txt").data);
    put_bytes("array.bin", "\x93NUMPY\1\0", 8);
    static const char *const cases[][2] = {{"32", "wider"},
                                           {"64", "wider"},
                                           {"big-endian", "wider"},
                                           {"text", "text, or ids of 8 bits"},
                                           {"array", "NumPy"}};
    for (int64_t i = 0; i < COUNT(cases); i++)
        expect_error(nibble("inspect %s.bin", cases[i][0]), 1,
                     formatted("%s.bin|%s", cases[i][0], cases[i][1]));
    put_tokens("narrow.bin", HEADERLESS, contents("text.txt"));
    assert_string_equal(succeeds("inspect narrow.bin").err, "");
}

static void paths_may_hold_any_characters(void **state) {
    const char *folder = " déjà #1 \"vu\" [2020] \\n";
    put_part(formatted("%s/a b.txt", folder), 0, TEXT_BYTES);
    const char *run = formatted("'%s/%s'", folder, folder);
    succeeds("train " SMALL
             "--batch-size 4 --threads 1 --data '%s/*.txt' --steps 2 --stop-after 1 --out %s",
             folder, run);
    succeeds("train --out %s --resume", run);
    succeeds(TRAIN_SMALL "--steps 2 --out plain");
    expect_same_run(formatted("%s/%s", folder, folder), "plain", 2);
    assert_string_equal(succeeds("sample --tokens 5 --model %s", run).out,
                        succeeds("sample --tokens 5 --model plain").out);
    succeeds("report %s --out '%s.html'", run, folder);
    expect_phrases(contents(formatted("%s.html", folder)).data,
                   "d&#233;j&#224; #1 &#34;vu&#34; [2020]");
}

static void a_folder_of_shards_brings_its_validation(void **state) {
    static const char *const names[] = {"shards/val.bin", "shards/web_val_000.bin"};
    put_part("shards/web_train_001.bin", 0, 10); /* less than one sample */
    put_part("shards/web_train_002.bin", 10, 4 * T - 9);
    put_text("shards/prepare.py", "not data");
    for (int64_t i = 0; i < COUNT(names); i++) {
        put_part(names[i], 500, 100);
        succeeds(FROZEN "--data shards --steps 1");
        expect_loss(step_metric("run", 1, "loss"), loss_of(text_part(0, 4 * T + 1)));
        expect_loss(validation_loss(), loss_of(text_part(500, 100)));
        succeeds(FROZEN "--data shards --steps 1 --val text.txt");
        expect_loss(step_metric("run", 1, "loss"), loss_of(text_part(0, 4 * T + 1)));
        expect_loss(validation_loss(), loss_on("text.txt"));
        remove_path(names[i]);
    }
}

/* The file is a hole of 2^31 tokens and then 64 of text, which are what is held out. */
static void tokens_beyond_4_gib_are_read(void **state) {
    put_tokens("end.bin", HEADERLESS, text_part(0, 64));
    patch_file("huge.bin", INT64_C(1) << 32, contents("end.bin").data, 64 * sizeof(uint16_t));
    Outcome o = succeeds(FROZEN "--data huge.bin --steps 1 --val-fraction %.17g", 64 / 0x1p31);
    expect_phrases(o.err, "2,147,483,648 tokens to train on, 64 to validate on");
    expect_loss(validation_loss(), loss_on("end.bin"));
    assert_true(integer_at(last_event("run", "end"), "peak_bytes") < 1 << 30);
}

static void bad_data_is_refused_before_anything_is_written(void **state) {
    static const struct {
        const char *options, *message;
    } cases[] = {
        {"--data missing.txt", "missing.txt|No such file"},
        {"--val missing.txt", "missing.txt|No such file"},
        {"--data *.md", "no file matches|*.md"},
        {"--data pictures", "pictures|no text or token files|a.png|image model"},
        {"--data pipe", "pipe|not a regular file"},
        {"--data empty.txt", "empty.txt|0 tokens|needs 65"},
        {"--data short.txt --val-fraction 0", "short.txt|64 tokens|needs 65|--batch-size"},
        {"--grad-accum 15", "text.txt|950 tokens|needs 961"},
        {"--val empty.txt", "empty.txt|0 tokens|at least 2"},
        {"--val-fraction 0.001", "--val-fraction|1 tokens|at least 2"},
        {"--data odd.bin", "odd.bin|odd number of bytes"},
        {"--data cut.bin", "cut.bin|2,000 bytes|3,024"},
        {"--data header.bin", "header.bin|100 bytes"},
        {"--data version.bin", "version.bin|version 2"},
        {"--data wide.bin", "wide.bin|id 256|offset 2824"},
        {"--val wide.bin", "wide.bin|id 256|offset 2824"},
        {"--data negative.bin", "negative.bin|id 4294967295|offset 1028"},
        {"--model gpt2-124m", "text.txt|--tokenizer bytes"},
    };
    Bytes text = contents("text.txt");
    put_bytes("pictures/a.png", "\x89PNG\0\0", 6);
    assert_int_equal(mkfifo("pipe", 0666), 0);
    put_text("empty.txt", "");
    put_part("short.txt", 0, (int64_t)4 * T);
    put_text("odd.bin", "odd");
    put_tokens("cut.bin", LLMC_16, text), cut_file("cut.bin", 2000);
    put_tokens("header.bin", LLMC_32, text), cut_file("header.bin", 100);
    put_tokens("version.bin", LLMC_16, text), patch_file("version.bin", 4, "\2", 1);
    put_tokens("wide.bin", LLMC_16, text), patch_file("wide.bin", 2824, "\0\1", 2);
    put_tokens("negative.bin", LLMC_32, text), patch_file("negative.bin", 1028, &(int){-1}, 4);
    for (int64_t i = 0; i < COUNT(cases); i++) {
        const char *data = strstr(cases[i].options, "--data") ? "" : "--data text.txt";
        expect_error(
            nibble("train " SMALL "--batch-size 4 --out run %s %s", data, cases[i].options), 1,
            cases[i].message);
        assert_false(path_exists("run"));
    }
    expect_error(nibble("eval " SMALL "--data empty.txt"), 1, "empty.txt|0 tokens");
    expect_error(nibble("inspect cut.bin"), 1, "cut.bin|2,000 bytes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(unshuffled_steps_take_consecutive_samples),
        cli_test(a_shuffled_epoch_visits_each_sample_once),
        cli_test(validation_is_the_end_of_the_text),
        cli_test(validation_smaller_than_a_batch_is_used_as_it_is),
        cli_test(every_token_format_reads_like_the_text),
        cli_test(documents_are_sorted_and_joined_by_the_end_token),
        cli_test(links_to_folders_are_followed_but_not_in_circles),
        cli_test(binary_data_named_as_text_is_refused),
        cli_test(a_bin_that_holds_no_16_bit_ids_is_refused),
        cli_test(paths_may_hold_any_characters),
        cli_test(a_folder_of_shards_brings_its_validation),
        cli_test(tokens_beyond_4_gib_are_read),
        cli_test(bad_data_is_refused_before_anything_is_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
