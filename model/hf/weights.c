#include "model/hf/weights.h"

#include <stdlib.h>

#include "kernels/comm/ranks.h"
#include "model/embedding.h"
#include "model/hf/resize_positions.h"
#include "model/lm_head.h"

NamedTensor named_param(const Param *p, DType dtype) {
    NamedTensor named = named_tensor(p->name, p->master, p->axes, dtype);
    named.first = p->first;
    named.is_copy = p->is_copy;
    return named;
}

/* A model that was saved without its head leaves the prefix off every name. Of two tied tensors,
 * either may be the one that was kept. */
static Source find_source(const Shards *shards, const Model *model, const Param *p) {
    const char *prefix = family_of(&model->shape)->names->body;
    Source found = shards_find(shards, p->name);
    if (!found.tensor && starts_with(p->name, prefix))
        found = shards_find(shards, p->name + strlen(prefix));
    if (!found.tensor && model->shape.tied && p == model->embedding->token_table)
        found = shards_find(shards, HEAD_NAME);
    return found;
}

/* A folder may hold a tied tensor twice. If the copies differ, using either would be a guess. */
static bool check_tied_copy(const Shards *shards, Source table, Error *err) {
    Source head = shards_find(shards, HEAD_NAME);
    if (!head.tensor || !table.tensor || head.tensor == table.tensor) return true;
    bool same =
        head.tensor->dtype == table.tensor->dtype && head.tensor->bytes == table.tensor->bytes;
    for (int64_t at = 0; same && at < head.tensor->bytes;) {
        char a[1 << 15], b[sizeof a];
        int64_t bytes = size_min(sizeof a, head.tensor->bytes - at);
        if (!reader_read(head.file->reader, head.tensor->offset + at, a, bytes, err) ||
            !reader_read(table.file->reader, table.tensor->offset + at, b, bytes, err))
            return false;
        same = memcmp(a, b, (size_t)bytes) == 0;
        at += bytes;
    }
    return same || fail(err,
                        "%s: " HEAD_NAME " differs from %s, though config.json ties them; set "
                        "tie_word_embeddings to false",
                        shards->path, table.tensor->name);
}

/* Heads that are tied, replaced or for another task, and constants that old checkpoints store. */
static bool is_harmless(const char *name) {
    return text_is(name, HEAD_NAME) || starts_with(name, "classifier.") ||
           strstr(name, "pooler.") || ends_with(name, ".attn.bias") ||
           ends_with(name, ".attn.masked_bias") || ends_with(name, ".inv_freq");
}

static bool is_in_a_block(const char *name, const ModelShape *shape) {
    const LayerNames *names = family_of(shape)->names;
    if (starts_with(name, names->body)) name += strlen(names->body);
    return starts_with(name, names->block) &&
           strtoll(name + strlen(names->block), NULL, 10) < shape->layers;
}

/* A block that lost a tensor would no longer compute what it was trained to. */
static bool check_unused(const WeightsFile *weights, const Model *model, Arena *arena, Error *err) {
    int64_t sources = model->params->count;
    const Shards *shards = &weights->shards;
    int64_t unused = 0;
    const char *example = NULL;
    for (const Safetensors *file = shards->files; file < shards->files + shards->count; file++) {
        bool *used = arena_array(arena, file->count, sizeof *used, err);
        if (!used) return false;
        for (const Source *source = weights->sources; source < weights->sources + sources; source++)
            if (source->file == file) used[source->tensor - file->tensors] = true;
        for (int64_t i = 0; i < file->count; i++) {
            if (used[i] || is_harmless(file->tensors[i].name)) continue;
            unused++, example = file->tensors[i].name;
            if (is_in_a_block(example, &model->shape))
                return fail(err,
                            "%s holds %s, which config.json has no place for; mend its model_type "
                            "or its settings for biases, or remove the tensor",
                            shards->path, example);
        }
    }
    if (unused > 0)
        notice("warning: %s holds %s tensors that config.json has no place for, such as %s",
               shards->path, show_count(unused).text, example);
    return true;
}

bool weights_file_lacks_head(ModelMetadata *meta, Arena *arena) {
    Shards shards;
    Error later; /* weights_file_open will report it */
    if (!sees_images(&meta->shape) || !meta->folder ||
        !shards_open(&shards, meta->folder, arena, &later))
        return false;
    meta->shards = shards;
    return !shards_find(&shards, "classifier.weight").tensor;
}

bool weights_file_open(WeightsFile *weights, const Model *model, const ModelMetadata *meta,
                       Arena *arena, Error *err) {
    const Params *params = model->params;
    const Shards *shards = &weights->shards;
    weights->shards = meta->shards;
    weights->sources = arena_array(arena, params->count, sizeof(Source), err);
    if (!weights->sources ||
        (shards->count == 0 && !shards_open(&weights->shards, meta->folder, arena, err)))
        return false;
    const LinearPart *classifier = model->head->classifier.parts;
    ModelShape saved = model->shape;
    if (sees_images(&saved)) shape_set_image_size(&saved, meta->saved_image_size);

    for (int64_t i = 0; i < params->count; i++) {
        const Param *p = params->all[i];
        if (meta->has_new_head && (p == classifier->weight || p == classifier->bias)) continue;
        NamedTensor wanted = named_param(p, p->master.dtype);
        if (p == model->embedding->position_table)
            wanted.stored.shape[wanted.stored.rank - 2] = saved.max_seq_len;
        Source source = weights->sources[i] = find_source(shards, model, p);
        if (!tensor_file_check(source.tensor ? source.file->reader->path : shards->path,
                               source.tensor, &wanted, err))
            return false;
        if (model->shape.tied && p == model->embedding->token_table &&
            !check_tied_copy(shards, source, err))
            return false;
    }
    return check_unused(weights, model, arena, err);
}

static int64_t patches_across(int64_t positions) {
    return llround(sqrt((double)(positions - 1)));
}

/* The table is small, so every host may hold it whole. */
static bool load_regridded(const Param *table, const SharedFile *file, const StoredTensor *saved,
                           const Staging *staging, Arena *arena, Error *err) {
    void *raw = arena_array(arena, saved->bytes, 1, err);
    float *before = arena_array(arena, saved->count, sizeof(float), err);
    float *after = arena_array(arena, table->count, sizeof(float), err);
    if (!raw || !before || !after ||
        !shared_file_end_round(file, shared_file_read(file, saved->offset, raw, saved->bytes, err),
                               err))
        return false;
    int64_t width = table->value.cols, to_side = patches_across(table->count / width),
            from_side = patches_across(saved->count / width);
    dtype_convert(before, DTYPE_F32, raw, saved->dtype, saved->count);
    regrid_positions(after, to_side, before, from_side, width);
    notice("positions  interpolated from %d x %d patches to %d x %d", (int)from_side,
           (int)from_side, (int)to_side, (int)to_side);
    return tensor_upload(table->master, after + table->first, staging, err);
}

/* A Source as rank 0 tells it to the others, without pointers. */
typedef struct {
    int64_t file; /* -1 for none */
    StoredTensor tensor;
} Origin;

static Origin origin_of(const Shards *shards, Source source) {
    if (!source.tensor) return (Origin){-1};
    Origin origin = {source.file - shards->files, *source.tensor};
    origin.tensor.name = NULL;
    return origin;
}

static bool load_file(const Params *params, const Origin *origins, int64_t number,
                      const Reader *reader, const Staging *staging, Error *err) {
    Arena arena = {0};
    SharedFile file;
    bool ok = shared_file_for_reading(&file, reader, &arena, err);
    for (int64_t i = 0; ok && i < params->count; i++) {
        const Param *p = params->all[i];
        const StoredTensor *from = &origins[i].tensor;
        if (origins[i].file != number) continue;
        ok = from->count == p->count
                 ? tensor_file_read(p->master, p->first, &file, from, staging, err)
                 : load_regridded(p, &file, from, staging, &arena, err);
    }
    arena_free(&arena);
    return ok;
}

bool weights_file_load(const WeightsFile *weights, Model *model, int64_t seed,
                       const Staging *staging, Error *err) {
    Params *params = model->params;
    Origin *origins = arena_array(params->arena, params->count, sizeof *origins, err);
    if (!origins) return false;
    for (int64_t i = 0; weights && i < params->count; i++)
        origins[i] = origin_of(&weights->shards, weights->sources[i]);
    if (!ranks_broadcast(origins, params->count * (int64_t)sizeof *origins, 0, err)) return false;
    int64_t last = -1;
    for (int64_t i = 0; i < params->count; i++) {
        if (origins[i].file < 0) param_initialise(params, params->all[i], seed);
        last = size_max(last, origins[i].file);
    }
    for (int64_t n = 0; n <= last; n++)
        if (!load_file(params, origins, n, weights ? weights->shards.files[n].reader : NULL,
                       staging, err))
            return false;
    params_changed(params);
    return true;
}

bool weights_file_write(Checksum *written, const Model *model, DType dtype, const char *folder,
                        const Staging *staging, Arena *arena, Error *err) {
    const Params *params = model->params;
    NamedTensor *tensors = arena_array(arena, params->count, sizeof *tensors, err);
    Path path;
    if (!tensors || !path_join(&path, folder, WEIGHTS_FILE, err)) return false;
    for (int64_t i = 0; i < params->count; i++) tensors[i] = named_param(params->all[i], dtype);
    return tensor_file_write(written, path.text, tensors, params->count, staging, arena, err);
}

int64_t weights_file_bytes(const Model *model) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < model->params->count; i++) {
        NamedTensor named = named_param(model->params->all[i], model->params->precision.master);
        bytes += named_tensor_bytes(&named);
    }
    return bytes;
}
