#include "model/arch/family.h"

static const LayerNames GPT2_NAMES = {
    .body = "transformer.",
    .tokens = "wte",
    .positions = "wpe",
    .block = "h.",
    .attention_norm = "ln_1",
    .qkv = {"attn.c_attn"},
    .attention_out = "attn.c_proj",
    .mlp_norm = "ln_2",
    .up = {"mlp.c_fc"},
    .down = "mlp.c_proj",
    .final_norm = "ln_f",
    .classifier = "lm_head",
};

static const LayerNames LLAMA_NAMES = {
    .body = "model.",
    .tokens = "embed_tokens",
    .block = "layers.",
    .attention_norm = "input_layernorm",
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .attention_out = "self_attn.o_proj",
    .mlp_norm = "post_attention_layernorm",
    .up = {"mlp.gate_proj", "mlp.up_proj"},
    .down = "mlp.down_proj",
    .final_norm = "norm",
    .classifier = "lm_head",
};

static const LayerNames VIT_NAMES = {
    .body = "vit.",
    .tokens = "embeddings.patch_embeddings.projection",
    .positions = "embeddings.position_embeddings",
    .block = "encoder.layer.",
    .attention_norm = "layernorm_before",
    .qkv = {"attention.attention.query", "attention.attention.key", "attention.attention.value"},
    .attention_out = "attention.output.dense",
    .mlp_norm = "layernorm_after",
    .up = {"intermediate.dense"},
    .down = "output.dense",
    .final_norm = "layernorm",
    .classifier = "classifier",
};

const FamilyTraits FAMILIES[FAMILY_COUNT] = {
    [FAMILY_GPT2] = {"gpt2", "GPT-2", "GPT2LMHeadModel", LAYER_NORM, .names = &GPT2_NAMES},
    [FAMILY_LLAMA] = {"llama", "Llama", "LlamaForCausalLM", RMS_NORM, .rotary = true,
                      .transposed = true, .names = &LLAMA_NAMES},
    [FAMILY_QWEN2] = {"qwen2", "Qwen2", "Qwen2ForCausalLM", RMS_NORM, .rotary = true,
                      .transposed = true, .names = &LLAMA_NAMES},
    [FAMILY_VIT] = {"vit", "ViT", "ViTForImageClassification", LAYER_NORM, .sees_images = true,
                    .transposed = true, .names = &VIT_NAMES},
};
