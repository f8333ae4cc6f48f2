/* The architectures. Each is one initializer, which restates its configuration and modeling files
 * in transformers. No other file asks which family a model belongs to. */
#include "model/arch/shape.h"

// clang-format off

/* What Llama has in common with the families that descend from it. */
#define LLAMA_NAMES                                                                                \
    .body = "model.", .block = "layers.", .tokens = "embed_tokens",                                \
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},                           \
    .attention_out = "self_attn.o_proj",                                                           \
    .up = {"mlp.gate_proj", "mlp.up_proj"}, .down = "mlp.down_proj",                               \
    .final_norm = "norm", .classifier = "lm_head"

#define LLAMA_NORM_NAMES .attention_norm = "input_layernorm", .mlp_norm = "post_attention_layernorm"
#define QK_NORM_NAMES .q_norm = "self_attn.q_norm", .k_norm = "self_attn.k_norm"

#define LLAMA_KEYS                                                                                 \
    .layers = "num_hidden_layers", .d_model = "hidden_size", .heads = "num_attention_heads",       \
    .kv_heads = "num_key_value_heads", .head_size = "head_dim", .d_ff = "intermediate_size",       \
    .vocab = "vocab_size", .max_seq_len = "max_position_embeddings", .norm_eps = "rms_norm_eps",   \
    .padding = "pad_token_id", .tied = "tie_word_embeddings"

#define LLAMA_GGUF                                                                                 \
    .gguf_name = "llama", .gguf_interleaves_rope = true,                                           \
    .gguf_takes = GGUF_BIASES | GGUF_HEAD_SIZE | GGUF_TIED_HEAD | GGUF_ROPE_DIVISORS

#define ATTENTION_BIAS_KEYS .qkv_bias = "attention_bias", .attention_out_bias = "attention_bias"

const Family FAMILIES[] = {
    {
        .type = "gpt2", .title = "GPT-2", .class_name = "GPT2LMHeadModel",
        .names = &(const LayerNames){
            .body = "transformer.", .block = "h.", .tokens = "wte", .positions = "wpe",
            .attention_norm = "ln_1", .qkv = {"attn.c_attn"}, .attention_out = "attn.c_proj",
            .mlp_norm = "ln_2", .up = {"mlp.c_fc"}, .down = "mlp.c_proj",
            .final_norm = "ln_f", .classifier = "lm_head"},
        .keys = {.layers = "n_layer", .d_model = "n_embd", .heads = "n_head", .d_ff = "n_inner",
                 .vocab = "vocab_size", .max_seq_len = "n_positions", .tied = "tie_word_embeddings",
                 .activation = "activation_function", .norm_eps = "layer_norm_epsilon"},
        .defaults = {.layers = 12, .d_model = 768, .heads = 12, .vocab = 50257, .max_seq_len = 1024,
                     .activation = GELU_TANH, .norm_eps = 1e-5, .padding = NO_ID, .tied = true,
                     .qkv_bias = true, .attention_out_bias = true, .mlp_bias = true},
        .eos = 50256, .tokenizer_class = "GPT2Tokenizer",
        /* Dropout is a run's setting, and not a model's. */
        .preset_config = "{\"attn_pdrop\": 0.0, \"embd_pdrop\": 0.0, \"resid_pdrop\": 0.0, "
                         "\"initializer_range\": 0.02}",
        .norm = LAYER_NORM,
        .gguf_name = "gpt2", .gguf_takes = GGUF_TIED_HEAD,
    },
    {
        .type = "llama", .title = "Llama", .class_name = "LlamaForCausalLM",
        .names = &(const LayerNames){LLAMA_NAMES, LLAMA_NORM_NAMES},
        .keys = {LLAMA_KEYS, ATTENTION_BIAS_KEYS, .mlp_bias = "mlp_bias", .activation = "hidden_act"},
        .defaults = {.layers = 32, .d_model = 4096, .heads = 32, .d_ff = 11008, .vocab = 32000,
                     .max_seq_len = 2048, .activation = SILU, .norm_eps = 1e-6, .padding = NO_ID,
                     .rope = {.theta = 1e4}},
        .eos = 2,
        .norm = RMS_NORM, .gated = true, .rotary = true, .transposed = true,
        LLAMA_GGUF,
    },
    {
        .type = "qwen2", .title = "Qwen2", .class_name = "Qwen2ForCausalLM",
        .names = &(const LayerNames){LLAMA_NAMES, LLAMA_NORM_NAMES},
        .keys = {LLAMA_KEYS, .activation = "hidden_act", .uses_window = "use_sliding_window"},
        .defaults = {.layers = 32, .d_model = 4096, .heads = 32, .d_ff = 22016, .vocab = 151936,
                     .max_seq_len = 32768, .activation = SILU, .norm_eps = 1e-6, .padding = NO_ID,
                     .qkv_bias = true, .rope = {.theta = 1e4}, .window = 4096},
        .eos = NO_ID, .tokenizer_class = "Qwen2Tokenizer", .forces_tokenizer_class = true,
        .norm = RMS_NORM, .gated = true, .rotary = true, .transposed = true,
        .sliding = SLIDE_FROM_NTH, .sliding_n = 28,
        .gguf_name = "qwen2", .gguf_takes = GGUF_TIED_HEAD,
    },
    {
        .type = "qwen3", .title = "Qwen3", .class_name = "Qwen3ForCausalLM",
        .names = &(const LayerNames){LLAMA_NAMES, LLAMA_NORM_NAMES, QK_NORM_NAMES},
        .keys = {LLAMA_KEYS, ATTENTION_BIAS_KEYS, .activation = "hidden_act",
                 .uses_window = "use_sliding_window"},
        .defaults = {.layers = 32, .d_model = 4096, .heads = 32, .kv_heads = 32, .head_size = 128,
                     .d_ff = 22016, .vocab = 151936, .max_seq_len = 32768, .activation = SILU,
                     .norm_eps = 1e-6, .padding = NO_ID, .rope = {.theta = 1e4}, .window = 4096},
        .eos = NO_ID, .tokenizer_class = "Qwen2Tokenizer",
        .norm = RMS_NORM, .gated = true, .rotary = true, .transposed = true,
        .qk_norm = QK_NORM_EACH_HEAD, .sliding = SLIDE_FROM_NTH, .sliding_n = 28,
        .gguf_name = "qwen3", .gguf_takes = GGUF_HEAD_SIZE | GGUF_TIED_HEAD,
    },
    {
        .type = "mistral", .title = "Mistral", .class_name = "MistralForCausalLM",
        .names = &(const LayerNames){LLAMA_NAMES, LLAMA_NORM_NAMES},
        .keys = {LLAMA_KEYS, .activation = "hidden_act"},
        .defaults = {.layers = 32, .d_model = 4096, .heads = 32, .kv_heads = 8, .d_ff = 14336,
                     .vocab = 32000, .max_seq_len = 131072, .activation = SILU, .norm_eps = 1e-6,
                     .padding = NO_ID, .rope = {.theta = 1e4}, .window = 4096},
        .eos = 2, .forces_tokenizer_class = true,
        .norm = RMS_NORM, .gated = true, .rotary = true, .transposed = true,
        .sliding = SLIDE_ALWAYS,
        LLAMA_GGUF,
    },
    {
        .type = "gemma3_text", .title = "Gemma 3", .class_name = "Gemma3ForCausalLM",
        .names = &(const LayerNames){LLAMA_NAMES, QK_NORM_NAMES,
            .attention_norm = "input_layernorm", .attention_post_norm = "post_attention_layernorm",
            .mlp_norm = "pre_feedforward_layernorm", .mlp_post_norm = "post_feedforward_layernorm"},
        .keys = {LLAMA_KEYS, ATTENTION_BIAS_KEYS, .activation = "hidden_activation",
                 .query_scalar = "query_pre_attn_scalar",
                 .refused = {"attn_logit_softcapping", "final_logit_softcapping",
                             "use_bidirectional_attention"}},
        .defaults = {.layers = 26, .d_model = 2304, .heads = 8, .kv_heads = 4, .head_size = 256,
                     .d_ff = 9216, .vocab = 262208, .max_seq_len = 131072, .query_scalar = 256,
                     .activation = GELU_TANH, .norm_eps = 1e-6, .padding = 0, .tied = true,
                     .rope = {.theta = 1e6}, .local_rope = {.theta = 1e4}, .window = 4096},
        .eos = 1, .tokenizer_class = "GemmaTokenizer",
        .norm = RMS_NORM_PLUS_ONE, .gated = true, .rotary = true, .transposed = true,
        .norm_placement = PRE_AND_POST_NORM, .qk_norm = QK_NORM_EACH_HEAD, .scales_embedding = true,
        .sliding = SLIDE_BUT_EACH_NTH, .sliding_n = 6,
        .gguf_name = "gemma3", .gguf_takes = GGUF_HEAD_SIZE | GGUF_TIED_HEAD | GGUF_WINDOW,
        .gguf_width_scaled_layers = 62,
    },
    {
        .type = "smollm3", .title = "SmolLM3", .class_name = "SmolLM3ForCausalLM",
        .names = &(const LayerNames){LLAMA_NAMES, LLAMA_NORM_NAMES},
        .keys = {LLAMA_KEYS, ATTENTION_BIAS_KEYS, .mlp_bias = "mlp_bias", .activation = "hidden_act",
                 .uses_window = "use_sliding_window"},
        .defaults = {.layers = 36, .d_model = 2048, .heads = 16, .kv_heads = 4, .d_ff = 11008,
                     .vocab = 128256, .max_seq_len = 32768, .activation = SILU, .norm_eps = 1e-6,
                     .padding = 128004, .tied = true, .rope = {.theta = 2e6}},
        .eos = 128001,
        .norm = RMS_NORM, .gated = true, .rotary = true, .transposed = true,
        .sliding = SLIDE_WITHOUT_ROPE, .no_rope_interval = 4,
        .gguf_name = "smollm3", .gguf_interleaves_rope = true,
        .gguf_takes = GGUF_HEAD_SIZE | GGUF_TIED_HEAD,
    },
    {
        .type = "olmo2", .title = "OLMo 2", .class_name = "Olmo2ForCausalLM",
        .names = &(const LayerNames){LLAMA_NAMES, QK_NORM_NAMES,
            .attention_post_norm = "post_attention_layernorm",
            .mlp_post_norm = "post_feedforward_layernorm"},
        .keys = {LLAMA_KEYS, ATTENTION_BIAS_KEYS, .activation = "hidden_act"},
        .defaults = {.layers = 32, .d_model = 4096, .heads = 32, .d_ff = 11008, .vocab = 50304,
                     .max_seq_len = 2048, .activation = SILU, .norm_eps = 1e-5, .padding = 1,
                     .rope = {.theta = 1e4}},
        .eos = 50279, .forces_tokenizer_class = true,
        .norm = RMS_NORM, .gated = true, .rotary = true, .transposed = true,
        .norm_placement = POST_NORM, .qk_norm = QK_NORM_ALL_HEADS,
        .gguf_name = "olmo2",
    },
    {
        .type = "vit", .title = "ViT", .class_name = "ViTForImageClassification",
        .names = &(const LayerNames){
            .body = "vit.", .block = "encoder.layer.",
            .tokens = "embeddings.patch_embeddings.projection",
            .positions = "embeddings.position_embeddings",
            .attention_norm = "layernorm_before", .attention_out = "attention.output.dense",
            .qkv = {"attention.attention.query", "attention.attention.key", "attention.attention.value"},
            .mlp_norm = "layernorm_after", .up = {"intermediate.dense"}, .down = "output.dense",
            .final_norm = "layernorm", .classifier = "classifier"},
        .keys = {.layers = "num_hidden_layers", .d_model = "hidden_size",
                 .heads = "num_attention_heads", .d_ff = "intermediate_size",
                 .image_size = "image_size", .patch_size = "patch_size", .channels = "num_channels",
                 .activation = "hidden_act", .norm_eps = "layer_norm_eps", .qkv_bias = "qkv_bias"},
        .defaults = {.layers = 12, .d_model = 768, .heads = 12, .d_ff = 3072, .image_size = 224,
                     .patch_size = 16, .channels = 3, .activation = GELU_EXACT, .norm_eps = 1e-12,
                     .padding = NO_ID, .qkv_bias = true, .attention_out_bias = true, .mlp_bias = true},
        .eos = NO_ID,
        .norm = LAYER_NORM, .sees_images = true, .transposed = true,
    },
    {0},
};
// clang-format on
