/* `nibble export` writes a whole model or nothing, and spares what is already there.
 * tests/oracle/test_gguf.py has llama.cpp judge what it writes. */
#include "tests/support/cli_files.h"
#include "tests/support/cli_images.h"

#include <unistd.h>

#define TABLE "transformer.wte.weight"

static void a_checkpoint_exports_as_its_run_does(void **state) {
    static const char *const runs[] = {"--stable-embedding --export-dtype fp16",
                                       "--model llama-tiny --precision bf16-true",
                                       "--model llama-tiny --float8 tensorwise"};
    for (int i = 0; i < COUNT(runs); i++) {
        succeeds(TRAIN_SMALL "%s --steps 2 --out run --overwrite", runs[i]);
        const char *dtype = i == 0 ? "--export-dtype fp16" : "";
        succeeds("export --model run/checkpoints/step-2 %s --out new/copy/ --overwrite", dtype);
        assert_string_equal(listing("new"), "copy");
        assert_string_equal(listing("new/copy"), listing("run/model"));
        assert_true(same_contents("new/copy/model.safetensors", "run/model/model.safetensors"));
        assert_true(number_at(json_from("eval --model new/copy --data text.txt"), "loss") ==
                    number_at(json_from("eval --model run --data text.txt"), "loss"));
    }
}

static void only_overwrite_replaces_an_export_and_the_users_files_stay(void **state) {
    put_model("m");
    put_text("m.gguf", "mine");
    expect_error(nibble("export --model m --out m.gguf"), 2, "m.gguf already exists|--overwrite");
    assert_string_equal(contents("m.gguf").data, "mine");
    succeeds("export --model m --out m.gguf --overwrite");
    assert_memory_equal(contents("m.gguf").data, "GGUF", 4);

    succeeds("export --model m --out copy");
    put_text("copy/notes.md", "mine");
    expect_error(nibble("export --model m --out copy"), 2, "already holds a model|--overwrite");
    succeeds("export --model m --out copy --overwrite --export-dtype bf16");
    assert_string_equal(text_at(json_in_file("copy/config.json"), "dtype"), "bfloat16");
    assert_string_equal(contents("copy/notes.md").data, "mine");
}

static void overwrite_spares_the_input_a_run_and_a_strangers_folder(void **state) {
    succeeds(TRAIN_SMALL "--steps 1 --out run");
    succeeds("export --model run --out copy");
    put_text("next.partial/notes.md", "mine");
    put_text("last.partial.old", "mine");
    put_text("theirs/config.json", "{}");
    put_text("step-9/config.json", "{}");
    put_text("folder.gguf/notes.md", "mine");
    assert_int_equal(symlink("copy", "link"), 0);
    static const char *const cases[][3] = {
        {"copy", "copy", "is also --model"},
        {"copy", "link/", "is also --model"},
        {"copy", "run", "belongs to a run"},
        {"run", "run/model", "belongs to a run"},
        {"run", "run/checkpoints/step-1", "belongs to a run"},
        {"run", "theirs", "cannot tell from your own"},
        {"run", "step-9", "cannot tell from your own"},
        {"run", ".", "is the working directory"},
        {"run", "text.txt", "is a file"},
        {"run", "folder.gguf", "is a folder"},
        {"run", "next", "needs the name next.partial,"},
        {"run", "last", "needs the name last.partial.old"},
    };
    const char *before = listing(".");
    for (int i = 0; i < COUNT(cases); i++)
        expect_error(nibble("export --model %s --out %s --overwrite", cases[i][0], cases[i][1]), 2,
                     cases[i][2]);
    assert_string_equal(listing("."), before);
    assert_true(same_contents("copy/model.safetensors", "run/model/model.safetensors"));
}

static void a_failure_leaves_the_old_export_whole(void **state) {
    put_model("m");
    succeeds("export --model m --out out/m.gguf");
    succeeds("export --model m --out out/copy");
    Bytes file = contents("out/m.gguf");
    for (int is_gguf = 0; is_gguf < 2; is_gguf++) {
        const char *command =
            formatted("export --model bad --out out/%s --overwrite", is_gguf ? "m.gguf" : "copy");
        copy_folder("m", "bad");
        expect_error(child_finish(child_start(command, (Surroundings){.largest_file = 100000})), 1,
                     "cannot write");
        Weights *weights = read_weights("bad");
        float *value = &weight_named(weights, TABLE)->values[70];
        *value = 1e7f; /* over 127 times the largest fp16 */
        put_weights("bad", weights);
        expect_error(nibble("%s --export-dtype fp16", command), 1,
                     TABLE "|too large for fp16|bf16");
        if (is_gguf) expect_error(nibble("%s --export-dtype q8_0", command), 1, "large for q8_0");
        *value = NAN;
        put_weights("bad", weights);
        expect_error(nibble("%s", command), 1, TABLE "|not finite");
    }
    assert_string_equal(listing("out"), "copy m.gguf");
    assert_int_equal(contents("out/m.gguf").size, file.size);
    assert_memory_equal(contents("out/m.gguf").data, file.data, (size_t)file.size);
    assert_true(same_contents("out/copy/model.safetensors", "m/model.safetensors"));
}

static void it_refuses_what_cannot_be_exported(void **state) {
    put_model("m");
    expect_error(nibble("export --model m"), 2, "--out is missing");
    expect_error(nibble("export --out m.gguf"), 2, "--model is missing");
    expect_error(nibble("export --model gpt2-tiny --out a.gguf"), 2, "is a preset|train it");
    expect_error(nibble("export --model m --out a --export-dtype q8_0"), 2, "only for GGUF|.gguf");
    expect_error(nibble(TRAIN_SMALL "--out a --export-dtype q8_0"), 2, "q8_0|`nibble export`");
    replace_in_file("m/config.json", "gelu_new", "gelu");
    expect_error(nibble("export --model m --out a.gguf"), 1, "gpt2 takes no other activation_func");

    put_classes("photos", "ant bee", 4);
    succeeds("train --model vit-tiny --layers 1 --data photos --steps 1 --out vit");
    expect_error(nibble("export --model vit --out a.gguf"), 2, "is a ViT|Hugging Face folder");
    succeeds("export --model vit --out copy");
    assert_string_equal(listing("copy"), listing("vit/model"));
    assert_true(same_contents("copy/model.safetensors", "vit/model/model.safetensors"));
    assert_string_equal(listing("."), "copy m photos text.txt vit");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(a_checkpoint_exports_as_its_run_does),
        cli_test(only_overwrite_replaces_an_export_and_the_users_files_stay),
        cli_test(overwrite_spares_the_input_a_run_and_a_strangers_folder),
        cli_test(a_failure_leaves_the_old_export_whole),
        cli_test(it_refuses_what_cannot_be_exported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
