#include "model/hf/config.h"

#include <inttypes.h>
#include <stddef.h>

#include "data/images/recipe.h"
#include "data/shards.h"

#define AT(field) offsetof(ModelShape, field)
#define FIELD(type, shape, offset)                                                                 \
    (*(type *)((char *)(shape) + (offset))) // NOLINT(bugprone-macro-parentheses)

enum { UNUSED = -1, DERIVED = 0, MAX_PATCH = 256 };

// clang-format off
static const struct {
    const char *key, *gpt2_key; /* GPT-2 has names of its own, and also takes most of the usual ones */
    size_t offset;
    int64_t limit, fallback[FAMILY_COUNT];
} SIZES[] = {
    {"num_hidden_layers", "n_layer", AT(layers), MAX_LAYERS, {12, 32, 32, 12}},
    {"hidden_size", "n_embd", AT(d_model), MAX_WIDTH, {768, 4096, 4096, 768}},
    {"num_attention_heads", "n_head", AT(heads), MAX_WIDTH, {12, 32, 32, 12}},
    {"num_key_value_heads", NULL, AT(kv_heads), MAX_WIDTH, {UNUSED, DERIVED, DERIVED, UNUSED}},
    {"head_dim", NULL, AT(head_size), MAX_WIDTH, {UNUSED, DERIVED, DERIVED, UNUSED}},
    {"n_inner", NULL, AT(d_ff), MAX_HIDDEN, {DERIVED, UNUSED, UNUSED, UNUSED}},
    {"intermediate_size", NULL, AT(d_ff), MAX_HIDDEN, {UNUSED, 11008, 22016, 3072}},
    {"vocab_size", NULL, AT(vocab), MAX_VOCAB, {50257, 32000, 151936, UNUSED}},
    {"max_position_embeddings", "n_positions", AT(max_seq_len), MAX_CONTEXT, {1024, 2048, 32768, UNUSED}},
    {"image_size", NULL, AT(image_size), MAX_IMAGE_SIDE, {UNUSED, UNUSED, UNUSED, 224}},
    {"patch_size", NULL, AT(patch_size), MAX_PATCH, {UNUSED, UNUSED, UNUSED, 16}},
    {"num_channels", NULL, AT(channels), 3, {UNUSED, UNUSED, UNUSED, 3}},
};

enum { GPT2 = 1 << FAMILY_GPT2, LLAMA = 1 << FAMILY_LLAMA, QWEN2 = 1 << FAMILY_QWEN2, VIT = 1 << FAMILY_VIT };

static const struct {
    const char *key;
    int families;
    size_t offset;
} SWITCHES[] = {
    {"tie_word_embeddings", GPT2 | LLAMA | QWEN2, AT(tied)},
    {"attention_bias", LLAMA, AT(qkv_bias)},
    {"attention_bias", LLAMA, AT(attention_out_bias)},
    {"mlp_bias", LLAMA, AT(mlp_bias)},
    {"qkv_bias", VIT, AT(qkv_bias)},
};

/* Switches that must be absent or have this value. */
static const struct {
    const char *key;
    bool value;
} FIXED_SWITCHES[] = {
    {"scale_attn_weights", true},
    {"scale_attn_by_inverse_layer_idx", false},
    {"add_cross_attention", false},
    {"use_sliding_window", false},
    {"rope_interleaved", false},
    {"is_causal", true},
};

/* The first name of each activation is the one that nibble writes. */
static const struct {
    const char *name;
    Activation activation;
} ACTIVATIONS[] = {
    {"gelu_new", GELU_TANH}, {"gelu_pytorch_tanh", GELU_TANH}, {"gelu_fast", GELU_TANH},
    {"gelu", GELU_EXACT}, {"silu", SILU}, {"swish", SILU},
};

static const char *const EPS_KEYS[FAMILY_COUNT] = {"layer_norm_epsilon", "rms_norm_eps", "rms_norm_eps", "layer_norm_eps"};
// clang-format on

static const char *activation_key(const ModelShape *shape) {
    return shape->family == FAMILY_GPT2 ? "activation_function" : "hidden_act";
}

static const char *own_key(const ModelShape *shape, int64_t row) {
    return shape->family == FAMILY_GPT2 && SIZES[row].gpt2_key ? SIZES[row].gpt2_key
                                                               : SIZES[row].key;
}

static bool check_supported(const json_t *config, Error *err) {
    for (int64_t i = 0; i < COUNT(FIXED_SWITCHES); i++) {
        const json_t *value = json_get(config, FIXED_SWITCHES[i].key);
        if (value && value != json_boolean(FIXED_SWITCHES[i].value))
            return fail(err, "%s is supported only when %s", FIXED_SWITCHES[i].key,
                        FIXED_SWITCHES[i].value ? "true" : "false");
    }
    if (json_get(config, "quantization_config") ||
        json_object_size(json_get(config, "pruned_heads")))
        return fail(err, "quantization_config and pruned_heads are not supported");
    const char *problem = json_get_text(config, "problem_type", NULL);
    if (problem && !text_is(problem, "single_label_classification"))
        return fail(err, "problem_type is %s, and only single_label_classification is supported",
                    problem);
    const json_t *layers = json_get(config, "layer_types");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *type = json_string_value(json_array_get(layers, i));
        if (!type || !text_is(type, "full_attention"))
            return fail(err, "layer_types is supported only when all are full_attention");
    }
    return true;
}

static bool read_sizes(ModelShape *shape, const json_t *config, Error *err) {
    for (int64_t i = 0; i < COUNT(SIZES); i++) {
        int64_t fallback = SIZES[i].fallback[shape->family];
        if (fallback == UNUSED) continue;
        const char *key = json_get(config, SIZES[i].key) ? SIZES[i].key : own_key(shape, i);
        const json_t *value = json_get(config, key);
        if (json_array_size(value) == 2 &&
            json_equal(json_array_get(value, 0), json_array_get(value, 1)))
            value = json_array_get(value, 0); /* a square, given as its two sides */
        int64_t size = json_integer_value(value);
        if (value && (size < 1 || size > SIZES[i].limit))
            return fail(err, "%s must be a whole number from 1 to %" PRId64, key, SIZES[i].limit);
        FIELD(int64_t, shape, SIZES[i].offset) = value ? size : fallback;
    }

    bool is_gpt2 = shape->family == FAMILY_GPT2;
    if (shape->head_size == DERIVED && shape->d_model % shape->heads != 0)
        return fail(err, is_gpt2 ? "n_embd must be a multiple of n_head"
                                 : "hidden_size must be a multiple of num_attention_heads");
    if (shape->head_size == DERIVED) shape->head_size = shape->d_model / shape->heads;
    if (shape->kv_heads == DERIVED) shape->kv_heads = shape->heads;
    if (shape->d_ff == DERIVED) shape->d_ff = 4 * shape->d_model;
    if (shape->heads % shape->kv_heads != 0)
        return fail(err, "num_attention_heads must be a multiple of num_key_value_heads");
    if (query_width(shape) > MAX_WIDTH)
        return fail(err, "num_attention_heads times head_dim must be at most %d", MAX_WIDTH);
    if (family_of(shape)->rotary && shape->head_size % 2 != 0)
        return fail(err, "head_dim must be even, since RoPE rotates pairs");
    if (!sees_images(shape)) return true;
    if (shape->channels == 2) return fail(err, "num_channels must be 1 or 3");
    if (shape->image_size < shape->patch_size)
        return fail(err, "image_size is less than patch_size");
    shape_set_image_size(shape, shape->image_size);
    return true;
}

/* Leaves *number as it is if the key is absent. */
static bool read_number(double *number, const json_t *config, const char *key, double least,
                        double most, Error *err) {
    const json_t *value = json_get(config, key);
    if (value) *number = json_is_number(value) ? json_number_value(value) : NAN;
    return (*number >= least && *number <= most) ||
           fail(err, "%s must be a number from %g to %g", key, least, most);
}

/* transformers 5 keeps all of RoPE in rope_parameters; 4 has rope_theta and rope_scaling. */
static bool read_rope(RopeConfig *r, const json_t *config, int64_t context, Error *err) {
    const json_t *rope = json_get(config, "rope_scaling");
    if (!rope || (json_is_object(rope) && json_object_size(rope) == 0))
        rope = json_get(config, "rope_parameters");
    if (rope && !json_is_object(rope))
        return fail(err, "rope_scaling and rope_parameters must be objects");
    double fraction = 1;
    if (!read_number(&r->theta, config, "rope_theta", 1, 1e30, err) ||
        !read_number(&r->theta, rope, "rope_theta", 1, 1e30, err) ||
        !read_number(&fraction, config, "partial_rotary_factor", 0, 1, err) ||
        !read_number(&fraction, rope, "partial_rotary_factor", 0, 1, err))
        return false;
    if (fraction != 1) return fail(err, "partial_rotary_factor is supported only when 1");

    const char *type = json_get_text(rope, "rope_type", json_get_text(rope, "type", "default"));
    if (text_is(type, "default")) return true;
    if (!text_is(type, "linear") && !text_is(type, "llama3"))
        return fail(err, "rope_type is %s, and only default, linear and llama3 are supported",
                    type);
    r->factor = NAN; /* the factor has no default */
    if (!read_number(&r->factor, rope, "factor", 1, 1e9, err)) return false;
    if (text_is(type, "linear")) return true;
    r->context = (double)context;
    return read_number(&r->context, rope, "original_max_position_embeddings", 1, MAX_CONTEXT,
                       err) &&
           read_number(&r->context, config, "original_max_position_embeddings", 1, MAX_CONTEXT,
                       err) &&
           read_number(&r->few_turns, rope, "low_freq_factor", 1e-9, 1e9, err) &&
           read_number(&r->many_turns, rope, "high_freq_factor", r->few_turns * (1 + 1e-6), 1e10,
                       err);
}

static bool read_shape(ModelShape *shape, const json_t *config, Error *err) {
    const char *type = json_get_text(config, "model_type", "missing");
    Family family = 0;
    while (family < FAMILY_COUNT && !text_is(type, FAMILIES[family].type)) family++;
    if (family == FAMILY_COUNT)
        return fail(err, "model_type is %s, and only gpt2, llama, qwen2 and vit are supported",
                    type);
    *shape = shape_of_family(family);
    if (!check_supported(config, err) || !read_sizes(shape, config, err)) return false;

    for (int64_t i = 0; i < COUNT(SWITCHES); i++) {
        const json_t *value = json_get(config, SWITCHES[i].key);
        if (!value || !(SWITCHES[i].families & 1 << family)) continue;
        if (!json_is_boolean(value)) return fail(err, "%s must be true or false", SWITCHES[i].key);
        FIELD(bool, shape, SWITCHES[i].offset) = json_is_true(value);
    }
    const char *key = activation_key(shape), *name = json_get_text(config, key, "no name");
    int64_t row = 0;
    while (row < COUNT(ACTIVATIONS) && !text_is(name, ACTIVATIONS[row].name)) row++;
    if (row < COUNT(ACTIVATIONS))
        shape->activation = ACTIVATIONS[row].activation;
    else if (json_get(config, key))
        return fail(err, "%s is %s, and only gelu, gelu_new and silu are supported", key, name);
    if (!read_number(&shape->norm_eps, config, EPS_KEYS[family], 1e-30, 1, err)) return false;

    if (!family_of(shape)->rotary) return true;
    int64_t padding = json_get_integer(config, "pad_token_id", NO_ID);
    if (padding < 0 && json_is_integer(json_get(config, "pad_token_id")))
        padding += shape->vocab; /* PyTorch counts a negative index from the end */
    if (padding >= 0 && padding < shape->vocab) shape->padding = (int32_t)padding;
    return read_rope(&shape->rope, config, shape->max_seq_len, err);
}

bool hf_config_read(ModelShape *shape, const json_t *config, const char *path, Error *err) {
    return read_shape(shape, config, err) || fail(err, "%s: %s", path, err->message);
}

bool hf_config_check_inference(const ModelShape *shape, const json_t *config, const char *folder,
                               Error *err) {
    static const char *const windows[] = {"sliding_window", "attention_chunk_size"};
    /* Qwen2 has a switch for its window, and layer_types overrules both keys. */
    bool reads_windows =
        !sees_images(shape) && shape->family != FAMILY_QWEN2 && !json_get(config, "layer_types");
    for (int64_t i = 0; reads_windows && i < COUNT(windows); i++)
        if (json_get_integer(config, windows[i], shape->max_seq_len) < shape->max_seq_len)
            return fail(err,
                        "%s/config.json: %s is not supported; set it to null to attend to the "
                        "whole context",
                        folder, windows[i]);
    if (json_get_integer(config, "num_kv_shared_layers", 0) != 0)
        return fail(err, "%s/config.json: num_kv_shared_layers is supported only when 0", folder);
    if (!text_is(json_get_text(config, "transformers_weights", WEIGHTS_FILE), WEIGHTS_FILE))
        return fail(err,
                    "%s/config.json: transformers_weights is not supported; remove it, and name "
                    "that file " WEIGHTS_FILE,
                    folder);
    return !folder_has(folder, "adapter_config.json") ||
           fail(err,
                "%s holds a PEFT adapter, which nibble cannot apply; merge it into the weights, or "
                "remove adapter_config.json to use the base model",
                folder);
}

void hf_config_write(json_t **config, const ModelShape *shape) {
    const FamilyTraits *family = family_of(shape);
    json_set_or_drop(config, "model_type", json_string(family->type));
    json_set_or_drop(config, "architectures", json_pack("[s]", family->class_name));
    for (int64_t i = 0; i < COUNT(SIZES); i++)
        if (SIZES[i].fallback[shape->family] != UNUSED)
            json_set_or_drop(config, own_key(shape, i),
                             json_integer(FIELD(int64_t, shape, SIZES[i].offset)));
    for (int64_t i = 0; i < COUNT(SWITCHES); i++)
        if (SWITCHES[i].families & 1 << shape->family)
            json_set_or_drop(config, SWITCHES[i].key,
                             json_boolean(FIELD(bool, shape, SWITCHES[i].offset)));
    for (int64_t i = 0; i < COUNT(ACTIVATIONS) && !json_get(*config, activation_key(shape)); i++)
        if (ACTIVATIONS[i].activation == shape->activation)
            json_set_or_drop(config, activation_key(shape), json_string(ACTIVATIONS[i].name));
    json_set_or_drop(config, EPS_KEYS[shape->family], json_real(shape->norm_eps));
    if (!family->rotary) return;

    const RopeConfig *r = &shape->rope; /* in the layout that transformers 4 and 5 both read */
    json_t *scaling =
        r->factor == 1 && r->context == 0 ? json_null()
        : r->context == 0
            ? json_pack("{s:s, s:f}", "rope_type", "linear", "factor", r->factor)
            : json_pack("{s:s, s:f, s:f, s:f, s:I}", "rope_type", "llama3", "factor", r->factor,
                        "low_freq_factor", r->few_turns, "high_freq_factor", r->many_turns,
                        "original_max_position_embeddings", (json_int_t)r->context);
    json_object_del(*config, "rope_parameters");
    json_set_or_drop(config, "rope_theta", json_real(r->theta));
    json_set_or_drop(config, "rope_scaling", scaling);
    json_set_or_drop(config, "pad_token_id",
                     shape->padding == NO_ID ? json_null() : json_integer(shape->padding));
}
