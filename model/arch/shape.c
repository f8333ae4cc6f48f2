#include "model/arch/shape.h"

#include "base/text.h"

// clang-format off
static const LayerNames GPT2_NAMES = {
    .body = "transformer.", .block = "h.", .tokens = "wte", .positions = "wpe",
    .attention_norm = "ln_1", .qkv = {"attn.c_attn"}, .attention_out = "attn.c_proj",
    .mlp_norm = "ln_2", .up = {"mlp.c_fc"}, .down = "mlp.c_proj",
    .final_norm = "ln_f", .classifier = "lm_head",
};

static const LayerNames LLAMA_NAMES = {
    .body = "model.", .block = "layers.", .tokens = "embed_tokens",
    .attention_norm = "input_layernorm", .attention_out = "self_attn.o_proj",
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .mlp_norm = "post_attention_layernorm", .up = {"mlp.gate_proj", "mlp.up_proj"}, .down = "mlp.down_proj",
    .final_norm = "norm", .classifier = "lm_head",
};

static const LayerNames VIT_NAMES = {
    .body = "vit.", .block = "encoder.layer.",
    .tokens = "embeddings.patch_embeddings.projection", .positions = "embeddings.position_embeddings",
    .attention_norm = "layernorm_before", .attention_out = "attention.output.dense",
    .qkv = {"attention.attention.query", "attention.attention.key", "attention.attention.value"},
    .mlp_norm = "layernorm_after", .up = {"intermediate.dense"}, .down = "output.dense",
    .final_norm = "layernorm", .classifier = "classifier",
};

const FamilyTraits FAMILIES[FAMILY_COUNT] = {
    [FAMILY_GPT2]  = {"gpt2",  "GPT-2", "GPT2LMHeadModel",           &GPT2_NAMES,  LAYER_NORM, 1e-5,  GELU_TANH},
    [FAMILY_LLAMA] = {"llama", "Llama", "LlamaForCausalLM",          &LLAMA_NAMES, RMS_NORM,   1e-6,  SILU,       .transposed = true, .rotary = true},
    [FAMILY_QWEN2] = {"qwen2", "Qwen2", "Qwen2ForCausalLM",          &LLAMA_NAMES, RMS_NORM,   1e-6,  SILU,       .transposed = true, .rotary = true},
    [FAMILY_VIT]   = {"vit",   "ViT",   "ViTForImageClassification", &VIT_NAMES,   LAYER_NORM, 1e-12, GELU_EXACT, .transposed = true, .sees_images = true},
};

const Preset PRESETS[] = {
    /*                      layers  width heads  kv  hidden   vocab context */
    {"gpt2-tiny",  FAMILY_GPT2,   4,   128,   4,  4,    512,    256,  128},
    {"gpt2-124m",  FAMILY_GPT2,  12,   768,  12, 12,   3072,  50257, 1024},
    {"gpt2-355m",  FAMILY_GPT2,  24,  1024,  16, 16,   4096,  50257, 1024},
    {"gpt2-774m",  FAMILY_GPT2,  36,  1280,  20, 20,   5120,  50257, 1024},
    {"gpt2-1558m", FAMILY_GPT2,  48,  1600,  25, 25,   6400,  50257, 1024},
    {"llama-tiny", FAMILY_LLAMA,  4,   128,   4,  2,    384,    256,  128, .theta = 1e4},
    {"llama2-7b",  FAMILY_LLAMA, 32,  4096,  32, 32,  11008,  32000, 4096, .theta = 1e4},
    {"llama3-8b",  FAMILY_LLAMA, 32,  4096,  32,  8,  14336, 128256, 8192, .theta = 5e5},
    {"vit-tiny",   FAMILY_VIT,    4,   128,   4,  4,    256,     10,   28, .patch_size = 7},
    {"vit-base",   FAMILY_VIT,   12,   768,  12, 12,   3072,   1000,  224, .patch_size = 16},
    {"vit-huge",   FAMILY_VIT,   32,  1280,  16, 16,   5120,   1000,  224, .patch_size = 14},
    {0},
};
// clang-format on

const Preset *preset_find(const char *name) {
    for (const Preset *preset = PRESETS; preset->name; preset++)
        if (text_is(name, preset->name)) return preset;
    return NULL;
}

ModelShape shape_of_family(Family family) {
    bool has_biases = FAMILIES[family].norm == LAYER_NORM;
    return (ModelShape){.family = family,
                        .activation = FAMILIES[family].activation,
                        .rope = {.theta = 1e4, .factor = 1},
                        .norm_eps = FAMILIES[family].norm_eps,
                        .padding = NO_ID,
                        .qkv_bias = has_biases || family == FAMILY_QWEN2,
                        .attention_out_bias = has_biases,
                        .mlp_bias = has_biases,
                        .tied = family == FAMILY_GPT2};
}

void shape_set_image_size(ModelShape *shape, int64_t image_size) {
    int64_t across = image_size / shape->patch_size;
    shape->image_size = image_size;
    shape->max_seq_len = 1 + across * across;
}

ModelShape preset_shape(const Preset *p, int64_t layers, int64_t width, int64_t heads) {
    ModelShape shape = shape_of_family(p->family);
    int64_t group = p->heads / p->kv_heads;
    shape.layers = layers;
    shape.d_model = width;
    shape.heads = heads;
    shape.kv_heads = heads % group == 0 ? heads / group : heads;
    shape.head_size = width / heads;
    shape.d_ff = ceil_div(p->hidden * width, p->width);
    shape.vocab = p->vocab;
    shape.max_seq_len = p->context;
    if (family_of(&shape)->rotary) {
        shape.d_ff = round_up(shape.d_ff, 8);
        shape.rope.theta = p->theta;
        shape.norm_eps = 1e-5;
    }
    if (sees_images(&shape)) {
        shape.patch_size = p->patch_size;
        shape.channels = 3;
        shape_set_image_size(&shape, p->context);
    }
    return shape;
}

/* For each token, a weight costs a multiplication and an addition forward, and twice that backward.
 * So does each channel of the keys and values that a query sees: all T, or half under a causal
 * mask. */
double model_flops_per_token(const ModelShape *s, int64_t seq_len) {
    int64_t weights = s->d_model * (qkv_width(s) + query_width(s) + up_width(s) + s->d_ff);
    double seen = (double)(query_width(s) * seq_len) * (sees_images(s) ? 2 : 1);
    double at_the_ends = (double)(s->d_model * (sees_images(s) ? patch_width(s) : s->vocab));
    return 6 * ((double)s->layers * ((double)weights + seen) + at_the_ends);
}
