/* Sliding windows in config.json. sliding_window is their size. layer_types lists the layers that
 * have one, and without that list the family's rule decides. */
#include "model/hf/layer_config.h"
#include "model/hf/setting.h"

static bool read_layer_types(ModelShape *shape, const json_t *types, Error *err) {
    bool may_slide = family_of(shape)->sliding != SLIDE_NEVER;
    if (shape->window > 0 && (int64_t)json_array_size(types) != shape->layers)
        return fail(err, "layer_types must be a list with an entry for each layer");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        if (type && text_is(type, FULL_ATTENTION)) continue;
        if (!may_slide || !type || !text_is(type, SLIDING_ATTENTION))
            return fail(err, "layer_types is supported only when all are " FULL_ATTENTION "%s",
                        may_slide ? " or " SLIDING_ATTENTION : "");
        if ((int64_t)i < shape->layers) shape->slides[i] = true;
    }
    return true;
}

static bool apply_rule(ModelShape *shape, const json_t *config, Error *err) {
    SlidingRule rule = family_of(shape)->sliding;
    int64_t n = family_of(shape)->sliding_n;
    if (rule != SLIDE_BUT_EACH_NTH && shape->window == 0) return true;
    if ((rule == SLIDE_FROM_NTH &&
         !read_integer(&n, config, "max_window_layers", 0, INT32_MAX, err)) ||
        (rule == SLIDE_BUT_EACH_NTH &&
         !read_integer(&n, config, "sliding_window_pattern", 1, INT32_MAX, err)))
        return false;
    for (int64_t i = 0; i < shape->layers; i++)
        shape->slides[i] = rule == SLIDE_FROM_NTH       ? i >= n
                           : rule == SLIDE_BUT_EACH_NTH ? (i + 1) % n != 0
                           : rule == SLIDE_WITHOUT_ROPE ? shape->skips_rope[i]
                                                        : rule == SLIDE_ALWAYS;
    return true;
}

bool hf_windows_read(ModelShape *shape, const json_t *config, Error *err) {
    const Family *family = family_of(shape);
    const char *switch_key = family->keys.uses_window;
    if (family->sliding == SLIDE_NEVER && json_is_true(json_get(config, "use_sliding_window")))
        return fail(err, "use_sliding_window is supported only when false, for %s", family->title);

    bool is_on = family->sliding != SLIDE_NEVER && !switch_key;
    if (!read_switch(&is_on, config, switch_key, err)) return false;
    if (!is_on || json_is_null(json_object_get(config, "sliding_window"))) shape->window = 0;
    if (is_on && !read_integer(&shape->window, config, "sliding_window", 1, MAX_CONTEXT, err))
        return false;

    const json_t *types = json_get(config, "layer_types");
    if (!(types ? read_layer_types(shape, types, err) : apply_rule(shape, config, err)))
        return false;
    for (int64_t i = 0; i < shape->layers; i++)
        if (shape->slides[i] && shape->window == 0)
            return fail(err,
                        "layer %" PRId64 " has " SLIDING_ATTENTION ", so set %s, or layer_types", i,
                        is_on ? "sliding_window" : switch_key);
    return true;
}

void hf_windows_write(json_t **config, const ModelShape *shape) {
    const Family *family = family_of(shape);
    const char *switch_key = family->keys.uses_window;
    if (family->sliding == SLIDE_NEVER || (switch_key && shape->window == 0)) return;
    if (switch_key) json_set_or_drop(config, switch_key, json_true());
    json_set_or_drop(config, "sliding_window",
                     shape->window > 0 ? json_integer(shape->window) : json_null());

    /* With this list, transformers would load a Mistral model as another class. */
    bool needs_list = family->sliding != SLIDE_ALWAYS;
    for (int64_t i = 0; i < shape->layers; i++)
        needs_list |= shape->slides[i] != (shape->window > 0);
    if (!needs_list) return;
    json_t *types = json_array();
    for (int64_t i = 0; i < shape->layers; i++)
        json_append_or_drop(&types,
                            json_string(shape->slides[i] ? SLIDING_ATTENTION : FULL_ATTENTION));
    json_set_or_drop(config, "layer_types", types);
}
