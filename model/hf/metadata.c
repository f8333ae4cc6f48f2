#include "model/hf/metadata.h"

#include <inttypes.h>
#include <stdio.h>

#include "data/own_files.h"
#include "model/hf/config.h"
#include "model/hf/special_tokens.h"

enum { LARGEST_GENERATION_FILE = 16 << 20 };

/* Bytes end with NUL, which no text holds. The published vocabularies are the presets'. */
static int32_t usual_end_token(const ModelShape *shape) {
    enum { LLAMA3_VOCAB = 128256, LLAMA3_END = 128001, LLAMA2_END = 2 };
    if (shape->vocab == BYTE_TOKENS) return 0;
    if (shape->family == FAMILY_GPT2) return (int32_t)shape->vocab - 1;
    return shape->vocab == LLAMA3_VOCAB ? LLAMA3_END : LLAMA2_END;
}

ModelCard card_for_shape(ModelShape shape) {
    bool reads_bytes = shape.vocab == BYTE_TOKENS && !sees_images(&shape);
    return (ModelCard){.shape = shape,
                       .tokenizer = {reads_bytes ? TOKENIZER_BYTES : TOKENIZER_NONE},
                       .end_tokens = {usual_end_token(&shape)},
                       .end_token_count = 1,
                       .begin_token = NO_ID,
                       .pad_token = NO_ID,
                       .recipe = image_recipe_default(shape.image_size, shape.channels),
                       .saved_image_size = shape.image_size,
                       .trained_length = shape.context};
}

static bool read_generation(ModelCard *card, Pool *pool, Error *err) {
    Path path;
    return !folder_names(card->folder, GENERATION_FILE) ||
           (path_join(&path, card->folder, GENERATION_FILE, err) &&
            own_file_read(&card->generation, path.text, LARGEST_GENERATION_FILE, pool, err));
}

static bool read_text_side(ModelCard *card, Pool *pool, Error *err) {
    const json_t *ours = json_object_get(card->original, "nibble");
    int64_t trained = json_get_integer(ours, "trained_length", card->shape.context);
    card->trained_length = size_max(1, size_min(trained, card->shape.context));
    card->shape.stable_embedding = json_is_true(json_object_get(ours, "stable_embedding"));
    card->end_token_count = 0;
    if (!read_generation(card, pool, err)) return false;
    if (json_is_true(json_object_get(ours, "reads_bytes")) && card->shape.vocab >= BYTE_TOKENS) {
        card->tokenizer.kind = TOKENIZER_BYTES;
        return true;
    }
    Tokenizer found;
    if (!tokenizer_read(&found, card->folder, pool, err)) return false;
    if (found.kind != TOKENIZER_NONE) card->tokenizer = found;
    return true;
}

/* Without names, transformers has `num_labels` classes, or two, and calls them LABEL_0 and
 * so on. */
static bool read_labels(ModelCard *card, const char *path, Pool *pool, Error *err) {
    const json_t *names = json_object_get(card->original, "id2label");
    int64_t count = json_object_size(names) ? (int64_t)json_object_size(names)
                                            : json_get_integer(card->original, "num_labels", 2);
    if (count < 1 || count > MAX_CLASSES)
        return fail(err, "%s: num_labels must be a whole number from 1 to %d", path, MAX_CLASSES);
    for (int64_t i = 0; i < count; i++) {
        char unnamed[32];
        snprintf(unnamed, sizeof unnamed, "LABEL_%" PRId64, i);
        const char *name = json_object_size(names)
                               ? json_get_text(names, unnamed + strlen("LABEL_"), NULL)
                               : unnamed;
        if (!name) return fail(err, "%s: id2label has no name for class %" PRId64, path, i);
        if (!strings_add(&card->labels, name, pool, err)) return false;
    }
    card->shape.vocab = count;
    return true;
}

bool card_read(ModelCard *card, const char *folder, Pool *pool, Error *err) {
    Path path;
    ModelShape shape;
    if (!path_join(&path, folder, "config.json", err)) return false;
    const json_t *config = json_read_object(path.text, pool, err);
    if (!config || !hf_config_read(&shape, config, path.text, err)) return false;
    *card = card_for_shape(shape);
    card->original = config;
    card->step = json_get_integer(json_object_get(config, "nibble"), "step", 0);
    if (!(card->folder = pool_format(pool, err, "%s", folder))) return false;
    if (!sees_images(&shape)) return read_text_side(card, pool, err);
    if (!read_labels(card, path.text, pool, err) ||
        !image_recipe_read(&card->recipe, folder, pool, err))
        return false;
    image_recipe_resize(&card->recipe, shape.image_size);
    return true;
}

/* What a preset's config has beside its shape. Dropout is a run's setting, not a model's. */
static json_t *new_config(const ModelCard *card) {
    if (sees_images(&card->shape)) return json_object();
    json_t *config = card->shape.family != FAMILY_GPT2
                         ? json_object()
                         : json_pack("{s:f, s:f, s:f, s:f}", "attn_pdrop", 0., "embd_pdrop", 0.,
                                     "resid_pdrop", 0., "initializer_range", 0.02);
    json_t *end = card->end_token_count > 0 ? json_integer(card->end_tokens[0]) : json_null();
    json_set_or_drop(&config, "bos_token_id", end); /* unless the tokenizer has its own */
    return config;
}

static void write_labels(json_t **config, const Strings *labels) {
    json_t *names = json_object(), *numbers = json_object();
    for (int64_t i = 0; i < labels->count; i++) {
        char number[32];
        snprintf(number, sizeof number, "%" PRId64, i);
        json_set_or_drop(&names, number, json_string(labels->items[i]));
        json_set_or_drop(&numbers, labels->items[i], json_integer(i));
    }
    json_object_del(*config, "num_labels");
    json_set_or_drop(config, "id2label", names);
    json_set_or_drop(config, "label2id", numbers);
}

bool card_write(const ModelCard *card, DType weights, const char *folder, Pool *pool, Error *err) {
    json_t *config = card->original ? json_deep_copy(card->original) : new_config(card);
    hf_config_write(&config, &card->shape);
    if (sees_images(&card->shape))
        write_labels(&config, &card->labels);
    else
        special_tokens_set_config(&config, card);
    /* transformers reads the second name before version 5, and the first from then on. */
    json_set_or_drop(&config, "dtype", json_string(DTYPES[weights].pytorch_name));
    json_set_or_drop(&config, "torch_dtype", json_string(DTYPES[weights].pytorch_name));
    json_t *ours = json_pack("{s:I, s:I, s:b}", "step", (json_int_t)card->step, "trained_length",
                             (json_int_t)card->trained_length, "reads_bytes",
                             card->tokenizer.kind == TOKENIZER_BYTES);
    if (card->shape.stable_embedding) json_set_or_drop(&ours, "stable_embedding", json_true());
    json_set_or_drop(&config, "nibble", ours);
    if (!json_in_pool(config, pool, err) || !json_write_file(folder, "config.json", config, err))
        return false;
    if (sees_images(&card->shape)) return image_recipe_write(&card->recipe, folder, pool, err);
    return special_tokens_write_generation(card, folder, pool, err) &&
           tokenizer_write(&card->tokenizer, folder, pool, err);
}

void card_set_labels(ModelCard *card, Strings labels) {
    card->labels = labels;
    card->shape.vocab = labels.count;
    card->has_new_head = true;
}

bool card_is_end_token(const ModelCard *card, int32_t token) {
    for (int i = 0; i < card->end_token_count; i++)
        if (card->end_tokens[i] == token) return true;
    return false;
}
