#include "model/hf/metadata.h"

#include <inttypes.h>
#include <stdio.h>

#include "data/own_files.h"
#include "model/hf/config.h"

#define GENERATION_FILE "generation_config.json"
#define EOS_KEY "eos_token_id"

enum { MAX_GENERATION_FILE = 16 << 20 };

ModelMetadata metadata_for_shape(ModelShape shape) {
    bool reads_bytes = shape.vocab == BYTE_TOKENS && !sees_images(&shape);
    int32_t eos = shape.vocab == BYTE_TOKENS ? 0 : family_of(&shape)->eos; /* no text holds NUL */
    return (ModelMetadata){.shape = shape,
                           .tokenizer = {reads_bytes ? TOKENIZER_BYTES : TOKENIZER_NONE},
                           .end_tokens = {eos},
                           .end_token_count = eos != NO_ID,
                           .begin_token = NO_ID,
                           .pad_token = NO_ID,
                           .recipe = image_recipe_default(shape.image_size, shape.channels),
                           .saved_image_size = shape.image_size,
                           .trained_length = shape.max_seq_len};
}

static bool read_text_metadata(ModelMetadata *meta, Arena *arena, Error *err) {
    const json_t *ours = json_object_get(meta->original, "nibble");
    int64_t trained = json_get_integer(ours, "trained_length", meta->shape.max_seq_len);
    meta->trained_length = size_max(1, size_min(trained, meta->shape.max_seq_len));
    meta->shape.stable_embedding = json_is_true(json_object_get(ours, "stable_embedding"));
    meta->end_token_count = 0;
    Path path;
    if (folder_names(meta->folder, GENERATION_FILE) &&
        !(path_join(&path, meta->folder, GENERATION_FILE, err) &&
          own_file_read(&meta->generation, path.text, MAX_GENERATION_FILE, arena, err)))
        return false;
    meta->chat_date = json_get_integer(ours, "chat_date", 0);
    Tokenizer found;
    if (!tokenizer_read(&found, meta->folder, arena, err)) return false;
    if (json_is_true(json_object_get(ours, "reads_bytes")) && meta->shape.vocab >= BYTE_TOKENS) {
        meta->tokenizer.kind = TOKENIZER_BYTES;
        meta->tokenizer.files[CHAT_TEMPLATE_FILE] = found.files[CHAT_TEMPLATE_FILE];
    } else if (found.kind != TOKENIZER_NONE) {
        meta->tokenizer = found;
    }
    return true;
}

/* Without id2label, transformers has `num_labels` classes, or two, named LABEL_0 and so on. */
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
    if (!sees_images(&shape)) return read_text_metadata(meta, arena, err);
    if (!read_labels(meta, path.text, arena, err) ||
        !image_recipe_read(&meta->recipe, folder, arena, err))
        return false;
    image_recipe_resize(&meta->recipe, shape.image_size);
    return true;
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

static int32_t if_in_vocab(const ModelMetadata *meta, int64_t token) {
    return token >= 0 && token < meta->shape.vocab ? (int32_t)token : NO_ID;
}

void metadata_add_end_token(ModelMetadata *meta, int32_t token) {
    if (token != NO_ID && !metadata_is_end_token(meta, token) &&
        meta->end_token_count < MAX_END_TOKENS)
        meta->end_tokens[meta->end_token_count++] = token;
}

/* The key holds one id or a list. Small test models often name an id outside their vocabulary. */
static bool add_listed(ModelMetadata *meta, const json_t *config, const char *file, Error *err) {
    const json_t *ids = json_get(config, EOS_KEY);
    for (size_t i = 0; ids && i < (json_is_array(ids) ? json_array_size(ids) : 1); i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        if (!json_is_integer(id) || meta->end_token_count == MAX_END_TOKENS)
            return fail(err,
                        EOS_KEY " in the model's %s must be a whole number, or a list of under %d",
                        file, MAX_END_TOKENS);
        metadata_add_end_token(meta, if_in_vocab(meta, json_integer_value(id)));
    }
    return true;
}

/* A chat model often lists more EOS tokens in generation_config.json than in config.json. */
static bool add_configs_end_tokens(ModelMetadata *meta, Arena *arena, Error *err) {
    if (meta->original && !json_object_get(meta->original, EOS_KEY))
        metadata_add_end_token(meta, if_in_vocab(meta, family_of(&meta->shape)->eos));
    if (!add_listed(meta, meta->original, "config.json", err)) return false;
    if (!meta->generation.data) return true;
    const json_t *generation =
        json_parse_object(meta->generation, "the model's " GENERATION_FILE, arena, err);
    return generation && add_listed(meta, generation, GENERATION_FILE, err);
}

/* Runs under --data-rules 1 prefer the model's EOS token to the tokenizer's, fall back on token 0,
 * and ignore damaged files. */
bool special_tokens_resolve(ModelMetadata *meta, Arena *arena, Error *err) {
    Tokenizer *tokenizer = &meta->tokenizer;
    Error later; /* a command that needs the tokenizer will report it */
    bool is_loaded = tokenizer_load(tokenizer, &later), rules_1 = tokenizer->has_first_rules;
    int32_t of_preset = meta->end_token_count > 0 ? meta->end_tokens[0] : NO_ID;
    meta->end_token_count = 0;
    meta->end_tokens[0] = NO_ID;
    if (is_loaded && !rules_1)
        metadata_add_end_token(meta, tokenizer_role_token(tokenizer, EOS_TOKEN));
    metadata_add_end_token(meta, of_preset);
    if (!add_configs_end_tokens(meta, arena, err) && !rules_1) return false;
    if (!is_loaded) return true;

    if (meta->end_token_count == 0) { /* no file names one, so convention decides */
        int32_t usual = tokenizer_end_token(tokenizer);
        if (rules_1) usual = if_in_vocab(meta, usual);
        bool ends_with_0 = usual == NO_ID && (rules_1 || tokenizer_size(tokenizer) == BYTE_TOKENS);
        metadata_add_end_token(meta, ends_with_0 ? 0 : usual);
    }
    meta->begin_token = if_in_vocab(meta, tokenizer_role_token(tokenizer, BOS_TOKEN));
    if (meta->begin_token == NO_ID)
        meta->begin_token = if_in_vocab(meta, tokenizer_opening_token(tokenizer));
    meta->pad_token = if_in_vocab(meta, tokenizer_role_token(tokenizer, PAD_TOKEN));
    return tokenizer_record_use(tokenizer, meta->end_tokens[0], arena, err) || rules_1;
}

/* If the tokenizer has no such token, the file keeps its own, unless that is outside the
 * vocabulary. */
static void set_token(json_t **config, const char *key, int32_t token, const ModelMetadata *meta) {
    if (token != NO_ID)
        json_set_or_drop(config, key, json_integer(token));
    else if (json_get_integer(*config, key, 0) >= meta->shape.vocab)
        json_set_or_drop(config, key, json_null());
}

/* Most families do not train the embedding of pad_token_id, so a checkpoint keeps the id that its
 * run began with. */
static void set_bos_and_pad(json_t **config, const ModelMetadata *meta) {
    set_token(config, "bos_token_id", meta->begin_token, meta);
    if (meta->is_export) set_token(config, "pad_token_id", meta->pad_token, meta);
}

static void write_special_tokens(json_t **config, const ModelMetadata *meta) {
    set_bos_and_pad(config, meta);
    const json_t *first = json_array_get(json_get(*config, EOS_KEY), 0);
    if (json_is_integer(first) && json_integer_value(first) == meta->end_tokens[0]) return;
    if (meta->end_token_count > 0)
        json_set_or_drop(config, EOS_KEY, json_integer(meta->end_tokens[0]));
    else if (!meta->original)
        json_set_or_drop(config, EOS_KEY, json_null()); /* overrides the family's default */
}

/* Writes generation_config.json, if the model came with one or has several EOS tokens. */
static bool write_generation(const ModelMetadata *meta, const char *folder, Arena *arena,
                             Error *err) {
    Bytes file = meta->generation;
    if (!file.data && meta->end_token_count <= 1) return true;
    Error ignored; /* only --data-rules 1 lets a damaged file come this far, and it is replaced */
    const json_t *own =
        file.data ? json_parse_object(file, GENERATION_FILE, arena, &ignored) : NULL;
    json_t *generation = own ? json_deep_copy(own) : json_object();
    set_bos_and_pad(&generation, meta);
    if (meta->end_token_count > 0) {
        json_t *eos = meta->end_token_count == 1 ? json_integer(meta->end_tokens[0]) : json_array();
        for (int i = 0; json_is_array(eos) && i < meta->end_token_count; i++)
            json_append_or_drop(&eos, json_integer(meta->end_tokens[i]));
        json_set_or_drop(&generation, EOS_KEY, eos);
    }
    if (!json_in_arena(generation, arena, err)) return false;
    if (!json_equal(generation, own))
        return json_write_file(folder, GENERATION_FILE, generation, err);
    Path path; /* an unchanged file is passed on byte for byte */
    return path_join(&path, folder, GENERATION_FILE, err) &&
           file_write(path.text, file.data, file.size, err);
}

/* What a preset's config has beside its shape. */
static json_t *new_config(const ModelMetadata *meta) {
    if (sees_images(&meta->shape)) return json_object();
    const char *settings = family_of(&meta->shape)->preset_config;
    json_t *config = json_loads(settings ? settings : "{}", 0, NULL);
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
        write_special_tokens(&config, meta);
    /* transformers reads the second name before version 5, and the first from then on. */
    json_set_or_drop(&config, "dtype", json_string(DTYPES[weights].pytorch_name));
    json_set_or_drop(&config, "torch_dtype", json_string(DTYPES[weights].pytorch_name));
    json_t *ours = json_pack("{s:I, s:I, s:b}", "step", (json_int_t)meta->step, "trained_length",
                             (json_int_t)meta->trained_length, "reads_bytes",
                             meta->tokenizer.kind == TOKENIZER_BYTES);
    if (meta->shape.stable_embedding) json_set_or_drop(&ours, "stable_embedding", json_true());
    if (meta->chat_date > 0 && !meta->is_export)
        json_set_or_drop(&ours, "chat_date", json_integer(meta->chat_date));
    json_set_or_drop(&config, "nibble", ours);
    if (!json_in_arena(config, arena, err) || !json_write_file(folder, "config.json", config, err))
        return false;
    if (sees_images(&meta->shape)) return image_recipe_write(&meta->recipe, folder, arena, err);
    return write_generation(meta, folder, arena, err) &&
           tokenizer_write(&meta->tokenizer, folder, arena, err);
}
