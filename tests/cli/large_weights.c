/* Weights that lie further into their file than 32 bits can count. */
#include "tests/support/cli_files.h"

/* A stored attention mask, which is never read, takes the first 4 GiB as a hole in the file. */
static void put_behind_a_hole(const char *path, const Weights *weights) {
    StoredTensor tensors[1 + COUNT(weights->all)] = {{.name = "transformer.h.0.attn.bias",
                                                      .dtype = DTYPE_F32,
                                                      .rank = 1,
                                                      .shape = {1 << 30},
                                                      .bytes = INT64_C(1) << 32}};
    for (int i = 0; i < weights->count; i++) tensors[1 + i] = weights->all[i].stored;
    Writer *writer = writer_open(path, false, &cli_arena, &test_error);
    expect_ok(writer && safetensors_write_header(writer, tensors, 1 + weights->count, &cli_arena,
                                                 &test_error));
    int64_t offset = contents(path).size + tensors[0].bytes;
    for (const Weight *w = weights->all; w < weights->all + weights->count; w++) {
        patch_file(path, offset, w->values, w->stored.bytes);
        offset += w->stored.bytes;
    }
}

static void weights_beyond_4_gib_are_read(void **state) {
    const char *eval = "eval --model model --data text.txt --threads 1";
    put_model("model");
    const json_t *usual = json_from("%s", eval);
    put_behind_a_hole("model/model.safetensors", read_weights("model"));
    assert_true(json_equal(json_from("%s", eval), usual));
}

int main(void) {
    const struct CMUnitTest tests[] = {cli_test(weights_beyond_4_gib_are_read)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
