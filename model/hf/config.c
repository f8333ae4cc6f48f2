#include "model/hf/config.h"

#include <stddef.h>
#include <stdio.h>

#include "data/images/recipe.h"
#include "data/shards.h"
#include "model/hf/layer_config.h"
#include "model/hf/setting.h"

/* A member of ModelShape, and the member of ConfigKeys that has the same name. */
typedef struct {
    size_t value, key;
} Member;

#define FIELD(type, object, offset)                                                                \
    (*(type *)((char *)(object) + (offset))) // NOLINT(bugprone-macro-parentheses)

enum { DERIVED = 0, MAX_PATCH = 256 };

// clang-format off
#define MEMBER(name) {offsetof(ModelShape, name), offsetof(ConfigKeys, name)}

static const struct {
    Member member;
    int64_t limit;
    const char *usual_key; /* transformers takes this before a family's own key */
    bool null_derives;     /* null means "from the other sizes", and not "the default" */
} SIZES[] = {
    {MEMBER(layers),       MAX_LAYERS, "num_hidden_layers"},
    {MEMBER(d_model),      MAX_WIDTH,  "hidden_size"},
    {MEMBER(heads),        MAX_WIDTH,  "num_attention_heads"},
    {MEMBER(kv_heads),     MAX_WIDTH,  .null_derives = true},
    {MEMBER(head_size),    MAX_WIDTH,  .null_derives = true},
    {MEMBER(d_ff),         MAX_HIDDEN},
    {MEMBER(vocab),        MAX_VOCAB},
    {MEMBER(max_seq_len),  MAX_CONTEXT, "max_position_embeddings"},
    {MEMBER(image_size),   MAX_IMAGE_SIDE},
    {MEMBER(patch_size),   MAX_PATCH},
    {MEMBER(channels),     3},
    {MEMBER(query_scalar), MAX_WIDTH},
};

static const Member SWITCHES[] = {
    MEMBER(tied), MEMBER(qkv_bias), MEMBER(attention_out_bias), MEMBER(mlp_bias),
};

/* Switches that must be absent or have this value. */
static const struct {
    const char *key;
    bool value;
} FIXED_SWITCHES[] = {
    {"scale_attn_weights", true},
    {"scale_attn_by_inverse_layer_idx", false},
    {"add_cross_attention", false},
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
// clang-format on

static const char *key_of(const ModelShape *shape, Member member) {
    return FIELD(const char *, &family_of(shape)->keys, member.key);
}

static bool refuse_type(const json_t *config, const char *type, Error *err) {
    const char *inner = json_get_text(json_get(config, "text_config"), "model_type", "");
    if (family_find(inner))
        return fail(err,
                    "model_type is %s, which is multimodal; use a model of type %s, such as this "
                    "one's language model saved on its own as a %s",
                    type, inner, family_find(inner)->class_name);
    bool has_experts = json_get(config, "num_experts") || json_get(config, "num_local_experts") ||
                       json_get(config, "n_routed_experts");
    char types[256] = "";
    for (const Family *f = FAMILIES; f->type; f++)
        snprintf(types + strlen(types), sizeof types - strlen(types), "%s%s",
                 f == FAMILIES ? ""
                 : f[1].type   ? ", "
                               : " and ",
                 f->type);
    return fail(err, "model_type is %s, %sand only %s are supported", type,
                has_experts ? "a mixture of experts, " : "", types);
}

static bool check_supported(const ConfigKeys *keys, const json_t *config, Error *err) {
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
    if (json_object_size(json_get(config, "per_layer_config")))
        return fail(err, "per_layer_config is not supported");
    for (int64_t i = 0; i < COUNT(keys->refused); i++) {
        const json_t *value = setting(config, keys->refused[i]);
        if (value && !json_is_false(value))
            return fail(err, "%s is supported only when null or false", keys->refused[i]);
    }
    return true;
}

static bool read_sizes(ModelShape *shape, const json_t *config, Error *err) {
    for (int64_t i = 0; i < COUNT(SIZES); i++) {
        const char *key = key_of(shape, SIZES[i].member);
        if (!key) continue;
        if (setting(config, SIZES[i].usual_key)) key = SIZES[i].usual_key;
        int64_t *size = &FIELD(int64_t, shape, SIZES[i].member.value);
        if (SIZES[i].null_derives && json_is_null(json_object_get(config, key))) *size = DERIVED;
        const json_t *value = json_get(config, key);
        if (!value) continue;
        if (json_array_size(value) == 2 &&
            json_equal(json_array_get(value, 0), json_array_get(value, 1)))
            value = json_array_get(value, 0); /* a square, given as its two sides */
        *size = json_integer_value(value);
        if (*size < 1 || *size > SIZES[i].limit)
            return fail(err, "%s must be a whole number from 1 to %" PRId64, key, SIZES[i].limit);
    }

    const ConfigKeys *keys = &family_of(shape)->keys;
    if (shape->head_size == DERIVED && shape->d_model % shape->heads != 0)
        return fail(err, "%s must be a multiple of %s", keys->d_model, keys->heads);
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

static bool read_activation(ModelShape *shape, const json_t *config, Error *err) {
    const char *key = family_of(shape)->keys.activation;
    const char *name = json_get_text(config, key, "no name");
    int64_t row = 0;
    while (row < COUNT(ACTIVATIONS) && !text_is(name, ACTIVATIONS[row].name)) row++;
    if (row < COUNT(ACTIVATIONS)) shape->activation = ACTIVATIONS[row].activation;
    return row < COUNT(ACTIVATIONS) || !json_get(config, key) ||
           fail(err, "%s is %s, and only gelu, gelu_new and silu are supported", key, name);
}

static void read_padding(ModelShape *shape, const json_t *config) {
    const char *key = family_of(shape)->keys.padding;
    const json_t *value = key ? json_object_get(config, key) : NULL;
    int64_t padding = value ? NO_ID : shape->padding;
    if (json_is_integer(value)) {
        padding = json_integer_value(value);
        if (padding < 0) padding += shape->vocab; /* PyTorch counts a negative index from the end */
    }
    shape->padding = padding >= 0 && padding < shape->vocab ? (int32_t)padding : NO_ID;
}

static bool read_shape(ModelShape *shape, const json_t *config, Error *err) {
    const char *type = json_get_text(config, "model_type", "missing");
    const Family *family = family_find(type);
    if (!family) return refuse_type(config, type, err);
    *shape = shape_of_family(family);
    if (!check_supported(&family->keys, config, err) || !read_sizes(shape, config, err))
        return false;
    for (const Member *m = SWITCHES; m < SWITCHES + COUNT(SWITCHES); m++)
        if (!read_switch(&FIELD(bool, shape, m->value), config, key_of(shape, *m), err))
            return false;
    read_padding(shape, config);
    return read_activation(shape, config, err) &&
           read_number(&shape->norm_eps, config, family->keys.norm_eps, 1e-30, 1, err) &&
           hf_rope_read(shape, config, err) && hf_windows_read(shape, config, err);
}

bool hf_config_read(ModelShape *shape, const json_t *config, const char *path, Error *err) {
    return read_shape(shape, config, err) || fail(err, "%s: %s", path, err->message);
}

bool hf_config_check_inference(const ModelShape *shape, const json_t *config, const char *folder,
                               Error *err) {
    static const char *const windows[] = {"sliding_window", "attention_chunk_size"};
    /* transformers' KV cache obeys these keys in any family. But layer_types overrules them, and
     * most families that have windows fill that list in themselves. */
    SlidingRule rule = family_of(shape)->sliding;
    bool reads_windows = !sees_images(shape) && !json_get(config, "layer_types") &&
                         (rule == SLIDE_NEVER || (rule == SLIDE_ALWAYS && shape->window == 0));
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
    const Family *family = family_of(shape);
    const ConfigKeys *keys = &family->keys;
    json_set_or_drop(config, "model_type", json_string(family->type));
    json_set_or_drop(config, "architectures", json_pack("[s]", family->class_name));
    for (int64_t i = 0; i < COUNT(SIZES); i++)
        if (key_of(shape, SIZES[i].member))
            json_set_or_drop(config, key_of(shape, SIZES[i].member),
                             json_integer(FIELD(int64_t, shape, SIZES[i].member.value)));
    for (const Member *m = SWITCHES; m < SWITCHES + COUNT(SWITCHES); m++)
        if (key_of(shape, *m))
            json_set_or_drop(config, key_of(shape, *m), json_boolean(FIELD(bool, shape, m->value)));
    for (int64_t i = 0; i < COUNT(ACTIVATIONS) && !json_get(*config, keys->activation); i++)
        if (ACTIVATIONS[i].activation == shape->activation)
            json_set_or_drop(config, keys->activation, json_string(ACTIVATIONS[i].name));
    json_set_or_drop(config, keys->norm_eps, json_real(shape->norm_eps));
    hf_rope_write(config, shape);
    hf_windows_write(config, shape);
    if (keys->padding)
        json_set_or_drop(config, keys->padding,
                         shape->padding == NO_ID ? json_null() : json_integer(shape->padding));
}
