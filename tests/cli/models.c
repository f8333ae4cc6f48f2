/* What --model accepts: every valid form of a GPT-2 folder, and no broken one. */
#include "tests/support/cli_files.h"

#define WTE "transformer.wte.weight"
#define HEAD "lm_head.weight"

static double loss_of(const char *model) {
    return number_at(json_from("eval --model %s --data text.txt --seq-len 16", model), "loss");
}

static void add_copy(Weights *weights, const char *of, const char *name) {
    weights->all[weights->count] = *weight_named(weights, of);
    weights->all[weights->count++].name = name;
}

static void drop_prefix(Weights *weights) {
    for (Weight *w = weights->all; w < weights->all + weights->count; w++)
        if (starts_with(w->name, "transformer.")) w->name += strlen("transformer.");
}

static void add_head(Weights *weights) {
    add_copy(weights, WTE, HEAD);
}

static void keep_only_the_head(Weights *weights) {
    weight_named(weights, WTE)->name = HEAD;
}

static void add_masks(Weights *weights) {
    static float mask[128 * 128];
    weights->all[weights->count++] =
        (Weight){"transformer.h.0.attn.bias",
                 {.rank = 4, .shape = {1, 1, 128, 128}, .count = COUNT(mask)},
                 mask};
    weights->all[weights->count++] =
        (Weight){"transformer.h.0.attn.masked_bias", {.count = 1}, mask};
}

static void as_first_published(Weights *weights) {
    add_masks(weights);
    drop_prefix(weights);
}

static void every_tied_form_is_the_same_model(void **state) {
    static void (*const forms[])(Weights *) = {drop_prefix, add_head, keep_only_the_head, add_masks,
                                               as_first_published};
    put_model("base");
    succeeds("train --model base --data text.txt --steps 2 --out usual");
    for (int64_t i = 0; i < COUNT(forms); i++) {
        Weights *weights = read_weights("base");
        forms[i](weights);
        copy_folder("base", "form");
        put_weights("form", weights);
        Outcome o = succeeds("train --model form --data text.txt --steps 2 --out run --overwrite");
        assert_null(strstr(o.err, "warning"));
        expect_same_run("usual", "run", 2);
    }
    assert_int_equal(read_weights("run/model")->count, read_weights("base")->count);
    assert_true(json_is_true(member_at(json_from("inspect run/model"), "tied")));
}

static void an_untied_head_trains_by_itself(void **state) {
    put_model("base");
    double tied = loss_of("base");
    untie_model("base");
    assert_true(loss_of("base") == tied);
    succeeds("train --model base --data text.txt --steps 2 --out run");
    Weights *trained = read_weights("run/model");
    assert_false(same_values(weight_named(trained, WTE), weight_named(trained, HEAD)));
    assert_true(json_is_false(member_at(json_from("inspect run/model"), "tied")));
}

static void the_export_has_the_dtype_asked_for(void **state) {
    static const struct {
        const char *options;
        DType dtype;
    } cases[] = {{"", DTYPE_F32},
                 {"--precision bf16-mixed", DTYPE_F32},
                 {"--precision bf16-true", DTYPE_BF16},
                 {"--precision bf16-true --export-dtype fp32", DTYPE_F32},
                 {"--export-dtype bf16", DTYPE_BF16},
                 {"--export-dtype fp16", DTYPE_F16}};
    for (int64_t i = 0; i < COUNT(cases); i++) {
        succeeds(TRAIN_SMALL "--steps 1 --out run --overwrite %s", cases[i].options);
        Weights *saved = read_weights("run/checkpoints/step-1");
        for (int j = 0; j < saved->count; j++) saved->all[j].stored.dtype = cases[i].dtype;
        copy_folder("run/model", "rounded");
        put_weights("rounded", saved);
        assert_int_equal(weight_named(read_weights("run/model"), WTE)->stored.dtype,
                         cases[i].dtype);
        assert_true(loss_of("run/model") == loss_of("rounded"));
    }
}

static void a_run_stands_for_its_newest_weights(void **state) {
    succeeds(TRAIN_SMALL "--steps 4 --save-every 1 --stop-after 2 --out run");
    assert_true(loss_of("run") == loss_of("run/checkpoints/step-2"));
    assert_true(loss_of("run") != loss_of("run/checkpoints/step-1"));
    succeeds("train --out run --resume");
    assert_true(loss_of("run/") == loss_of("run/checkpoints/step-4"));
    move_path("run", "gpt2-tiny"); /* a path comes before a preset */
    assert_true(loss_of("gpt2-tiny") == loss_of("gpt2-tiny/model"));
}

static void from_scratch_needs_only_the_shape(void **state) {
    put_text("shape/config.json", "{\"model_type\": \"gpt2\", \"n_layer\": 2, \"n_embd\": 64, "
                                  "\"n_head\": 2, \"vocab_size\": 256, \"n_positions\": 128}");
    const char *train = "train --model shape --data text.txt --seq-len 16 --batch-size 4 --steps 2";
    expect_error(nibble("%s --out run", train), 1, "model.safetensors|--from-scratch");
    expect_phrases(succeeds("%s --out run --from-scratch", train).err, "random weights");
    succeeds(TRAIN_SMALL "--steps 2 --out preset");
    expect_same_run("preset", "run", 2);
}

static void a_large_vocabulary_reads_bytes_only_when_told(void **state) {
    const char *model = "--model gpt2-124m --layers 1 --width 8 --heads 1 --seq-len 8";
    expect_error(nibble("sample %s", model), 1, "50,257|--tokenizer bytes");
    succeeds("train %s --tokenizer bytes --data text.txt --batch-size 1 --steps 1 --out run",
             model);
    expect_phrases(succeeds("sample --model run --prompt Hello --tokens 3").out, "Hello");
}

static void expect_broken(const char *message) {
    expect_error(nibble("train --model broken --data text.txt --out run"), 1, message);
    assert_false(path_exists("run"));
    expect_error(nibble("inspect broken"), 1, message);
    copy_folder("base", "broken");
}

static void a_broken_file_is_refused_by_name(void **state) {
    static const struct {
        const char *file, *old, *with, *message;
    } cases[] = {
        {"config.json", "embeddings\": true", "embeddings\": false", "safetensors|" HEAD},
        {"config.json", "\"n_layer\": 2", "\"n_layer\": 3", "safetensors|h.2.ln_1.weight"},
        {"config.json", "\"n_inner\": 256", "\"n_inner\": 128", "c_fc.weight|64 x 256|64 x 128"},
        {"config.json", "\"n_layer\": 2", "\"n_layer\": -2", "config.json|n_layer"},
        {"config.json", "\"n_embd\": 64", "\"n_embd\": \"64\"", "config.json|n_embd"},
        {"config.json", "\"n_head\": 2", "\"n_head\": 0", "config.json|n_head"},
        {"config.json", "\"n_head\": 2", "\"n_head\": 3", "config.json|n_head"},
        {"config.json", "size\": 256", "size\": 4000000000000", "config.json|vocab_size"},
        {"config.json", "\"gpt2\"", "\"bert\"", "config.json|bert"},
        {"config.json", "gelu_new", "relu", "config.json|relu"},
        {"config.json", "{", "{\"scale_attn_weights\": false,", "config.json|scale_attn_weights"},
        {"config.json", "\"n_layer\": 2,", "\"n_layer\": 2", "config.json|line"},
        {"model.safetensors", "{\"", "[\"", "model.safetensors|JSON"},
        {"model.safetensors", "\"F32\"", "\"F16\"", "model.safetensors|wte.weight"},
        {"model.safetensors", "\"F32\"", "\"I32\"", "model.safetensors|wte.weight|dtype"},
        {"model.safetensors", "[256,64]", "[64,256]", "wte.weight|64 x 256|256 x 64"},
        {"model.safetensors", "[256,64]", "[-56,64]", "model.safetensors|wte.weight"},
        {"model.safetensors", "[0,65536]", "[4,65540]", "model.safetensors|damaged"},
        {"model.safetensors", "ln_f.bias", "ln_x.bias", "model.safetensors|ln_f.bias"},
    };
    put_model("base");
    copy_folder("base", "broken");
    for (int64_t i = 0; i < COUNT(cases); i++) {
        replace_in_file(formatted("broken/%s", cases[i].file), cases[i].old, cases[i].with);
        expect_broken(cases[i].message);
    }
}

static void a_file_of_the_wrong_length_or_kind_is_refused_by_name(void **state) {
    put_model("base");
    copy_folder("base", "broken");
    int64_t whole = contents("base/model.safetensors").size;
    const int64_t sizes[] = {0, 7, 8, 100, whole / 2, whole - 1, whole + 1};
    for (int64_t i = 0; i < COUNT(sizes); i++) {
        cut_file("broken/model.safetensors", sizes[i]);
        expect_broken("broken/model.safetensors|again");
    }
    patch_file("broken/model.safetensors", 0, &(int64_t){-1}, 8);
    expect_broken("broken/model.safetensors|no safetensors file");
    put_text("broken/model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    expect_broken("broken/model.safetensors|git lfs pull");
    move_path("broken/model.safetensors", "broken/pytorch_model.bin");
    expect_broken("pickled|model.safetensors");
    put_text("broken/config.json", "");
    expect_broken("broken/config.json|JSON");
    put_text("broken/config.json", "\xff\xfe{");
    expect_broken("broken/config.json|UTF-16");
    put_text("broken/config.json", "version https://git-lfs.github.com/spec/v1\n");
    expect_broken("broken/config.json|git lfs pull");
    put_text("broken/config.json", "[1]");
    expect_broken("broken/config.json|object");
}

static void a_tied_head_that_differs_is_refused(void **state) {
    put_model("base");
    copy_folder("base", "broken");
    Weights *weights = read_weights("base");
    add_head(weights);
    put_weights("broken", weights);
    flip_last_bit("broken/model.safetensors");
    expect_broken(HEAD "|tie_word_embeddings");
}

static void end_tokens_that_cannot_be_read_are_refused(void **state) {
    put_model("base");
    put_text("base/generation_config.json", "{\"eos_token_id\": [1, 2],}");
    expect_error(nibble("inspect base"), 1, "generation_config.json|not valid");
    put_text("base/generation_config.json", "{\"eos_token_id\": \"2\"}");
    expect_error(nibble("inspect base"), 1, "eos_token_id|generation_config.json|whole number");
}

static void what_is_no_model_is_refused(void **state) {
    put_model("base");
    put_text("folder/notes.txt", "");
    expect_error(nibble("sample --model gpt2-tiy"), 1, "gpt2-tiy|gpt2-tiny");
    expect_error(nibble("sample --model folder"), 1, "folder|config.json");
    expect_error(nibble("sample --model base/model.safetensors"), 1, "is a file|folder");
    expect_error(nibble("sample --model base --layers 1"), 2, "--layers|presets");
    expect_error(nibble("sample --model base --seq-len 129"), 2, "--seq-len 129|128");
}

static void inspect_takes_a_name_on_the_hub(void **state) {
    const char *cache = "hf-home/hub/models--made--up", *commit = formatted("%040d", 1);
    put_model("base");
    copy_folder("base", formatted("%s/snapshots/%s", cache, commit));
    put_text(formatted("%s/refs/main", cache), commit);
    assert_true(json_equal(json_from("inspect made/up"), json_from("inspect base")));
    expect_error(nibble("inspect made/down"), 1, "made/down|cache");
    expect_error(nibble("inspect base/missing.txt"), 1, "base/missing.txt|No such file");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(every_tied_form_is_the_same_model),
        cli_test(an_untied_head_trains_by_itself),
        cli_test(the_export_has_the_dtype_asked_for),
        cli_test(a_run_stands_for_its_newest_weights),
        cli_test(from_scratch_needs_only_the_shape),
        cli_test(a_large_vocabulary_reads_bytes_only_when_told),
        cli_test(a_broken_file_is_refused_by_name),
        cli_test(a_file_of_the_wrong_length_or_kind_is_refused_by_name),
        cli_test(a_tied_head_that_differs_is_refused),
        cli_test(end_tokens_that_cannot_be_read_are_refused),
        cli_test(what_is_no_model_is_refused),
        cli_test(inspect_takes_a_name_on_the_hub),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
