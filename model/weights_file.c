#include "model/weights_file.h"

#define BODY_PREFIX "transformer."
#define HEAD_NAME "lm_head.weight"

static NamedTensor named_param(const Param *p, DType dtype) {
    return named_tensor(p->name, p->stored, p->is_vector, dtype);
}

/* A model that was saved without its head leaves the prefix off every name. Of two tied tensors,
 * either may be the one that was kept. */
static const StoredTensor *find_source(const Safetensors *file, const Model *model,
                                       const Param *p) {
    const StoredTensor *found = safetensors_find(file, p->name);
    if (!found && starts_with(p->name, BODY_PREFIX))
        found = safetensors_find(file, p->name + strlen(BODY_PREFIX));
    if (!found && model->shape.tied && p == model->token_table)
        found = safetensors_find(file, HEAD_NAME);
    return found;
}

/* A file may hold a tied tensor twice. If the copies differ, using either would be a guess. */
static bool check_tied_copy(const Safetensors *file, const StoredTensor *table, Error *err) {
    const StoredTensor *head = safetensors_find(file, HEAD_NAME);
    if (!head || head == table) return true;
    bool same = head->dtype == table->dtype && head->bytes == table->bytes;
    for (int64_t at = 0; same && at < head->bytes;) {
        char a[1 << 15], b[sizeof a];
        int64_t bytes = size_min(sizeof a, head->bytes - at);
        if (!reader_read(file->reader, head->offset + at, a, bytes, err) ||
            !reader_read(file->reader, table->offset + at, b, bytes, err))
            return false;
        same = memcmp(a, b, (size_t)bytes) == 0;
        at += bytes;
    }
    return same || fail(err,
                        "%s: " HEAD_NAME " differs from %s, though config.json ties them; set "
                        "tie_word_embeddings to false",
                        file->reader->path, table->name);
}

/* Old checkpoints store the causal mask beside the weights. */
static bool is_harmless(const char *name) {
    return text_is(name, HEAD_NAME) || ends_with(name, ".attn.bias") ||
           ends_with(name, ".attn.masked_bias");
}

static bool warn_of_unused(const WeightsFile *weights, int64_t sources, Pool *pool, Error *err) {
    const Safetensors *file = &weights->file;
    bool *used = pool_array(pool, file->count, sizeof *used, err);
    if (!used) return false;
    for (int64_t i = 0; i < sources; i++) used[weights->sources[i] - file->tensors] = true;
    int64_t unused = 0;
    const char *example = NULL;
    for (int64_t i = 0; i < file->count; i++)
        if (!used[i] && !is_harmless(file->tensors[i].name))
            unused++, example = file->tensors[i].name;
    if (unused > 0)
        notice("warning: %s holds %s tensors that config.json has no place for, such as %s",
               file->reader->path, show_count(unused).text, example);
    return true;
}

static bool explain_missing_file(const char *folder, Error *err) {
    const char *instead = folder_has(folder, WEIGHTS_FILE ".index.json")
                              ? "weights in several shards"
                          : folder_has(folder, "pytorch_model.bin") ? "pickled weights"
                                                                    : NULL;
    if (!instead)
        return fail(err,
                    "%s has no " WEIGHTS_FILE "; to train its shape from random weights, add "
                    "--from-scratch",
                    folder);
    return fail(err,
                "%s holds %s, which cannot be read; save them as one " WEIGHTS_FILE
                " with transformers' save_pretrained",
                folder, instead);
}

bool weights_file_open(WeightsFile *weights, const Model *model, const char *folder, Pool *pool,
                       Error *err) {
    const Params *params = model->params;
    Safetensors *file = &weights->file;
    Path path;
    if (!path_join(&path, folder, WEIGHTS_FILE, err)) return false;
    if (!path_exists(path.text)) return explain_missing_file(folder, err);
    weights->sources = pool_array(pool, params->count, sizeof(StoredTensor *), err);
    if (!weights->sources || !safetensors_open(file, path.text, pool, err)) return false;
    for (int64_t i = 0; i < params->count; i++) {
        const Param *p = params->all[i];
        NamedTensor wanted = named_param(p, p->stored.dtype);
        const StoredTensor *source = weights->sources[i] = find_source(file, model, p);
        if (!tensor_file_check(file, source, &wanted, err)) return false;
        if (model->shape.tied && p == model->token_table && !check_tied_copy(file, source, err))
            return false;
    }
    return warn_of_unused(weights, params->count, pool, err);
}

bool weights_file_load(const WeightsFile *weights, Model *model, const Staging *staging,
                       Error *err) {
    Params *params = model->params;
    for (int64_t i = 0; i < params->count; i++)
        if (!tensor_file_read(params->all[i]->stored, &weights->file, weights->sources[i], staging,
                              err))
            return false;
    params_changed(params);
    return true;
}

bool weights_file_write(Checksum *written, const Model *model, DType dtype, const char *folder,
                        const Staging *staging, Pool *pool, Error *err) {
    const Params *params = model->params;
    NamedTensor *tensors = pool_array(pool, params->count, sizeof *tensors, err);
    Path path;
    if (!tensors || !path_join(&path, folder, WEIGHTS_FILE, err)) return false;
    for (int64_t i = 0; i < params->count; i++) tensors[i] = named_param(params->all[i], dtype);
    return tensor_file_write(written, path.text, tensors, params->count, staging, pool, err);
}

int64_t weights_file_bytes(const Model *model) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < model->params->count; i++) {
        NamedTensor named = named_param(model->params->all[i], model->params->precision.stored);
        bytes += named_tensor_bytes(&named);
    }
    return bytes;
}
