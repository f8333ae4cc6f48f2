#include "model/shape.h"

#include "base/text.h"

const Preset PRESETS[] = {
    {"gpt2-tiny", .layers = 4, .width = 128, .heads = 4, .vocab = 256, .context = 128},
    {"gpt2-124m", .layers = 12, .width = 768, .heads = 12, .vocab = 50257, .context = 1024},
    {"gpt2-355m", .layers = 24, .width = 1024, .heads = 16, .vocab = 50257, .context = 1024},
    {"gpt2-774m", .layers = 36, .width = 1280, .heads = 20, .vocab = 50257, .context = 1024},
    {"gpt2-1558m", .layers = 48, .width = 1600, .heads = 25, .vocab = 50257, .context = 1024},
    {0},
};

const Preset *preset_find(const char *name) {
    for (const Preset *preset = PRESETS; preset->name; preset++)
        if (text_is(name, preset->name)) return preset;
    return NULL;
}

ModelShape preset_shape(const Preset *p) {
    return (ModelShape){.layers = p->layers,
                        .width = p->width,
                        .heads = p->heads,
                        .hidden = 4 * p->width,
                        .vocab = p->vocab,
                        .context = p->context,
                        .norm_eps = 1e-5,
                        .tied = true};
}

/* A weight meets a token in one multiplication and one addition forward, and in twice that
 * backward. So does each of the T / 2 keys and values that a query sees on average, in each of C
 * channels. */
double model_flops_per_token(const ModelShape *s, int64_t seq_len) {
    double in_block = (double)s->width * (double)(4 * s->width + 2 * s->hidden + seq_len);
    return 6 * ((double)s->layers * in_block + (double)s->width * (double)s->vocab);
}
