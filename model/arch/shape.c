#include "model/arch/shape.h"

#include "base/text.h"

const Family *family_find(const char *type) {
    for (const Family *family = FAMILIES; family->type; family++)
        if (text_is(type, family->type)) return family;
    return NULL;
}

ModelShape shape_of_family(const Family *family) {
    ModelShape shape = family->defaults;
    shape.family = (int32_t)(family - FAMILIES);
    return shape;
}

LayerSpec layer_spec(const ModelShape *shape, int64_t layer) {
    bool slides = shape->slides[layer];
    LayerSpec spec = {slides ? (int32_t)shape->window : 0, NO_ROPE};
    if (family_of(shape)->rotary && !shape->skips_rope[layer])
        spec.rope = slides && shape->local_rope.theta > 0 ? LOCAL_ROPE : GLOBAL_ROPE;
    return spec;
}

void shape_set_image_size(ModelShape *shape, int64_t image_size) {
    int64_t across = image_size / shape->patch_size;
    shape->image_size = image_size;
    shape->max_seq_len = 1 + across * across;
}

/* For each token, a weight costs a multiplication and an addition forward, and twice that backward.
 * So does each channel of the keys and values that a query sees. That is all T, or under a causal
 * mask with a window of W, an average of W - W^2 / 2T, which is T / 2 if W is T. */
double model_flops_per_token(const ModelShape *s, int64_t seq_len) {
    int64_t weights = s->d_model * (qkv_width(s) + query_width(s) + up_width(s) + s->d_ff);
    double total = (double)(s->d_model * (sees_images(s) ? patch_width(s) : s->vocab));
    for (int64_t i = 0; i < s->layers; i++) {
        double T = (double)seq_len, W = s->slides[i] ? fmin((double)s->window, T) : T;
        double keys = sees_images(s) ? T : W - W * W / (2 * T);
        total += (double)weights + 2 * keys * (double)query_width(s);
    }
    return 6 * total;
}
