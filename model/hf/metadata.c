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

ModelMetadata metadata_for_shape(ModelShape shape) {
    bool reads_bytes = shape.vocab == BYTE_TOKENS && !sees_images(&shape);
    return (ModelMetadata){.shape = shape,
                           .tokenizer = {reads_bytes ? TOKENIZER_BYTES : TOKENIZER_NONE},
                           .end_tokens = {usual_end_token(&shape)},
                           .end_token_count = 1,
                           .begin_token = NO_ID,
                           .pad_token = NO_ID,
                           .recipe = image_recipe_default(shape.image_size, shape.channels),
                           .saved_image_size = shape.image_size,
                           .trained_length = shape.max_seq_len};
}

static bool read_generation(ModelMetadata *meta, Arena *arena, Error *err) {
    Path path;
    return !folder_names(meta->folder, GENERATION_FILE) ||
           (path_join(&path, meta->folder, GENERATION_FILE, err) &&
            own_file_read(&meta->generation, path.text, LARGEST_GENERATION_FILE, arena, err));
}

static bool read_text_side(ModelMetadata *meta, Arena *arena, Error *err) {
    const json_t *ours = json_object_get(meta->original, "nibble");
    int64_t trained = json_get_integer(ours, "trained_length", meta->shape.max_seq_len);
    meta->trained_length = size_max(1, size_min(trained, meta->shape.max_seq_len));
    meta->shape.stable_embedding = json_is_true(json_object_get(ours, "stable_embedding"));
    meta->end_token_count = 0;
    if (!read_generation(meta, arena, err)) return false;
    if (json_is_true(json_object_get(ours, "reads_bytes")) && meta->shape.vocab >= BYTE_TOKENS) {
        meta->tokenizer.kind = TOKENIZER_BYTES;
        return true;
    }
    Tokenizer found;
    if (!tokenizer_read(&found, meta->folder, arena, err)) return false;
    if (found.kind != TOKENIZER_NONE) meta->tokenizer = found;
    return true;
}

/* Without names, transformers has `num_labels` classes, or two, and calls them LABEL_0 and
 * so on. */
static bool read_labels(ModelMetadata *meta, const char *path, Arena *arena, Error *err) {
    const json_t *names = json_object_get(meta->original, "id2label");
    int64_t count = json_object_size(names) ? (int64_t)json_object_size(names)
                                            : json_get_integer(meta->original, "num_labels", 2);
    if (count < 1 || count > MAX_CLASSES)
        return fail(err, "%s: num_labels must be a whole number from 1 to %d", path, MAX_CLASSES);
    for (int64_t i = 0; i < count; i++) {
        char unnamed[32];
        snprintf(unnamed, sizeof unnamed, "LABEL_%" PRId64, i);
        const char *name = json_object_size(names)
                               ? json_get_text(names, unnamed + strlen("LABEL_"), NULL)
                               : unnamed;
        if (!name) return fail(err, "%s: id2label has no name for class %" PRId64, path, i);
        if (!strings_add(&meta->labels, name, arena, err)) return false;
    }
    meta->shape.vocab = count;
    return true;
}

bool metadata_read(ModelMetadata *meta, const char *folder, Arena *arena, Error *err) {
    Path path;
    ModelShape shape;
    if (!path_join(&path, folder, "config.json", err)) return false;
    const json_t *config = json_read_object(path.text, arena, err);
    if (!config || !hf_config_read(&shape, config, path.text, err)) return false;
    *meta = metadata_for_shape(shape);
    meta->original = config;
    meta->step = json_get_integer(json_object_get(config, "nibble"), "step", 0);
    if (!(meta->folder = arena_format(arena, err, "%s", folder))) return false;
    if (!sees_images(&shape)) return read_text_side(meta, arena, err);
    if (!read_labels(meta, path.text, arena, err) ||
        !image_recipe_read(&meta->recipe, folder, arena, err))
        return false;
    image_recipe_resize(&meta->recipe, shape.image_size);
    return true;
}

/* What a preset's config has beside its shape. Dropout is a run's setting, not a model's. */
static json_t *new_config(const ModelMetadata *meta) {
    if (sees_images(&meta->shape)) return json_object();
    json_t *config = meta->shape.family != FAMILY_GPT2
                         ? json_object()
                         : json_pack("{s:f, s:f, s:f, s:f}", "attn_pdrop", 0., "embd_pdrop", 0.,
                                     "resid_pdrop", 0., "initializer_range", 0.02);
    json_t *end = meta->end_token_count > 0 ? json_integer(meta->end_tokens[0]) : json_null();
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

bool metadata_write(const ModelMetadata *meta, DType weights, const char *folder, Arena *arena,
                    Error *err) {
    json_t *config = meta->original ? json_deep_copy(meta->original) : new_config(meta);
    hf_config_write(&config, &meta->shape);
    if (sees_images(&meta->shape))
        write_labels(&config, &meta->labels);
    else
        special_tokens_set_config(&config, meta);
    /* transformers reads the second name before version 5, and the first from then on. */
    json_set_or_drop(&config, "dtype", json_string(DTYPES[weights].pytorch_name));
    json_set_or_drop(&config, "torch_dtype", json_string(DTYPES[weights].pytorch_name));
    json_t *ours = json_pack("{s:I, s:I, s:b}", "step", (json_int_t)meta->step, "trained_length",
                             (json_int_t)meta->trained_length, "reads_bytes",
                             meta->tokenizer.kind == TOKENIZER_BYTES);
    if (meta->shape.stable_embedding) json_set_or_drop(&ours, "stable_embedding", json_true());
    json_set_or_drop(&config, "nibble", ours);
    if (!json_in_arena(config, arena, err) || !json_write_file(folder, "config.json", config, err))
        return false;
    if (sees_images(&meta->shape)) return image_recipe_write(&meta->recipe, folder, arena, err);
    return special_tokens_write_generation(meta, folder, arena, err) &&
           tokenizer_write(&meta->tokenizer, folder, arena, err);
}

void metadata_set_labels(ModelMetadata *meta, Strings labels) {
    meta->labels = labels;
    meta->shape.vocab = labels.count;
    meta->has_new_head = true;
}

bool metadata_is_end_token(const ModelMetadata *meta, int32_t token) {
    for (int i = 0; i < meta->end_token_count; i++)
        if (meta->end_tokens[i] == token) return true;
    return false;
}
