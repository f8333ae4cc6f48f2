/* RoPE in config.json. transformers 5 keeps it all in rope_parameters, and 4 has rope_theta and
 * rope_scaling. Where the layers that slide have a RoPE of their own, 5 has an object for each type
 * of layer, and 4 has rope_local_base_freq. */
#include "model/hf/layer_config.h"
#include "model/hf/setting.h"

#define CONTEXT_KEY "original_max_position_embeddings"

static const char *const SCALINGS[] = {[ROPE_UNSCALED] = "default",
                                       [ROPE_LINEAR] = "linear",
                                       [ROPE_LLAMA3] = "llama3",
                                       [ROPE_YARN] = "yarn"};

/* YaRN's paper scales q and k by this, with a weight of 1. */
static double yarn_gain(double factor, double weight) {
    return 0.1 * weight * log(factor) + 1;
}

/* As in transformers, a beta or an mscale of 0 counts as absent. */
static bool read_yarn(RopeConfig *r, const json_t *rope, Error *err) {
    double mscale = 0, divisor = 0;
    r->truncates = !json_is_null(json_object_get(rope, "truncate"));
    if (!read_number(&r->few_turns, rope, "beta_slow", 0, 1e9, err) ||
        !read_number(&r->many_turns, rope, "beta_fast", 0, 1e9, err) ||
        !read_number(&mscale, rope, "mscale", 0, 100, err) ||
        !read_number(&divisor, rope, "mscale_all_dim", 0, 100, err) ||
        !read_switch(&r->truncates, rope, "truncate", err))
        return false;
    if (r->theta == 1) return fail(err, "rope_theta must be over 1 for yarn");
    if (r->few_turns == 0) r->few_turns = 1;
    if (r->many_turns == 0) r->many_turns = 32;
    r->attention_factor = mscale > 0 && divisor > 0
                              ? yarn_gain(r->factor, mscale) / yarn_gain(r->factor, divisor)
                              : yarn_gain(r->factor, 1);
    return read_number(&r->attention_factor, rope, "attention_factor", 0, 1e3, err);
}

/* Reads one object of settings, which may be NULL. `outer` may overrule its original context. */
static bool read_rope(RopeConfig *r, const json_t *rope, const json_t *outer, int64_t max_seq_len,
                      Error *err) {
    if (rope && !json_is_object(rope))
        return fail(err, "rope_scaling and rope_parameters must be objects");
    double fraction = 1;
    if (!read_number(&r->theta, rope, "rope_theta", 1, 1e30, err) ||
        !read_number(&fraction, rope, "partial_rotary_factor", 0, 1, err))
        return false;
    if (fraction != 1) return fail(err, "partial_rotary_factor is supported only when 1");

    const char *type = json_get_text(rope, "rope_type", json_get_text(rope, "type", "default"));
    int row = 0;
    while (row < COUNT(SCALINGS) && !text_is(type, SCALINGS[row])) row++;
    if (row == COUNT(SCALINGS))
        return fail(err, "rope_type is %s, and only default, linear, llama3 and yarn are supported",
                    type);
    r->scaling = (RopeScaling)row;
    if (r->scaling == ROPE_UNSCALED) return true;

    r->factor = NAN;
    if (r->scaling != ROPE_LINEAR) {
        r->context = (double)max_seq_len;
        if (!read_number(&r->context, rope, CONTEXT_KEY, 1, MAX_CONTEXT, err) ||
            !read_number(&r->context, outer, CONTEXT_KEY, 1, MAX_CONTEXT, err))
            return false;
    }
    if (r->scaling == ROPE_YARN && json_is_null(json_object_get(rope, "factor")))
        r->factor = (double)max_seq_len / r->context;
    if (!read_number(&r->factor, rope, "factor", 1, 1e9, err)) return false;
    if (r->scaling == ROPE_YARN) return read_yarn(r, rope, err);
    if (r->scaling == ROPE_LINEAR && r->factor == 1) r->scaling = ROPE_UNSCALED;
    return r->scaling != ROPE_LLAMA3 ||
           (read_number(&r->few_turns, rope, "low_freq_factor", 1e-9, 1e9, err) &&
            read_number(&r->many_turns, rope, "high_freq_factor", r->few_turns * (1 + 1e-6), 1e10,
                        err));
}

/* transformers merges rope_scaling into the full layers' settings, whose rope_type starts as
 * "default". So here the old key `type` would have no effect, and neither has `truncate`. */
static bool read_two_ropes(ModelShape *shape, const json_t *config, Error *err) {
    const json_t *both = json_get(config, "rope_parameters");
    const json_t *full = json_get(both, FULL_ATTENTION),
                 *scaling = json_get(config, "rope_scaling");
    size_t known = (json_object_get(both, FULL_ATTENTION) != NULL) +
                   (json_object_get(both, SLIDING_ATTENTION) != NULL);
    if (both && (!json_is_object(both) || json_object_size(both) > known))
        return fail(err, "rope_parameters may hold only " FULL_ATTENTION " and " SLIDING_ATTENTION);
    if (scaling && both)
        return fail(err, "rope_scaling beside rope_parameters is not supported; move its settings "
                         "into rope_parameters." FULL_ATTENTION);
    if (json_get(scaling, "type") && !json_get(scaling, "rope_type"))
        return fail(err,
                    "rope_scaling has a type, which transformers ignores; rename it rope_type");
    if (!read_number(&shape->local_rope.theta, config, "rope_local_base_freq", 1, 1e30, err) ||
        !read_rope(&shape->rope, scaling ? scaling : full, NULL, shape->max_seq_len, err) ||
        !read_rope(&shape->local_rope, json_get(both, SLIDING_ATTENTION), NULL, shape->max_seq_len,
                   err))
        return false;
    for (int i = 0; i < 2; i++) {
        const RopeConfig *r = i ? &shape->local_rope : &shape->rope;
        if (r->scaling == ROPE_YARN && !r->truncates)
            return fail(err, "truncate is supported only when true, for %s",
                        family_of(shape)->title);
    }
    return true;
}

/* Despite its name, no_rope_layers has a 1 for each layer that has RoPE. */
static bool read_skipping_layers(ModelShape *shape, const json_t *config, Error *err) {
    int64_t interval = family_of(shape)->no_rope_interval;
    if (interval == 0) return true;
    const json_t *list = json_get(config, "no_rope_layers");
    if (!list && !read_integer(&interval, config, "no_rope_layer_interval", 1, INT32_MAX, err))
        return false;
    for (int64_t i = 0; i < shape->layers; i++) {
        const json_t *has_rope = json_array_get(list, (size_t)i);
        if (list && !json_is_integer(has_rope))
            return fail(err, "no_rope_layers must be a list with a 0 or a 1 for each layer");
        shape->skips_rope[i] = list ? json_integer_value(has_rope) == 0 : (i + 1) % interval == 0;
    }
    return true;
}

bool hf_rope_read(ModelShape *shape, const json_t *config, Error *err) {
    if (!family_of(shape)->rotary) return true;
    double fraction = 1;
    if (!read_skipping_layers(shape, config, err) ||
        !read_number(&shape->rope.theta, config, "rope_theta", 1, 1e30, err) ||
        !read_number(&fraction, config, "partial_rotary_factor", 0, 1, err))
        return false;
    if (fraction != 1) return fail(err, "partial_rotary_factor is supported only when 1");
    if (shape->local_rope.theta > 0) return read_two_ropes(shape, config, err);

    const json_t *rope = json_get(config, "rope_scaling");
    if (!rope || (json_is_object(rope) && json_object_size(rope) == 0))
        rope = json_get(config, "rope_parameters");
    if (json_get(rope, FULL_ATTENTION) || json_get(rope, SLIDING_ATTENTION))
        return fail(err, "rope_parameters for each type of layer are not supported, for %s",
                    family_of(shape)->title);
    return read_rope(&shape->rope, rope, config, shape->max_seq_len, err);
}

/* All of a RoPE's settings but its theta. */
static json_t *scaling_settings(const RopeConfig *r) {
    json_t *settings = json_pack("{s:s}", "rope_type", SCALINGS[r->scaling]);
    if (r->scaling == ROPE_UNSCALED) return settings;
    json_set_or_drop(&settings, "factor", json_real(r->factor));
    if (r->scaling == ROPE_LINEAR) return settings;
    bool is_yarn = r->scaling == ROPE_YARN;
    json_set_or_drop(&settings, is_yarn ? "beta_slow" : "low_freq_factor", json_real(r->few_turns));
    json_set_or_drop(&settings, is_yarn ? "beta_fast" : "high_freq_factor",
                     json_real(r->many_turns));
    json_set_or_drop(&settings, CONTEXT_KEY, json_integer((json_int_t)r->context));
    if (is_yarn && r->attention_factor != yarn_gain(r->factor, 1))
        json_set_or_drop(&settings, "attention_factor", json_real(r->attention_factor));
    if (is_yarn && !r->truncates) json_set_or_drop(&settings, "truncate", json_false());
    return settings;
}

static json_t *all_settings(const RopeConfig *r) {
    json_t *settings = scaling_settings(r);
    json_set_or_drop(&settings, "rope_theta", json_real(r->theta));
    return settings;
}

/* Writes the layout that transformers 4 and 5 both read, unless only 5 has one for this RoPE. */
void hf_rope_write(json_t **config, const ModelShape *shape) {
    const RopeConfig *r = &shape->rope, *local = &shape->local_rope;
    if (!family_of(shape)->rotary) return;
    if (family_of(shape)->no_rope_interval > 0) {
        json_t *list = json_array();
        for (int64_t i = 0; i < shape->layers; i++)
            json_append_or_drop(&list, json_integer(!shape->skips_rope[i]));
        json_set_or_drop(config, "no_rope_layers", list);
    }
    if (local->scaling != ROPE_UNSCALED) {
        json_set_or_drop(config, "rope_parameters",
                         json_pack("{s:o, s:o}", FULL_ATTENTION, all_settings(r), SLIDING_ATTENTION,
                                   all_settings(local)));
        return;
    }
    json_object_del(*config, "rope_parameters");
    json_set_or_drop(config, "rope_theta", json_real(r->theta));
    json_set_or_drop(config, "rope_scaling",
                     r->scaling == ROPE_UNSCALED ? json_null() : scaling_settings(r));
    if (local->theta > 0) json_set_or_drop(config, "rope_local_base_freq", json_real(local->theta));
}
