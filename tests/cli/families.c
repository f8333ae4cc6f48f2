/* The families beside GPT-2 through the command line: their folders, presets and exact bits. */
#include "tests/support/cli_images.h"

#define LLAMA "--model llama-tiny --layers 3 --width 64 --heads 4 --seq-len 16 "
#define TRAIN_LLAMA "train " LLAMA "--data text.txt --batch-size 2 --threads 1 --overwrite "
#define VIT "--model vit-tiny --layers 3 --width 64 --heads 2 "
#define TRAIN_VIT                                                                                  \
    "train " VIT "--data images --val-fraction 0.25 --batch-size 2 --threads 1 --overwrite "

static void put_llama(const char *folder) {
    succeeds(TRAIN_LLAMA "--steps 1 --out maker");
    move_path("maker/model", folder);
}

/* The counts are those that the models' publishers give. */
static void presets_have_their_published_sizes(void **state) {
    static const struct {
        const char *name;
        int64_t params;
    } presets[] = {{"llama3-8b", 8030261248},  {"llama2-7b", 6738415616}, {"qwen3-0.6b", 596049920},
                   {"qwen3-14b", 14768307200}, {"vit-base", 86567656},    {"vit-huge", 632045800}};
    for (int i = 0; i < COUNT(presets); i++)
        assert_int_equal(integer_at(json_from("plan --model %s", presets[i].name), "params"),
                         presets[i].params);
    expect_error(nibble("plan " LLAMA "--width 60"), 2, "--width 60|twice --heads 4");
    expect_error(nibble("plan " VIT "--image-size 30"), 2, "--image-size|patch size");
    expect_error(nibble("plan " VIT "--seq-len 9"), 2, "--seq-len|--image-size");
    expect_error(nibble("plan " LLAMA "--image-size 32"), 2, "language model|--image-size");
    expect_error(nibble("sample " VIT), 2, "classifies images|predict");
}

static void a_setting_that_changes_the_arithmetic_is_refused_by_name(void **state) {
    static const struct {
        const char *old, *with, *phrases;
    } cases[] = {
        {"\"llama\"", "\"mixtral\"", "model_type is mixtral|llama"},
        {"\"silu\"", "\"relu2\"", "hidden_act is relu2"},
        {"\"rope_scaling\": null", "\"rope_scaling\": {\"rope_type\": \"dynamic\"}",
         "rope_type is dynamic"},
        {"\"rope_scaling\": null", "\"rope_scaling\": {\"type\": \"linear\"}", "factor must be"},
        {"\"rope_scaling\": null", "\"rope_scaling\": {\"type\": \"llama3\", \"factor\": 8}",
         "low_freq_factor"},
        {"\"rope_scaling\": null", "\"is_causal\": false", "is_causal"},
        {"\"rope_scaling\": null", "\"rope_scaling\": 2", "rope_scaling|objects"},
        {"\"rope_scaling\": null", "\"partial_rotary_factor\": 0.5", "partial_rotary_factor"},
        {"\"rope_scaling\": null", "\"use_sliding_window\": true", "use_sliding_window"},
        {"\"rope_scaling\": null", "\"layer_types\": [\"sliding_attention\"]", "layer_types"},
        {"\"rope_theta\": 10000.0", "\"rope_theta\": \"high\"", "rope_theta must be"},
        {"\"num_key_value_heads\": 2", "\"num_key_value_heads\": 3", "num_key_value_heads"},
        {"\"head_dim\": 16", "\"head_dim\": 15", "head_dim|even"},
        {"\"mlp_bias\": false", "\"mlp_bias\": 0", "mlp_bias|true or false"},
    };
    put_llama("base");
    for (int i = 0; i < COUNT(cases); i++) {
        copy_folder("base", "changed");
        replace_in_file("changed/config.json", cases[i].old, cases[i].with);
        expect_error(nibble("plan --model changed"), 1,
                     formatted("changed/config.json|%s", cases[i].phrases));
    }
}

static void so_is_a_setting_of_another_family(void **state) {
    static const struct {
        const char *type, *settings, *phrases;
    } cases[] = {
        {"qwen3_moe", "'num_experts': 128", "qwen3_moe|mixture of experts|qwen3,"},
        {"gemma3", "'text_config': {'model_type': 'gemma3_text'}", "multimodal|gemma3_text"},
        {"gemma2", "'head_dim': 256", "model_type is gemma2|gemma3_text"},
        {"gemma3_text", "'final_logit_softcapping': 30.0", "final_logit_softcapping"},
        {"gemma3_text", "'attn_logit_softcapping': 50.0", "attn_logit_softcapping"},
        {"gemma3_text", "'use_bidirectional_attention': true", "use_bidirectional_attention"},
        {"gemma3_text", "'sliding_window': null", "layer 0|set sliding_window"},
        {"gemma3_text", "'sliding_window_pattern': 0", "sliding_window_pattern must be"},
        {"gemma3_text", "'query_pre_attn_scalar': -1", "query_pre_attn_scalar must be"},
        {"gemma3_text", "'rope_parameters': {'rope_theta': 5}", "rope_parameters may hold only"},
        {"gemma3_text", "'rope_scaling': {'type': 'linear', 'factor': 2}", "rename it rope_type"},
        {"gemma3_text", "'rope_scaling': {}, 'rope_parameters': {}", "rope_scaling beside"},
        {"gemma3_text", "'rope_scaling': {'rope_type': 'yarn', 'factor': 2, 'truncate': false}",
         "truncate"},
        {"qwen3", "'rope_scaling': {'rope_type': 'yarn'}", "factor must be"},
        {"qwen3", "'rope_parameters': {'full_attention': {}}", "each type of layer|Qwen3"},
        {"mistral", "'layer_types': ['full_attention']", "an entry for each layer"},
        {"qwen3", "'num_hidden_layers': 1, 'layer_types': ['linear_attention']", "layer_types"},
        {"qwen3", "'num_hidden_layers': 1, 'layer_types': ['sliding_attention']",
         "set use_sliding_window"},
        {"qwen3", "'per_layer_config': {'0': {'head_dim': 64}}", "per_layer_config"},
        {"mistral", "'sliding_window': 0", "sliding_window must be"},
        {"mistral", "'sliding_window': null, 'attention_chunk_size': 8", "attention_chunk_size"},
        {"smollm3", "'no_rope_layers': [1, 0]", "no_rope_layers must be"},
        {"smollm3", "'no_rope_layer_interval': 0", "no_rope_layer_interval must be"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        put_bare_model("model", cases[i].type, cases[i].settings);
        expect_error(nibble("plan --model model"), 1,
                     formatted("model/config.json|%s", cases[i].phrases));
    }
}

static void a_head_must_be_there_unless_it_is_tied(void **state) {
    put_llama("model");
    Weights *weights = read_weights("model");
    weight_named(weights, "lm_head.weight")->name = NULL;
    put_weights("model", weights);
    expect_error(nibble("eval --model model --data text.txt"), 1, "no tensor lm_head.weight");
    replace_in_file("model/config.json", "\"tie_word_embeddings\": false",
                    "\"tie_word_embeddings\": true");
    succeeds("train --model model --data text.txt --steps 1 --out run");
    assert_int_equal(read_weights("run/model")->count, weights->count - 1);
}

/* Whatever the model says first is made an end token, in second place, in each of the two files. */
static void every_end_token_ends_a_sample(void **state) {
    succeeds(TRAIN_LLAMA "--steps 30 --out run");
    const char *sample = "sample --prompt The --tokens 5 --temperature 0 --model";
    const char *text = succeeds("%s run", sample).out;
    assert_int_equal(strlen(text), strlen("The12345\n"));
    const char *ids = formatted("\"eos_token_id\": [0, %d]", (unsigned char)text[3]);
    copy_folder("run/model", "listed");
    replace_in_file("listed/config.json", "\"eos_token_id\": 0", ids);
    assert_string_equal(succeeds("%s listed", sample).out, "The\n");
    put_text("run/model/generation_config.json", formatted("{%s}", ids));
    assert_string_equal(succeeds("%s run", sample).out, "The\n");
}

static void put_shard(const char *path, int parity) {
    Weights *weights = read_weights("whole");
    for (int i = parity; i < weights->count; i += 2) weights->all[i].name = NULL;
    put_weights("part", weights);
    move_path("part/model.safetensors", path);
}

static void shards_are_one_model_or_are_refused(void **state) {
    put_llama("whole");
    copy_folder("whole", "part");
    put_shard("part/a.safetensors", 0);
    put_shard("part/b.safetensors", 1);
    const char *index = "part/model.safetensors.index.json", *eval = "eval --data text.txt --model";
    put_text(index, "{\"weight_map\": {\"x\": \"a.safetensors\", \"y\": \"b.safetensors\"}}");
    assert_string_equal(succeeds("%s part", eval).out, succeeds("%s whole", eval).out);

    static const struct {
        const char *second, *phrases;
    } cases[] = {{"a.safetensors", "index.json has no tensor model."},
                 {"c.safetensors", "part/c.safetensors"},
                 {"../whole/model.safetensors", "index.json|beside it"},
                 {"all.safetensors", "is in both"}};
    Bytes all = contents("whole/model.safetensors");
    put_bytes("part/all.safetensors", all.data, all.size);
    for (int i = 0; i < COUNT(cases); i++) {
        put_text(index, formatted("{\"weight_map\": {\"x\": \"a.safetensors\", \"y\": \"%s\"}}",
                                  cases[i].second));
        expect_error(nibble("%s part", eval), 1, cases[i].phrases);
    }
}

static const char *const TRAINS[] = {TRAIN_LLAMA, TRAIN_VIT};

static void stops_threads_and_recomputation_change_no_bit(void **state) {
    put_classes("images", "ant bee cat", 4);
    for (int i = 0; i < 2 * COUNT(TRAINS); i++) {
        const char *train = formatted("%s --steps 7 --grad-accum 2 --dropout 0.1 %s", TRAINS[i / 2],
                                      i % 2 ? "--optim adamw4bit --precision bf16-true" : "");
        succeeds("%s --out whole", train);
        succeeds("%s --out parts --stop-after 3 --threads 3", train);
        succeeds("train --out parts --resume --recompute --threads 2");
        expect_same_run("whole", "parts", 7);
    }
}

/* Recomputation must change no bit. Nor must the update in backward, unless v is factored. */
static void gemma_and_olmo_resume_a_lean_run(void **state) {
    put_gemma_and_olmo();
    for (int i = 0; i < 4; i++) {
        const char *train =
            formatted("train %s--data text.txt --seq-len 16 --batch-size 2 --steps 4 "
                      "--lean --grad-clip 0 --threads 1 --overwrite %s",
                      i / 2 ? GEMMA : OLMO, i % 2 ? "--optim adamw4bit" : "");
        succeeds("%s --no-recompute %s --out whole", train, i % 2 ? "--no-update-in-backward" : "");
        succeeds("%s --out parts --stop-after 2", train);
        succeeds("train --out parts --resume --threads 3");
        expect_same_run("whole", "parts", 4);
    }
}

/* Two devices' bf16 losses differ as in cli/gpu.c, but here the mean may be over only 2 samples. */
static void a_gpu_follows_the_cpu_with_and_without_offload(void **state) {
    needs_gpu();
    put_classes("images", "ant bee cat", 4);
    for (int i = 0; i < COUNT(TRAINS); i++) {
        const char *train =
            formatted("%s --steps 3 --lr 1e-3 --precision bf16-mixed --optim adamw8bit", TRAINS[i]);
        succeeds("%s --out cpu", train);
        succeeds(ON_GPU "%s --device cuda --out gpu", train);
        succeeds(
            ON_GPU
            "NIBBLE_EMULATOR_STREAMS=random:4 %s --device cuda --offload weights --out offloaded",
            train);
        expect_same_run("gpu", "offloaded", 3);
        double roundings = sqrt(2 * 25 * 3) * 0x1p-8, scored = i == 0 ? 32 : 2;
        expect_near(step_metric("gpu", 1, "grad_norm") / step_metric("cpu", 1, "grad_norm"), 1,
                    roundings);
        for (int step = 1; step <= 3; step++)
            expect_near(step_metric("gpu", step, "loss"), step_metric("cpu", step, "loss"),
                        roundings / sqrt(scored));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(presets_have_their_published_sizes),
        cli_test(a_setting_that_changes_the_arithmetic_is_refused_by_name),
        cli_test(so_is_a_setting_of_another_family),
        cli_test(a_head_must_be_there_unless_it_is_tied),
        cli_test(every_end_token_ends_a_sample),
        cli_test(shards_are_one_model_or_are_refused),
        cli_test(stops_threads_and_recomputation_change_no_bit),
        cli_test(gemma_and_olmo_resume_a_lean_run),
        cli_test(a_gpu_follows_the_cpu_with_and_without_offload),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
