#include "model/hf/export.h"

#include "kernels/comm/ranks.h"
#include "model/embedding.h"

/* Ranks hold shards that may end inside a row, so rank 0 gets whole rows by way of this file. */
#define EMBEDDING_FILE "embedding" PARTIAL_SUFFIX

/* y = (x - mean) * rstd * weight + bias, in place. */
static void normalise_row(float *x, const float *weight, const float *bias, int64_t C, float eps) {
    double mean = 0, variance = 0;
    for (int64_t c = 0; c < C; c++) mean += x[c] / (double)C;
    for (int64_t c = 0; c < C; c++) variance += (x[c] - mean) * (x[c] - mean) / (double)C;
    double rstd = 1 / sqrt(variance + eps);
    for (int64_t c = 0; c < C; c++) x[c] = (float)((x[c] - mean) * rstd * weight[c] + bias[c]);
}

static bool read_row(float *row, const Safetensors *file, const Param *p, int64_t number,
                     Error *err) {
    int64_t bytes = param_cols(p) * (int64_t)sizeof *row;
    return reader_read(file->reader, safetensors_find(file, p->name)->offset + number * bytes, row,
                       bytes, err);
}

/* Overwrites the table in the file of weights. */
static bool normalise_table(const Model *model, const char *weights_path,
                            const char *embedding_path, Arena *arena, Error *err) {
    const Norm *norm = &model->embedding->stable_norm;
    int64_t C = model->shape.d_model;
    float *row = arena_array(arena, 4 * C, sizeof *row, err);
    Safetensors embedding, weights;
    Writer *writer;
    if (!row || !safetensors_open(&embedding, embedding_path, arena, err) ||
        !safetensors_open(&weights, weights_path, arena, err) ||
        !(writer = writer_join(weights_path, arena, err)))
        return false;
    float *weight = row + C, *bias = row + 2 * C, *converted = row + 3 * C;
    if (!read_row(weight, &embedding, norm->weight, 0, err) ||
        !read_row(bias, &embedding, norm->bias, 0, err))
        return false;
    const StoredTensor *table = safetensors_find(&weights, model->embedding->token_table->name);
    int64_t bytes = C * DTYPES[table->dtype].size;
    for (int64_t token = 0; token < model->shape.vocab; token++) {
        if (!read_row(row, &embedding, model->embedding->token_table, token, err)) return false;
        normalise_row(row, weight, bias, C, norm->eps);
        dtype_convert(converted, table->dtype, row, DTYPE_F32, C);
        if (!writer_write_at(writer, table->offset + token * bytes, converted, bytes, err))
            return false;
    }
    return writer_finish(writer, err);
}

static bool write_with_norm_folded(const Model *model, DType dtype, const char *folder,
                                   const Staging *staging, Arena *arena, Error *err) {
    const Params *params = model->params;
    const Norm *norm = &model->embedding->stable_norm;
    const NamedTensor embedding[] = {named_param(model->embedding->token_table, DTYPE_F32),
                                     named_param(norm->weight, DTYPE_F32),
                                     named_param(norm->bias, DTYPE_F32)};
    NamedTensor *tensors = arena_array(arena, params->count, sizeof *tensors, err);
    if (!tensors) return false;
    int64_t count = 0;
    for (int64_t i = 0; i < params->count; i++)
        if (params->all[i] != norm->weight && params->all[i] != norm->bias)
            tensors[count++] = named_param(params->all[i], dtype);
    if (model->shape.tied) {
        tensors[count] = named_param(model->embedding->token_table, dtype);
        tensors[count++].stored.name = HEAD_NAME;
    }
    Path weights_path, embedding_path;
    Checksum unused;
    if (!path_join(&weights_path, folder, WEIGHTS_FILE, err) ||
        !path_join(&embedding_path, folder, EMBEDDING_FILE, err) ||
        !tensor_file_write(&unused, weights_path.text, tensors, count, staging, arena, err) ||
        !tensor_file_write(&unused, embedding_path.text, embedding, COUNT(embedding), staging,
                           arena, err))
        return false;
    if (ranks()->rank != 0) return true;
    Arena files = {0}; /* a network file system keeps a file that is removed while it is open */
    bool ok = normalise_table(model, weights_path.text, embedding_path.text, &files, err);
    arena_free(&files);
    return ok && path_remove(embedding_path.text, err);
}

bool export_write(const Model *model, const ModelMetadata *meta, DType dtype, const char *folder,
                  const Staging *staging, Arena *arena, Error *err) {
    bool folds = model->shape.stable_embedding;
    ModelMetadata exported = *meta;
    exported.is_export = true;
    exported.shape.tied = meta->shape.tied && !folds;
    exported.shape.stable_embedding = false;
    Checksum unused;
    return (folds ? write_with_norm_folded(model, dtype, folder, staging, arena, err)
                  : weights_file_write(&unused, model, dtype, folder, staging, arena, err)) &&
           (ranks()->rank != 0 || metadata_write(&exported, dtype, folder, arena, err));
}
