/* The limits of docs/limits.md. Past each, a command must refuse within a cap on its memory and its
 * processor time: one that went on would be killed, or would say that it is out of memory. */
#include "tests/support/cli_images.h"

#include "tests/support/cli_text.h"

/* So many KiB, and 10 seconds where none needs one. Other threads' stacks would count. */
#define CAPPED_AT(kibibytes)                                                                       \
    "OMP_NUM_THREADS=1 PROGRAM=/bin/sh -c 'ulimit -v " #kibibytes                                  \
    " && ulimit -t 10 && exec \"$0\" \"$@\"' '" NIBBLE_BINARY "' "
#define CAPPED CAPPED_AT(262144)
#define TIGHTLY_CAPPED CAPPED_AT(65536)
#define GPT2 "{\"model_type\": \"gpt2\", "
#define SMALL_GPT2                                                                                 \
    GPT2 "\"n_layer\": 1, \"n_embd\": 8, \"n_head\": 1, \"vocab_size\": 256, \"n_positions\": 16"
#define TABLES "\"model\": {\"vocab\": {\"a\": 0}, \"merges\": []}"

enum { MIB = 1 << 20 };

static void expect_refusal(const char *command, int status, const char *phrases) {
    needs_true_peaks(); /* AddressSanitizer reserves terabytes */
    expect_error(nibble(CAPPED "%s", command), status, phrases);
}

/* It takes no room on the disk. */
static void put_zeros(const char *path, int64_t size) {
    put_text(path, "");
    cut_file(path, size);
}

/* `count` items, each of which is its number between two texts. */
static const char *numbered(const char *before, const char *after, int count) {
    char *all = arena_array(&cli_arena, count, strlen(before) + strlen(after) + 12, &test_error);
    expect_ok(all);
    char *end = all;
    for (int i = 0; i < count; i++) end += sprintf(end, "%s%s%d%s", i ? "," : "", before, i, after);
    return all;
}

static void put_header(const char *path, const char *header) {
    int64_t length = (int64_t)strlen(header);
    put_bytes(path, &length, sizeof length);
    patch_file(path, sizeof length, header, length);
}

static void json_has_limits_on_depth_and_values(void **state) {
    const char *open = repeated("[", 63).data, *close = repeated("]", 63).data;
    put_text("m/config.json", formatted(SMALL_GPT2 ", \"a\": %s\"\\\"[[\"%s}", open, close));
    succeeds("plan --model m");
    const char *deep = formatted("{\"a\": [%s%s]}", open, close);
    const char *wide = formatted("{\"a\": [%s{}]}", repeated("{},", 2 * (int64_t)MIB).data);
    const char *const cases[][2] = {{deep, "nested over 64 deep"}, {wide, "over 4,194,304 values"}};
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_header("m/model.safetensors", cases[i][0]);
        expect_refusal("inspect m", 1, formatted("model.safetensors|%s", cases[i][1]));
        put_text("rules.json", cases[i][0]);
        expect_refusal("sample --model gpt2-tiny --tokenizer rules.json", 1, cases[i][1]);
        put_text("other/config.json", cases[i][0]);
        expect_refusal("inspect other", 1, formatted("config.json|%s", cases[i][1]));
    }
    put_text("a.jsonl", wide);
    expect_refusal("inspect a.jsonl", 1, "a.jsonl, line 1|over 4,194,304 values");
    put_text("a.jsonl", formatted("{\"a\": %s", repeated("[", 100000).data));
    expect_refusal("inspect a.jsonl", 1, "a.jsonl, line 1|depth");
}

static void a_models_files_have_limits_on_size(void **state) {
    static const char *const cases[][2] = {{"config.json", "64.0 MiB"},
                                           {"generation_config.json", "16.0 MiB"},
                                           {"merges.txt", "256.0 MiB"},
                                           {"model.safetensors.index.json", "64.0 MiB"}};
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_text("m/config.json", SMALL_GPT2 "}");
        put_zeros(formatted("m/%s", cases[i][0]), 4096 * (int64_t)MIB);
        expect_refusal("inspect m", 1, formatted("%s|limit of %s", cases[i][0], cases[i][1]));
        remove_path("m");
    }
    put_text("m/config.json", SMALL_GPT2 "}");
    put_zeros("m/model.safetensors", 4096 * (int64_t)MIB);
    patch_file("m/model.safetensors", 0, &(int64_t){MAX_SAFETENSORS_HEADER + 1}, 8);
    expect_refusal("inspect m", 1, "model.safetensors|no safetensors file");
}

static void weights_have_limits_on_tensors_and_shards(void **state) {
    put_text("m/config.json", SMALL_GPT2 "}");
    put_header("m/model.safetensors",
               formatted("{%s}", numbered("\"", "\":0", MAX_STORED_TENSORS + 1)));
    expect_refusal("inspect m", 1, "model.safetensors|over 131,072 tensors");
    remove_path("m/model.safetensors");
    json_t *map = json_object();
    for (int i = 0; i <= 1000; i++)
        json_object_set_new(map, formatted("%d", i), json_sprintf("%d.safetensors", i));
    const json_t *index =
        json_in_arena(json_pack("{s:o}", "weight_map", map), &cli_arena, &test_error);
    expect_ok(json_write_file("m", "model.safetensors.index.json", index, &test_error));
    expect_refusal("inspect m", 1, "index.json|over 1,000 files");
}

static void a_shape_has_limits(void **state) {
    static const char *const cases[][2] = {
        {GPT2 "\"n_layer\": 1025}", "n_layer|to 1024"},
        {GPT2 "\"n_layer\": 9223372036854775807}", "n_layer|to 1024"},
        {GPT2 "\"n_embd\": 1048577}", "n_embd|to 1048576"},
        {GPT2 "\"n_inner\": 4194305}", "n_inner|to 4194304"},
        {GPT2 "\"vocab_size\": 67108865}", "vocab_size|to 67108864"},
        {GPT2 "\"n_positions\": 16777217}", "n_positions|to 16777216"},
        {"{\"model_type\": \"vit\", \"num_labels\": 1048577}", "num_labels|to 1048576"},
        {"{\"model_type\": \"vit\", \"image_size\": 4097}", "image_size|to 4096"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_text("m/config.json", cases[i][0]);
        expect_refusal("plan --model m", 1, cases[i][1]);
    }
}

static void what_cannot_fit_is_refused_before_it_is_allocated(void **state) {
    const char *train = "train --data text.txt --tokenizer bytes --out run";
    put_text("m/config.json", GPT2 "\"n_layer\": 1024, \"n_embd\": 1048576, \"n_head\": 1024}");
    expect_refusal(formatted("%s --model m --from-scratch", train), 1, "PiB|not even --lean");
    expect_refusal("sample --model m --tokenizer bytes", 1, "PiB|no option is enough");
    /* This would fit the machine, but not the cap. The remedy is then tried, in a plan. */
    const char *large = "--model gpt2-tiny --layers 16 --batch-size 32";
    expect_refusal(formatted("%s %s", train, large), 1,
                   "there is 256|it fits with --batch-size 8 --grad-accum 4");
    expect_phrases(succeeds(CAPPED "plan %s --batch-size 8 --grad-accum 4", large).out,
                   "it fits in 256");
    assert_false(path_exists("run"));
}

static void a_tokenizer_has_limits(void **state) {
    const char *split = "\"pre_tokenizer\": {\"type\": \"Split\", \"behavior\": \"Isolated\", "
                        "\"pattern\": {\"Regex\": ";
    const char *head = formatted("{\"content\": \"%s", repeated("a", 1000).data);
    const char *const cases[][2] = {
        {"\"model\": {\"vocab\": {\"a\": 16777216}, \"merges\": []}",
         "malformed entry in model.vocab"},
        {formatted(TABLES ", \"added_tokens\": [%s0]", repeated("0,", 1 << 17).data),
         "over 131072 added"},
        {formatted(TABLES ", \"added_tokens\": [{\"content\": \"%s\"}]", repeated("a", 1025).data),
         "over 1024 bytes"},
        {formatted(TABLES ", \"added_tokens\": [%s]", numbered(head, "\"}", 4200)),
         "4.00 MiB of added"},
        {formatted(TABLES ", %s\"%s\"}}", split, repeated("a", 4097).data), "over 4096 bytes"},
        {formatted(TABLES ", %s\"((a{9999}){9999}){9999}\"}}", split), "too large"},
        {formatted(TABLES ", %s\"(a|aa)+[bc]\"}}", split), "cannot split this text|limit"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_text("m/config.json", SMALL_GPT2 "}");
        put_text("m/tokenizer.json", formatted("{%s}", cases[i][0]));
        put_text("a.txt", repeated("a", 100).data);
        expect_refusal("tokenize --model m --data a.txt --out a.bin", 1, cases[i][1]);
    }
}

/* Members of a gzip file may repeat, so a large one costs little to make. */
static void put_bomb(const char *path, const char *start, const char *filler, int mebibytes) {
    append_gzip("member", repeated(filler, MIB));
    Bytes member = contents("member");
    remove_path("member");
    append_gzip(path, literal(start));
    for (int64_t i = 0, at = contents(path).size; i < mebibytes; i++, at += member.size)
        patch_file(path, at, member.data, member.size);
}

static void gzip_is_never_unpacked_whole(void **state) {
    put_bomb("a.jsonl.gz", "{\"text\": \"", "a", 1024);
    expect_refusal("inspect a.jsonl.gz", 1, "a.jsonl.gz, line 1|64.0 MiB");
    put_bomb("a.txt.gz", "a", "a", 70);
    assert_int_equal(integer_at(json_from(TIGHTLY_CAPPED "inspect a.txt.gz"), "tokens"),
                     70 * MIB + 1);
}

static void claimed_counts_and_sizes_are_checked_first(void **state) {
    put_tokens("a.bin", LLMC_32, literal("abc"));
    patch_file("a.bin", 8, &(uint32_t){UINT32_MAX}, 4);
    expect_refusal("inspect a.bin", 1, "a.bin|4,294,967,295 tokens");

    const char *images = "idx/train-images-idx3-ubyte";
    put_idx("idx/train", "", 2, 2);
    patch_file(images, 4, "\4\0\0\1\0\0\0\1\0\0\0\1", 12);
    expect_refusal("inspect idx", 1, "idx3-ubyte|cut short");
    cut_file(images, 16 + 64 * MIB + 1);
    expect_refusal("inspect idx", 1, "idx3-ubyte|over 67,108,864 images");

    put_image("a.bmp", 2, 2, 0, 0);
    const int32_t sizes[][2] = {{65536, 1}, {16384, 8193}};
    for (int64_t i = 0; i < COUNT(sizes); i++) {
        patch_file("a.bmp", 18, sizes[i], sizeof sizes[i]);
        expect_refusal("inspect a.bmp", 1, "a.bmp|134 million pixels");
    }
    cut_file("a.bmp", 1024 * MIB + 1);
    expect_refusal("inspect a.bmp", 1, "a.bmp|larger than 1.00 GiB");
}

static void folders_of_data_have_a_limit_on_depth(void **state) {
    put_text(formatted("%sa.txt", repeated("d/", 258).data), "text");
    expect_refusal("inspect d", 1, "over 256 folders deep");
    succeeds("inspect d/d");
}

static void config_files_have_limits_in_all(void **state) {
    put_text("0", "steps = 1\n");
    for (int i = 1; i < 8; i++)
        put_text(formatted("%d", i), repeated(formatted("config = %d\n", i - 1), 100).data);
    expect_refusal("plan --config 7", 2, "over 256 config files");
    put_text("0", "config = 1\n");
    expect_refusal("plan --config 1", 2, "is there a loop");
    put_text("0", repeated("#", MIB).data);
    expect_refusal("plan --config 1", 2, "16.0 MiB of them");
    expect_refusal("plan --config /dev/zero", 1, "limit of 16.0 MiB");
    put_text("0", formatted("%s = 1", repeated("a", 15 * (int64_t)MIB).data));
    expect_refusal("plan --config 0", 2, "unknown option");
}

static void long_lists_and_lines_take_little_memory(void **state) {
    needs_true_peaks();
    put_text("list", repeated("no-decay = transformer.wte.weight\n", 10000).data);
    succeeds(TRAIN_SMALL "--config list --steps 2 --stop-after 1 --out run");
    succeeds(CAPPED "train --out run --resume");
    patch_file("run/metrics.jsonl", 70 * (int64_t)MIB, "\n", 1);
    expect_phrases(succeeds(TIGHTLY_CAPPED "report run --out page.html").err, "1 garbled line");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(json_has_limits_on_depth_and_values),
        cli_test(a_models_files_have_limits_on_size),
        cli_test(weights_have_limits_on_tensors_and_shards),
        cli_test(a_shape_has_limits),
        cli_test(what_cannot_fit_is_refused_before_it_is_allocated),
        cli_test(a_tokenizer_has_limits),
        cli_test(gzip_is_never_unpacked_whole),
        cli_test(claimed_counts_and_sizes_are_checked_first),
        cli_test(folders_of_data_have_a_limit_on_depth),
        cli_test(config_files_have_limits_in_all),
        cli_test(long_lists_and_lines_take_little_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
