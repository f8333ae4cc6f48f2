/* The models that --model can name without a folder. They start from random weights. */
#include "base/text.h"
#include "model/arch/shape.h"

// clang-format off
const Preset PRESETS[] = {
    /*                  layers  width heads  kv  hidden   vocab context */
    {"gpt2-tiny",  "gpt2",   4,   128,   4,  4,    512,    256,   128},
    {"gpt2-124m",  "gpt2",  12,   768,  12, 12,   3072,  50257,  1024},
    {"gpt2-355m",  "gpt2",  24,  1024,  16, 16,   4096,  50257,  1024},
    {"gpt2-774m",  "gpt2",  36,  1280,  20, 20,   5120,  50257,  1024},
    {"gpt2-1558m", "gpt2",  48,  1600,  25, 25,   6400,  50257,  1024},
    {"llama-tiny", "llama",  4,   128,   4,  2,    384,    256,   128, .norm_eps = 1e-5},
    {"llama2-7b",  "llama", 32,  4096,  32, 32,  11008,  32000,  4096, .norm_eps = 1e-5},
    {"llama3-8b",  "llama", 32,  4096,  32,  8,  14336, 128256,  8192, .norm_eps = 1e-5, .theta = 5e5, .eos = 128001},
    {"qwen3-tiny", "qwen3",  4,   128,   4,  2,    384,    256,   128, .tied = true},
    {"qwen3-0.6b", "qwen3", 28,  1024,  16,  8,   3072, 151936, 40960, .theta = 1e6, .eos = 151643, .tied = true, .head_size = 128},
    {"qwen3-14b",  "qwen3", 40,  5120,  40,  8,  17408, 151936, 40960, .theta = 1e6, .eos = 151643},
    {"vit-tiny",   "vit",    4,   128,   4,  4,    256,     10,    28, .patch_size = 7},
    {"vit-base",   "vit",   12,   768,  12, 12,   3072,   1000,   224, .patch_size = 16},
    {"vit-huge",   "vit",   32,  1280,  16, 16,   5120,   1000,   224, .patch_size = 14},
    {0},
};
// clang-format on

const Preset *preset_find(const char *name) {
    for (const Preset *preset = PRESETS; preset->name; preset++)
        if (text_is(name, preset->name)) return preset;
    return NULL;
}

ModelShape preset_shape(const Preset *p, int64_t layers, int64_t width, int64_t heads) {
    ModelShape shape = shape_of_family(family_find(p->type));
    int64_t group = p->heads / p->kv_heads;
    shape.layers = layers;
    shape.d_model = width;
    shape.heads = heads;
    shape.kv_heads = heads % group == 0 ? heads / group : heads;
    shape.head_size = width / heads * (p->head_size ? p->head_size * p->heads / p->width : 1);
    shape.d_ff = round_up(ceil_div(p->hidden * width, p->width), family_of(&shape)->gated ? 8 : 1);
    shape.vocab = p->vocab;
    shape.max_seq_len = p->context;
    shape.tied |= p->tied;
    shape.window = 0; /* no preset has one */
    if (p->theta > 0) shape.rope.theta = p->theta;
    if (p->norm_eps > 0) shape.norm_eps = p->norm_eps;
    if (sees_images(&shape)) {
        shape.patch_size = p->patch_size;
        shape_set_image_size(&shape, p->context);
    }
    return shape;
}
