/* Text as people save it gives the tokens of the text, or a message that names the cause. */
#include "tests/support/cli_text.h"

#include <zlib.h>

#define TINY "--model gpt2-tiny "
#define BPE "--model bpe "

/* Characters of 1 to 4 bytes, in 15 bytes of UTF-8 or 9 units of UTF-16. Both are odd, so over
 * many buffers of a power of two in size, each character is parted at each place. */
#define MIXED "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80 \xc3\x9f\r\n"

static void put_whole(const char *path, Bytes bytes) {
    put_bytes(path, bytes.data, bytes.size);
}

static Bytes part_of(Bytes bytes, int64_t first, int64_t end) {
    return (Bytes){bytes.data + first, end - first};
}

static void every_way_of_saving_gives_the_same_tokens(void **state) {
    static const char *const names[] = {"plain", "marked",      "little",    "big",
                                        "a.gz",  "members.txt", "padded.gz", "big.gz"};
    Bytes text = repeated(MIXED, 40000), marked = bytes_of(formatted("\xef\xbb\xbf%s", text.data));
    put_whole("plain", text);
    put_whole("marked", marked);
    put_whole("little", as_utf16(text, false));
    put_whole("big", as_utf16(text, true));
    append_gzip("a.gz", marked);
    append_gzip("members.txt", part_of(marked, 0, 1));
    append_gzip("members.txt", bytes_of(""));
    append_gzip("members.txt", part_of(marked, 1, marked.size));
    append_gzip("padded.gz", text);
    cut_file("padded.gz", contents("padded.gz").size + 512);
    append_gzip("big.gz", as_utf16(text, true));
    put_bpe_model("bpe", 300); /* it has no merge that applies, but it checks the UTF-8 */
    Dataset plain = dataset_from(TINY "--data plain");
    assert_false(path_exists(".cache"));
    for (int64_t i = 0; i < COUNT(names); i++) {
        Dataset data = dataset_from(TINY "--data %s", names[i]);
        expect_tokens(&data, text);
        assert_string_equal(fingerprint_of(&data), fingerprint_of(&plain));
    }
    Dataset checked = dataset_from(BPE "--data a.gz");
    expect_tokens(&checked, text);
}

/* Checkpoints hold this: the CRC-32 of the text, with each end token as four bytes. */
static void the_fingerprint_of_bytes_is_the_same_with_a_cache(void **state) {
    static const char summed[] = "one\0\0\0\0two\0\0\0\0three";
    const char *wanted =
        formatted("tokens 0+13 of crc32 %08lx", crc32(0, (const Bytef *)summed, sizeof summed - 1));
    put_text("plain/1", "one"), put_text("plain/2", ""), put_text("plain/3", "two");
    put_text("plain/4", "three");
    copy_folder("plain", "packed");
    remove_path("packed/3"), append_gzip("packed/3.gz", bytes_of("two"));
    put_text("a.jsonl", "{\"text\": \"one\"}\n{\"text\": \"\"}\n{\"text\": \"two\"}\n");
    static const char *const spellings[] = {"plain", "packed", "a.jsonl plain/4", "packed/[134]*"};
    for (int64_t i = 0; i < COUNT(spellings); i++) {
        Dataset data = dataset_from(TINY "--data %s", spellings[i]);
        expect_tokens(&data, (Bytes){"one\0two\0three", 13});
        assert_string_equal(fingerprint_of(&data), wanted);
    }
}

static void token_files_and_cached_text_join_as_plain_text_does(void **state) {
    put_text("a", "one"), put_text("c", "three");
    append_gzip("a.gz", bytes_of("one")), append_gzip("c.gz", bytes_of("three"));
    put_tokens("b.bin", LLMC_16, bytes_of("two"));
    Dataset plain = dataset_from(TINY "--data a b.bin c");
    Dataset cached = dataset_from(TINY "--data a.gz b.bin c.gz");
    expect_tokens(&cached, (Bytes){"onetwo\0three", 12});
    assert_string_equal(fingerprint_of(&cached), fingerprint_of(&plain));
}

static void thousands_of_files_take_one_mapping(void **state) {
    enum { FILES = 4100 };
    Bytes wanted = repeated("ab.", FILES);
    for (int i = 0; i < FILES; i++) {
        put_text(formatted("many/%04d", i), "ab");
        wanted.data[3 * i + 2] = 0;
    }
    Dataset data = dataset_from(TINY "--data many");
    expect_tokens(&data, part_of(wanted, 0, wanted.size - 1));
    assert_int_equal(data.corpus.part_count, 1);
}

static void a_damaged_gzip_file_is_never_read_in_part(void **state) {
    append_gzip("whole.gz", contents("text.txt"));
    int64_t member = contents("whole.gz").size;
    append_gzip("whole.gz", contents("text.txt"));
    Bytes whole = contents("whole.gz");
    const int64_t cuts[] = {2, 9, member / 2, member - 1, member + 1, member + 20, whole.size - 1};
    for (int64_t i = 0; i < COUNT(cuts); i++) {
        put_bytes("docs/cut.gz", whole.data, cuts[i]);
        expect_error(nibble("eval " SMALL "--data docs"), 1, "docs/cut.gz|cut short");
    }
    const int64_t flips[] = {2, member / 2, member - 6, member, whole.size - 1};
    for (int64_t i = 0; i < COUNT(flips); i++) {
        put_whole("flipped.gz", whole);
        patch_file("flipped.gz", flips[i], &(char){(char)(whole.data[flips[i]] ^ 0x10)}, 1);
        expect_error(nibble("eval " SMALL "--data flipped.gz"), 1, "flipped.gz|gzip");
        expect_error(nibble("inspect flipped.gz"), 1, "flipped.gz|gzip");
    }
    assert_false(path_exists(".cache") && *listing(".cache/tokens"));
}

static void bad_utf8_is_reported_with_its_place(void **state) {
    static const char *const faults[] = {
        "\xe9 ", "\x80", "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"};
    put_bpe_model("bpe", 300);
    const char *lines = repeated("123456789\n", 6553).data; /* the buffer ends six bytes later */
    for (int64_t i = 0; i < COUNT(faults); i++) {
        put_text("bad.txt", formatted("%s12345%s", lines, faults[i]));
        expect_error(nibble("eval " BPE "--data bad.txt"), 1,
                     "bad.txt, line 6554|offset 65535 |Windows-1252");
    }
    put_text("latin.txt", "\xef\xbb\xbfone\ncaf\xe9 au lait");
    expect_error(nibble("eval " BPE "--data latin.txt"), 1, "latin.txt, line 2|0xe9 at offset 10 ");
    expect_phrases(succeeds("inspect latin.txt").err, "warning: latin.txt, line 2|offset 10 ");
    append_gzip("latin.gz", contents("latin.txt"));
    Dataset bytes = dataset_from(TINY "--data latin.gz");
    expect_tokens(&bytes, without_mark(contents("latin.txt")));
}

static void bad_utf16_is_reported_with_its_place(void **state) {
    put_bytes("lone.txt", "\xff\xfe\n\0\x3d\xd8x\0y\0", 10);
    put_bytes("low.txt", "\xfe\xff\0\n\xde\x00\xde\x00", 8);
    put_bytes("odd.txt", "\xff\xfe\n\0x", 5);
    expect_error(nibble("eval " SMALL "--data lone.txt"), 1, "lone.txt, line 2|UTF-16|offset 4");
    expect_error(nibble("eval " SMALL "--data low.txt"), 1, "low.txt, line 2|UTF-16|offset 4");
    expect_error(nibble("inspect odd.txt"), 1, "odd.txt, line 2|UTF-16|offset 4");
    Bytes wide = as_utf16(contents("text.txt"), false);
    put_whole("unmarked.txt", part_of(wide, 2, wide.size));
    put_bpe_model("bpe", 300);
    expect_error(nibble("eval " BPE "--data unmarked.txt"), 1, "unmarked.txt|UTF-16 without");
    expect_error(nibble("eval " SMALL "--data unmarked.txt"), 1, "unmarked.txt|UTF-16 without");
}

static void other_formats_are_named(void **state) {
    static const struct {
        Bytes start;
        const char *message;
    } cases[] = {
        {{"PAR1\x15\4", 6}, "Parquet|.parquet"},
        {{"\x28\xb5\x2f\xfd", 4}, "zstd|cut short"},
        {{"PK\3\4", 4}, "zip|unpack"},
        {{"%PDF-1.7", 8}, "PDF|pdftotext"},
        {{"\3757zXZ\0", 6}, "xz"},
        {{"BZh91AY&SY", 10}, "bzip2"},
        {{"\xff\xd8\xff\xe0", 4}, "JPEG|image model"},
        {{"\xff\xfe\0\0a\0\0\0", 8}, "UTF-32"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_bytes("set/part-0", cases[i].start.data, cases[i].start.size);
        const char *message = formatted("set/part-0|%s", cases[i].message);
        expect_error(nibble("eval " SMALL "--data set/part-0"), 1, message);
        expect_error(nibble("eval " SMALL "--data set"), 1, message);
    }
    append_gzip("tokens.bin.gz", contents("text.txt"));
    expect_error(nibble("eval " SMALL "--data tokens.bin.gz"), 1, "tokens.bin.gz|unpack");
    put_text("table.txt", "PAR1,PAR2\r\n1,2\r\n");
    Dataset table = dataset_from(TINY "--data table.txt");
    expect_tokens(&table, contents("table.txt"));
}

static void inspect_counts_text(void **state) {
    put_text("docs/a.jsonl", "{\"text\": \"one\"}\n{\"text\": \"two\"}\n");
    append_gzip("docs/b.gz", as_utf16(bytes_of("three"), false));
    const json_t *facts = json_from("inspect docs");
    assert_int_equal(integer_at(facts, "files"), 2);
    assert_int_equal(integer_at(facts, "text_files"), 2);
    assert_int_equal(integer_at(facts, "documents"), 3);
    assert_int_equal(integer_at(facts, "tokens"), 13);
    assert_int_equal(integer_at(facts, "largest_id"), 'w');
    assert_false(path_exists(".cache"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(every_way_of_saving_gives_the_same_tokens),
        cli_test(the_fingerprint_of_bytes_is_the_same_with_a_cache),
        cli_test(token_files_and_cached_text_join_as_plain_text_does),
        cli_test(thousands_of_files_take_one_mapping),
        cli_test(a_damaged_gzip_file_is_never_read_in_part),
        cli_test(bad_utf8_is_reported_with_its_place),
        cli_test(bad_utf16_is_reported_with_its_place),
        cli_test(other_formats_are_named),
        cli_test(inspect_counts_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
