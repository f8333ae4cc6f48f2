#include "model/arch/shape.h"

#include "base/text.h"

// clang-format off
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

/* These are transformers' defaults. */
ModelShape shape_of_family(Family family) {
    static const struct {
        Activation activation;
        double norm_eps;
    } usual[] = {[FAMILY_GPT2] = {GELU_TANH, 1e-5},
                 [FAMILY_LLAMA] = {SILU, 1e-6},
                 [FAMILY_QWEN2] = {SILU, 1e-6},
                 [FAMILY_VIT] = {GELU_EXACT, 1e-12}};
    bool has_biases = FAMILIES[family].norm == LAYER_NORM;
    return (ModelShape){.family = family,
                        .activation = usual[family].activation,
                        .rope = {.theta = 1e4, .factor = 1},
                        .norm_eps = usual[family].norm_eps,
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

/* A weight meets a token in one multiplication and one addition forward, and in twice that
 * backward. So does each channel of the keys and values that a query sees: all T, or on average
 * half. */
double model_flops_per_token(const ModelShape *s, int64_t seq_len) {
    int64_t weights = s->d_model * (qkv_width(s) + query_width(s) + up_width(s) + s->d_ff);
    double seen = (double)(query_width(s) * seq_len) * (sees_images(s) ? 2 : 1);
    double at_the_ends = (double)(s->d_model * (sees_images(s) ? patch_width(s) : s->vocab));
    return 6 * ((double)s->layers * ((double)weights + seen) + at_the_ends);
}
