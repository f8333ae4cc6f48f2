#include "model/card.h"

#include <inttypes.h>
#include <stddef.h>

#include "base/sizes.h"

#define GENERATION_FILE "generation_config.json"

enum { LARGEST_GENERATION_FILE = 16 << 20, GPT2_END_TOKEN = 50256 /* if the config is silent */ };

/* The sizes in config.json. One that is missing has the value that transformers would give it. */
static const struct {
    const char *key, *alias;
    size_t offset;
    int64_t fallback, limit;
} SIZES[] = {
    {"n_layer", "num_hidden_layers", offsetof(ModelShape, layers), 12, MAX_LAYERS},
    {"n_embd", "hidden_size", offsetof(ModelShape, width), 768, MAX_WIDTH},
    {"n_head", "num_attention_heads", offsetof(ModelShape, heads), 12, MAX_WIDTH},
    {"n_inner", NULL, offsetof(ModelShape, hidden), 0, MAX_HIDDEN},
    {"vocab_size", NULL, offsetof(ModelShape, vocab), 50257, MAX_VOCAB},
    {"n_positions", "max_position_embeddings", offsetof(ModelShape, context), 1024, MAX_CONTEXT},
};

/* Switches that must be absent or have this value. */
static const struct {
    const char *key;
    bool value;
} FIXED_SWITCHES[] = {
    {"scale_attn_weights", true},
    {"scale_attn_by_inverse_layer_idx", false},
    {"add_cross_attention", false},
};

/* A member, where null counts as absent. */
static const json_t *member(const json_t *config, const char *key) {
    const json_t *value = key ? json_object_get(config, key) : NULL;
    return json_is_null(value) ? NULL : value;
}

static bool check_supported(const json_t *config, const char *path, Error *err) {
    const char *type = json_get_text(config, "model_type", "missing");
    if (!text_is(type, "gpt2"))
        return fail(err, "%s: model_type is %s, and only gpt2 is supported", path, type);
    const char *activation = member(config, "activation_function")
                                 ? json_get_text(config, "activation_function", "no name")
                                 : "gelu_new";
    if (!text_is(activation, "gelu_new") && !text_is(activation, "gelu_pytorch_tanh") &&
        !text_is(activation, "gelu_fast"))
        return fail(
            err, "%s: activation_function is %s, and only GELU's tanh form (gelu_new) is supported",
            path, activation);
    for (int64_t i = 0; i < COUNT(FIXED_SWITCHES); i++) {
        const json_t *value = member(config, FIXED_SWITCHES[i].key);
        if (value && value != json_boolean(FIXED_SWITCHES[i].value))
            return fail(err, "%s: %s is supported only when %s", path, FIXED_SWITCHES[i].key,
                        FIXED_SWITCHES[i].value ? "true" : "false");
    }
    if (member(config, "quantization_config") || json_object_size(member(config, "pruned_heads")))
        return fail(err, "%s: quantization_config and pruned_heads are not supported", path);
    return true;
}

static bool read_shape(ModelShape *shape, const json_t *config, const char *path, Error *err) {
    for (int64_t i = 0; i < COUNT(SIZES); i++) {
        const char *key = member(config, SIZES[i].alias) ? SIZES[i].alias : SIZES[i].key;
        int64_t size = json_get_integer(config, key, 0);
        if (member(config, key) && (size < 1 || size > SIZES[i].limit))
            return fail(err, "%s: %s must be a whole number from 1 to %" PRId64, path, key,
                        SIZES[i].limit);
        *(int64_t *)((char *)shape + SIZES[i].offset) = size ? size : SIZES[i].fallback;
    }
    if (shape->hidden == 0) shape->hidden = 4 * shape->width;
    if (shape->width % shape->heads != 0)
        return fail(err, "%s: n_embd must be a multiple of n_head", path);

    const json_t *eps = member(config, "layer_norm_epsilon");
    const json_t *tied = member(config, "tie_word_embeddings");
    if (eps && !(json_number_value(eps) >= 1e-30 && json_number_value(eps) <= 1))
        return fail(err, "%s: layer_norm_epsilon must be a small positive number", path);
    if (tied && !json_is_boolean(tied))
        return fail(err, "%s: tie_word_embeddings must be true or false", path);
    shape->norm_eps = eps ? json_number_value(eps) : 1e-5;
    shape->tied = !json_is_false(tied);
    return true;
}

/* One id or a list. An id beyond the vocabulary, which small test models often have, ends nothing.
 */
static void read_end_tokens(ModelCard *card, const json_t *ids) {
    size_t count = json_is_array(ids) ? json_array_size(ids) : 1;
    card->end_token_count = 0;
    for (size_t i = 0; i < count && card->end_token_count < MAX_END_TOKENS; i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        int64_t token = json_is_integer(id) ? json_integer_value(id) : ids ? -1 : GPT2_END_TOKEN;
        if (token >= 0 && token < card->shape.vocab)
            card->end_tokens[card->end_token_count++] = (int32_t)token;
    }
    if (card->end_token_count == 0) card->end_tokens[0] = 0;
}

/* Bytes end with NUL, which no text holds. GPT-2's vocabulary ends with its end token. */
ModelCard card_for_shape(ModelShape shape) {
    bool bytes = shape.vocab == BYTE_TOKENS;
    return (ModelCard){.shape = shape,
                       .tokenizer = {bytes ? TOKENIZER_BYTES : TOKENIZER_NONE},
                       .end_tokens = {bytes ? 0 : (int32_t)shape.vocab - 1},
                       .end_token_count = 1,
                       .trained_length = shape.context};
}

bool card_read(ModelCard *card, const char *folder, Pool *pool, Error *err) {
    Path path;
    ModelShape shape = {0};
    if (!path_join(&path, folder, "config.json", err)) return false;
    const json_t *config = json_read_object(path.text, pool, err);
    if (!config || !check_supported(config, path.text, err) ||
        !read_shape(&shape, config, path.text, err))
        return false;
    *card = card_for_shape(shape);
    card->original = config;
    card->folder = pool_format(pool, err, "%s", folder);
    if (!card->folder) return false;
    read_end_tokens(card, json_object_get(config, "eos_token_id"));
    if (!path_join(&path, folder, GENERATION_FILE, err) ||
        (path_exists(path.text) &&
         !file_read(&card->generation, path.text, LARGEST_GENERATION_FILE, pool, err)))
        return false;

    const json_t *ours = json_object_get(config, "nibble");
    int64_t trained = json_get_integer(ours, "trained_length", shape.context);
    card->trained_length = size_max(1, size_min(trained, shape.context));
    card->step = json_get_integer(ours, "step", 0);
    if (json_is_true(json_object_get(ours, "reads_bytes")) && shape.vocab >= BYTE_TOKENS) {
        card->tokenizer.kind = TOKENIZER_BYTES;
        return true;
    }
    Tokenizer found;
    if (!tokenizer_read(&found, folder, pool, err)) return false;
    if (found.kind != TOKENIZER_NONE) card->tokenizer = found;
    return true;
}

static json_t *new_config(const ModelCard *card) {
    int end = card->end_tokens[0];
    return json_pack("{s:s, s:s, s:f, s:f, s:f, s:f, s:i, s:i}", "model_type", "gpt2",
                     "activation_function", "gelu_new", "attn_pdrop", 0., "embd_pdrop", 0.,
                     "resid_pdrop", 0., "initializer_range", 0.02, "bos_token_id", end,
                     "eos_token_id", end);
}

static bool write_generation(Bytes file, const char *folder, Error *err) {
    Path path;
    return !file.data || (path_join(&path, folder, GENERATION_FILE, err) &&
                          file_write(path.text, file.data, file.size, err));
}

bool card_write(const ModelCard *card, DType weights, const char *folder, Pool *pool, Error *err) {
    const ModelShape *shape = &card->shape;
    json_t *config = card->original ? json_deep_copy(card->original) : new_config(card);
    json_set_or_drop(&config, "architectures", json_pack("[s]", "GPT2LMHeadModel"));
    for (int64_t i = 0; i < COUNT(SIZES); i++) {
        int64_t size = *(const int64_t *)((const char *)shape + SIZES[i].offset);
        json_set_or_drop(&config, SIZES[i].key, json_integer(size));
    }
    json_set_or_drop(&config, "layer_norm_epsilon", json_real(shape->norm_eps));
    json_set_or_drop(&config, "tie_word_embeddings", json_boolean(shape->tied));
    /* transformers reads the second name before version 5, and the first from then on. */
    json_set_or_drop(&config, "dtype", json_string(DTYPES[weights].pytorch_name));
    json_set_or_drop(&config, "torch_dtype", json_string(DTYPES[weights].pytorch_name));
    json_set_or_drop(&config, "nibble",
                     json_pack("{s:I, s:I, s:b}", "step", (json_int_t)card->step, "trained_length",
                               (json_int_t)card->trained_length, "reads_bytes",
                               card->tokenizer.kind == TOKENIZER_BYTES));
    return json_in_pool(config, pool, err) && json_write_file(folder, "config.json", config, err) &&
           write_generation(card->generation, folder, err) &&
           tokenizer_write(&card->tokenizer, folder, pool, err);
}

bool card_is_end_token(const ModelCard *card, int32_t token) {
    for (int i = 0; i < card->end_token_count; i++)
        if (card->end_tokens[i] == token) return true;
    return false;
}
