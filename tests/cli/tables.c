/* Records in every container: sheets as people save them, Parquet, zstd, and the hub's folders. */
#include "tests/support/cli_text.h"

#include <unistd.h>
#include <zstd.h>

#include "data/tables/duckdb.h"
#include "data/text/documents.h"

#define EVAL "eval " SMALL "--threads 1 --data "

/* Two samples, with all that a container must carry: a delimiter of each kind, quotes, a line
 * break, a leading space, and letters beyond ASCII. */
#define RECORDS                                                                                    \
    "{\"prompt\":\"a, b; \\\"c\\\"\",\"completion\":\" d\\ne\"}\n"                                 \
    "{\"prompt\":\"caf\xc3\xa9\",\"completion\":\"007\"}\n"
#define FIRST(between) "\"a, b; \"\"c\"\"\"" between "\" d\ne\""
#define SECOND(between) "caf\xc3\xa9" between "007"
#define SHEET(between) "prompt" between "completion\n" FIRST(between) "\n" SECOND(between) "\n"
#define SELECT_RECORDS                                                                             \
    "FROM (VALUES ('a, b; \"c\"', ' d\ne'), ('caf\xc3\xa9', '007')) AS v(prompt, completion)"

static bool add_row(void *rows, const Piece *piece, Error *err) {
    *(const char **)rows =
        formatted("%s%.*s\n", *(const char **)rows, (int)piece->text.size, piece->text.data);
    return true;
}

/* The file's records as JSONL. */
static const char *rows_of(const char *path) {
    const char *rows = "";
    expect_ok(pieces_visit(path, BAD_UTF8_FAILS, add_row, (void *)&rows, &test_error));
    return rows;
}

static void expect_refusal(const char *path, const char *phrases) {
    const char *rows = "";
    Error err;
    expect(!pieces_visit(path, BAD_UTF8_FAILS, add_row, (void *)&rows, &err), "%s gave %s", path,
           rows);
    expect_phrases(err.message, formatted("%s|%s", path, phrases));
}

static Bytes zstd_frame(Bytes text) {
    size_t room = ZSTD_compressBound((size_t)text.size);
    char *frame = arena_array(&cli_arena, (int64_t)room, 1, &test_error);
    expect_ok(frame);
    size_t size = ZSTD_compress(frame, room, text.data, (size_t)text.size, 1);
    assert_false(ZSTD_isError(size));
    return (Bytes){frame, (int64_t)size};
}

static void append(const char *path, Bytes bytes, int times) {
    Writer *file = writer_open(path, true, &cli_arena, &test_error);
    expect_ok(file);
    while (times-- > 0) expect_ok(writer_write(file, bytes.data, bytes.size, &test_error));
}

/* DuckDB writes the file too. Without it, this skips the test. */
static void put_parquet(const char *path, const char *select, const char *options) {
    if (SANITIZED) {
        print_message("skipped: AddressSanitizer cannot pass on DuckDB's C++ exceptions in C\n");
        skip();
    }
    Arena arena = {0};
    Database *database = database_open(&arena, &test_error);
    if (!database) {
        arena_free(&arena);
        print_message("skipped: this needs DuckDB (scripts/install-packages parquet)\n");
        skip();
    }
    const char *copy = formatted("COPY (%s) TO 'new' (FORMAT parquet %s)", select, options);
    expect_ok(database_run(database, copy, NULL, &test_error));
    arena_free(&arena);
    put_bytes(path, contents("new").data, contents("new").size);
    remove_path("new");
}

static const char *tokens_of(const char *data) {
    Dataset found = dataset_from(SMALL "--seq-len 64 --data %s", data);
    return fingerprint_of(&found);
}

static void expect_clean_in_any_packing(const char *path) {
    put_text("clean.jsonl", RECORDS);
    Bytes whole = contents(path);
    append_gzip(formatted("%s.gz", path), whole);
    append(formatted("%s.zst", path), (Bytes){"\x50\x2a\x4d\x18\1\0\0\0x", 9}, 1); /* skippable */
    append(formatted("%s.zst", path), zstd_frame(slice(whole, 0, 9)), 1);
    append(formatted("%s.zst", path), zstd_frame(slice(whole, 9, whole.size)), 1);
    const char *clean = tokens_of("clean.jsonl");
    assert_string_equal(tokens_of(path), clean);
    assert_string_equal(tokens_of(formatted("%s.gz", path)), clean);
    assert_string_equal(tokens_of(formatted("%s.zst", path)), clean);
}

static void every_container_gives_the_same_tokens(void **state) {
    static const char *const files[][2] = {
        {"a.jsonl", RECORDS},        {"b.jsonlines", RECORDS}, {"c.ndjson", RECORDS},
        {"d.json", "[" RECORDS "]"}, {"e.CSV", SHEET(",")},    {"f.tsv", SHEET("\t")},
    };
    for (int64_t i = 0; i < COUNT(files); i++) {
        put_text(files[i][0], files[i][1]);
        expect_clean_in_any_packing(files[i][0]);
    }
    append("text.zst", zstd_frame(contents("text.txt")), 1);
    Dataset text = dataset_from(SMALL "--data text.zst");
    expect_tokens(&text, contents("text.txt"));
}

static void sheets_as_people_save_them_give_the_clean_rows(void **state) {
    // clang-format off
    static const char *const sheets[] = {
        SHEET(","), SHEET(";"), SHEET("\t"), SHEET("|"),
        "sep=;\r\n" SHEET(";"),
        "\"sep=^\"\n" SHEET("^"),
        "\xef\xbb\xbf" SHEET(","),
        "prompt,completion\r\n\"a, b; \"\"c\"\"\",\" d\r\ne\"\r\n" SECOND(",") "\r\n",
        "prompt,completion\r\"a, b; \"\"c\"\"\",\" d\re\"\r" SECOND(","),
        " prompt\xc2\xa0, completion \n" FIRST(",") "\n" SECOND(","),
        "prompt, completion\n" FIRST(", ") "\n" SECOND("  ,  ") "\n",
        "\n,\nprompt,completion\n\n" FIRST(",") "\n , \n" SECOND(",") "\n,\n\n",
        ",prompt,,completion,\n," FIRST(",,") ",\n," SECOND(",,") "\n",
        ",prompt,completion\n0," FIRST(",") "\n1," SECOND(",") "\n",
        "My data\n\n" SHEET(","),
        "Questions, and answers;\nExported:;today\n" SHEET(";"),
        "prompt,completion\n" FIRST(",") "\n\xef\xbb\xbfprompt,completion\n" SECOND(",") "\n",
    };
    // clang-format on
    for (int64_t i = 0; i < COUNT(sheets); i++) {
        put_text("a.csv", sheets[i]);
        assert_string_equal(rows_of("a.csv"), RECORDS);
    }
    Bytes wide = as_utf16(bytes_of(SHEET("\t")), false);
    put_bytes("a.csv", wide.data, wide.size);
    assert_string_equal(rows_of("a.csv"), RECORDS);
}

static void a_header_is_found_without_a_usual_name(void **state) {
    static const char *const cases[][2] = {
        {"Title\nq;a\n5\" nail;\n", "{\"q\":\"5\\\" nail\",\"a\":\"\"}\n"},
        {"q,kind\nwhy,question\n", "{\"q\":\"why\",\"kind\":\"question\"}\n"},
        {"body\none; two\nthree\n", "{\"body\":\"one; two\"}\n{\"body\":\"three\"}\n"},
        {"Title\nText\ntext\n", "{\"Text\":\"text\"}\n"},
        {"text\n", ""},
        {"", ""},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_text("a.csv", cases[i][0]);
        assert_string_equal(rows_of("a.csv"), cases[i][1]);
    }
}

static void a_sheet_that_is_ambiguous_is_refused_with_its_line(void **state) {
    static const char *const cases[][2] = {
        {SHEET(",") "a,b,c\n", "line 5: cell 3 has no name|holds ',' in quotes"},
        {SHEET(",") "a\nb,c\n", "line 5: the row has 1 of the 2 cells"},
        {"sep=,\r\ntext,n\r\n\r\na,1\r\nb\r\n", "line 5|header on line 2"},
        {"text\nwell, well\n", "line 2: cell 2 has no name"},
        {",text\nkey,a\n", "line 2: cell 1 has no name"},
        {SHEET(",") "\"Hi,\" he said,b\nc,d\n", "line 5: cell 1 starts with a quote"},
        {SHEET(",") "a,\"b\nc,d\n", "line 5|cell 2 is never closed|cut short"},
        {"text,Text \na,b\n", "line 1: two columns are named"},
        {"text\ncaf\xe9 noir\n", "line 2|Windows-1252|iconv"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_text("a.csv", cases[i][0]);
        expect_refusal("a.csv", cases[i][1]);
    }
    put_text("a.csv", "Title\nid,label\n\n1,2\n");
    expect_error(nibble(EVAL "a.csv"), 1, "a.csv, line 4|`id`|`label`");
}

static void what_is_passed_over_is_said_and_a_change_is_noticed(void **state) {
    put_text("a.csv", "My data\n" SHEET(","));
    for (int time = 0; time < 2; time++)
        expect_phrases(succeeds(EVAL "a.csv").err, "the title of a.csv|line 2");
    const char *before = tokens_of("a.csv");
    replace_in_file("a.csv", "007", "008");
    assert_string_not_equal(tokens_of("a.csv"), before);
}

static void damaged_and_endless_files_are_refused(void **state) {
    Bytes frame = zstd_frame(contents("text.txt"));
    put_bytes("a.zst", frame.data, frame.size - 1);
    expect_refusal("a.zst", "cut short");
    put_bytes("a.zst", frame.data, frame.size);
    append("a.zst", bytes_of("and more"), 1);
    expect_refusal("a.zst", "damaged zstd");
    put_bytes("a.zst", "\x28\xb5\x2f\xfd\0\xa8\1\0\0", 9);
    expect_refusal("a.zst", "window|--long=31");

    static const char *const bombs[][4] = {{"a.csv.zst", "text\n\"", "x", "line 2|64.0 MiB"},
                                           {"b.csv.zst", "text\n", ",", "line 2|16,384 cells"},
                                           {"c.parquet.zst", "PAR1", "x", "1,100 times"}};
    for (int64_t i = 0; i < COUNT(bombs); i++) {
        append(bombs[i][0], zstd_frame(bytes_of(bombs[i][1])), 1);
        append(bombs[i][0], zstd_frame(repeated(bombs[i][2], 1 << 20)), 10000);
        expect_refusal(bombs[i][0], bombs[i][3]);
    }
}

static void workbooks_and_arrow_are_refused_by_name(void **state) {
    put_text("sheet/a.xlsx", "PK\3\4");
    expect_error(nibble(EVAL "sheet"), 1, "a.xlsx is a spreadsheet|as CSV");
    put_bytes("saved/data-00000-of-00001.arrow", "\xff\xff\xff\xff\x10\1\0\0", 8);
    put_text("saved/state.json", "{}");
    expect_error(nibble(EVAL "saved"), 1, ".arrow is an Arrow file|to_parquet");
}

static void parquet_rows_keep_their_lists(void **state) {
    put_parquet("a.parquet", SELECT_RECORDS, "");
    expect_clean_in_any_packing("a.parquet");
    put_parquet(
        "b.parquet",
        "SELECT [{role: 'user', content: 'NaN'}] AS messages, 'nan'::DOUBLE AS \"a score\", "
        "NULL::VARCHAR AS system, encode('\xc3\xa9') AS unmarked",
        "");
    assert_string_equal(rows_of("b.parquet"),
                        "{\"messages\":[{\"role\":\"user\",\"content\":\"NaN\"}],\"a score\":null,"
                        "\"system\":null,\"unmarked\":\"\xc3\xa9\"}\n");
    put_parquet("c.parquet", "SELECT if(range = 4999, NULL, 'a') AS text FROM range(6000)",
                ", ROW_GROUP_SIZE 2048");
    expect_error(nibble(EVAL "c.parquet"), 1, "c.parquet, row 5000|null");
}

static void a_chat_is_the_same_in_every_container(void **state) {
    put_text("a.jsonl", "{\"messages\": [{\"role\": \"user\", \"content\": \"a, b\"}, "
                        "{\"role\": \"assistant\", \"content\": \"c\"}]}");
    put_text("b.tsv", "Messages\tID\n[{\"role\": \"user\", \"content\": \"a, b\"}, "
                      "{\"role\": \"assistant\", \"content\": \"c\"}]\t1\n");
    assert_string_equal(tokens_of("b.tsv"), tokens_of("a.jsonl"));
    put_parquet("c.parquet",
                "SELECT [{role: 'user', content: 'a, b', tool_calls: NULL::INT[]}, "
                "{role: 'assistant', content: 'c', tool_calls: NULL}] AS messages",
                "");
    assert_string_equal(tokens_of("c.parquet"), tokens_of("a.jsonl"));
}

static void fields_of_other_names_are_read_on_request(void **state) {
    put_text("clean.jsonl", RECORDS);
    put_text("d/a.csv", "Title\nQ;A\n" FIRST(";") "\n" SECOND(";"));
    put_text("e/a.json", "[{\"q\": \"a, b; \\\"c\\\"\", \"a\": \" d\\ne\"},"
                         " {\"q\": \"caf\xc3\xa9\", \"a\": \"007\"}]");
    expect_error(nibble(EVAL "d"), 1, "d/a.csv, line 3|--fields");
    expect_error(nibble(EVAL "e"), 1, "e/a.json, line 1|--fields");
    assert_string_equal(tokens_of("d --fields prompt=Q,completion=A"), tokens_of("clean.jsonl"));
    assert_string_equal(tokens_of("e --fields prompt=q,completion=a"), tokens_of("clean.jsonl"));
}

static void a_path_means_only_its_file(void **state) {
    put_parquet("d/other.parquet", "SELECT 'wrong' AS text", "");
    put_parquet("a.parquet", SELECT_RECORDS, "");
    static const char *const names[] = {"d/*.parquet",     "d/othe[r].parquet",
                                        "d/othe?.parquet", "prompt=x/it's').parquet",
                                        "~/a.parquet",     "file:/a.parquet"};
    for (int64_t i = 0; i < COUNT(names); i++) {
        put_bytes(names[i], contents("a.parquet").data, contents("a.parquet").size);
        assert_string_equal(rows_of(names[i]), RECORDS);
    }
    append_gzip("a.parquet.gz", contents("a.parquet"));
    put_text("tmp/kept", "");
    const char *before = listing(".");
    succeeds("TMPDIR=tmp inspect a.parquet.gz");
    assert_string_equal(listing("."), before);
    assert_string_equal(listing("tmp"), "kept");
}

static void damaged_parquet_is_refused(void **state) {
    put_text("a.parquet", RECORDS);
    expect_refusal("a.parquet", "does not start as Parquet");
    put_text("a.parquet", "PAR1\x15 and no more");
    expect_refusal("a.parquet", "cut short");
    put_text("a.parquet", "PAR1\x15 and PAR1");
    put_text("home/.cache/nibble/duckdb/lib/libduckdb.so", "no library");
    expect_error(nibble("HOME=home inspect a.parquet"), 1, "a.parquet|needs DuckDB|micromamba");

    put_parquet("b.parquet", "SELECT '\\xFF'::BLOB AS image", "");
    expect_refusal("b.parquet", "not UTF-8");
    expect_refusal("a.parquet", "damaged Parquet");
    /* The damage lies past the rows that DuckDB reads before it gives the first. */
    put_parquet("c.parquet", "SELECT md5(range::VARCHAR) AS text FROM range(200000)",
                ", ROW_GROUP_SIZE 4096");
    patch_file("c.parquet", contents("c.parquet").size * 9 / 10, repeated("\xff", 200000).data,
               200000);
    expect_error(nibble("inspect c.parquet"), 1, "c.parquet|again");
}

static void expect_split(const char *data, const char *training, const char *held_out) {
    Dataset validation, wanted_validation;
    Dataset found = split_from(&validation, SMALL "--data %s", data);
    Dataset wanted = split_from(&wanted_validation, SMALL "--data %s --val %s", training, held_out);
    assert_string_equal(fingerprint_of(&found), fingerprint_of(&wanted));
    assert_string_equal(fingerprint_of(&validation), fingerprint_of(&wanted_validation));
}

#define SNAPSHOT "repo/snapshots/0a1b/"

static void a_data_set_is_read_as_the_hub_lays_it_out(void **state) {
    static const char *const shards[] = {"en/train-00000-of-00002", "en/train-00001-of-00002",
                                         "fr/test-00000-of-00001"};
    put_text("repo/refs/main", "0a1b");
    put_text("repo/snapshots/ffff/old.txt", "an older revision");
    put_text(SNAPSHOT "README.md", "---\nconfigs:\n");
    put_text(SNAPSHOT ".gitattributes", "*.parquet filter=lfs\n");
    for (int i = 0; i < COUNT(shards); i++) {
        put_parquet(formatted("repo/blobs/%d", i),
                    formatted("SELECT 'a' prompt, '%d' completion", i), "");
        put_text(formatted("%d.csv", i), formatted("prompt,completion\na,%d\n", i));
        const char *link = formatted(SNAPSHOT "%s.parquet", shards[i]);
        put_text(link, "");
        remove_path(link);
        assert_int_equal(symlink(formatted("../../../blobs/%d", i), link), 0);
    }
    expect_split(SNAPSHOT, "0.csv 1.csv", "2.csv");
    expect_split("repo", "0.csv 1.csv", "2.csv");
    assert_null(strstr(succeeds("inspect repo").err, "warning"));
    remove_path(SNAPSHOT "en/train-00001-of-00002.parquet");
    expect_phrases(succeeds("inspect repo").err, "one of 2 shards|has only 1");
    put_text("repo/blobs/0", "version https://git-lfs.example/spec/v1\n");
    expect_error(nibble("inspect repo"), 1, "00000-of-00002.parquet|Git LFS pointer");
}

static void the_same_records_in_another_format_count_once(void **state) {
    put_text("d/a.jsonl", RECORDS);
    const char *once = tokens_of("d");
    put_text("d/a.csv", SHEET(","));
    append("d/a.tsv.zst", zstd_frame(bytes_of(SHEET("\t"))), 1);
    assert_string_equal(tokens_of("d"), once);
    put_text("d/a.csv", "prompt,completion\nanother,sample\n");
    assert_int_equal(integer_at(json_from("inspect d"), "samples"), 3);

    put_text("e/book.txt", contents("text.txt").data);
    put_text("e/index.csv", "file,year\nbook,1\n");
    expect_phrases(succeeds("inspect e").err, "left out   e/index.csv");
    put_text("e/index.csv", repeated("file,year\nbook,1\n", 9).data);
    expect_error(nibble("inspect e"), 1, "e/index.csv, line 2|`year`");
}

static void the_first_rules_know_none_of_the_newer_containers(void **state) {
    put_text("d/book.txt", contents("text.txt").data);
    append("d/more.jsonl.zst", zstd_frame(bytes_of(RECORDS)), 1);
    put_text("d/more.parquet", "PAR1\x15");
    Dataset found = dataset_from(SMALL "--data-rules 1 --data d");
    expect_tokens(&found, contents("text.txt"));
    expect_error(nibble(EVAL "d/more.jsonl.zst --data-rules 1"), 1, "--data-rules 1 does not read");
    static const char *const prose[][2] = {
        {"a.csv", SHEET(",")},
        {"a.jsonlines", RECORDS},
        {"a.json", "[{\"question\": \"why\", \"answer\": \"so\"}]"}};
    for (int64_t i = 0; i < COUNT(prose); i++) {
        put_text(prose[i][0], prose[i][1]);
        found = dataset_from(SMALL "--data-rules 1 --data %s", prose[i][0]);
        expect_tokens(&found, contents(prose[i][0]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(every_container_gives_the_same_tokens),
        cli_test(sheets_as_people_save_them_give_the_clean_rows),
        cli_test(a_header_is_found_without_a_usual_name),
        cli_test(a_sheet_that_is_ambiguous_is_refused_with_its_line),
        cli_test(what_is_passed_over_is_said_and_a_change_is_noticed),
        cli_test(damaged_and_endless_files_are_refused),
        cli_test(workbooks_and_arrow_are_refused_by_name),
        cli_test(parquet_rows_keep_their_lists),
        cli_test(a_chat_is_the_same_in_every_container),
        cli_test(fields_of_other_names_are_read_on_request),
        cli_test(a_path_means_only_its_file),
        cli_test(damaged_parquet_is_refused),
        cli_test(a_data_set_is_read_as_the_hub_lays_it_out),
        cli_test(the_same_records_in_another_format_count_once),
        cli_test(the_first_rules_know_none_of_the_newer_containers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
