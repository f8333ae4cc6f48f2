/* The embedding gives each position its first vector:
 *
 *  1. Look up the token's row in a table. An image model projects a patch of pixels instead.
 *  2. Add the position's row from a second table, unless the model uses RoPE.
 *  3. Apply dropout, if the run has any. */
#include "model/embedding.h"

/* A stable embedding (arXiv 2110.02861) puts a LayerNorm after the lookup. */
static void tokens_forward(Stream *s, const Embedding *e, Tensor x, const Batch *batch) {
    Tensor rows = e->stable_norm.weight ? e->looked_up : x;
    s->run->embedding_forward(s, rows, e->token_table->value, batch->tokens, NO_TENSOR);
    if (e->stable_norm.weight) norm_forward(s, &e->stable_norm, x, rows);
    if (e->scale != 1) s->run->scale(s, x, x, e->scale, NULL);
}

static void lookup_backward(Stream *s, Param *table, Tensor dy, Tensor ids, int32_t padding) {
    if (!table->frozen) s->run->embedding_backward(s, param_gradient(table), dy, ids, padding);
}

static void tokens_backward(Stream *s, const Embedding *e, Tensor dx, const Batch *batch) {
    Tensor drows = e->stable_norm.weight ? e->dlooked_up : dx;
    if (e->scale != 1) s->run->scale(s, dx, dx, e->scale, NULL);
    if (e->stable_norm.weight)
        norm_backward(s, &e->stable_norm, drows, OVERWRITE_DX, dx, e->looked_up);
    lookup_backward(s, e->token_table, drows, batch->tokens, e->padding);
}

/* Position 0 of an image is the class token, a learned vector that stands for no patch. A stride of
 * 0 reads the one row again for each sample. */
static void set_class_rows(Stream *s, Tensor x, Tensor row, const Batch *batch) {
    s->run->convert(s, rows_at_position(x, batch, 0),
                    (Tensor){row.data, row.dtype, batch->size, row.cols, 0});
}

static void patches_forward(Stream *s, const Embedding *e, Tensor x, const Batch *batch) {
    linear_forward(s, &e->patch_proj, x, batch->patches);
    set_class_rows(s, x, e->class_token->value, batch);
}

static void patches_backward(Stream *s, const Embedding *e, Tensor dx, const Batch *batch) {
    s->run->sum_rows(s, param_gradient(e->class_token), rows_at_position(dx, batch, 0));
    set_class_rows(s, dx, e->zeros, batch); /* forward discarded the projection of these rows */
    linear_backward(s, &e->patch_proj, NO_TENSOR, dx, batch->patches);
}

/* Dropout's backward pass applies the same mask as its forward pass. */
static void dropout_in_place(Stream *s, Tensor x, const Batch *batch) {
    Dropout mask = batch_dropout(batch, 0, DROP_EMBEDDING, batch->length * x.cols);
    if (mask.rate > 0) s->run->dropout(s, x, x, NO_TENSOR, mask);
}

void embedding_forward(Stream *s, const Embedding *e, Tensor x, const Batch *batch) {
    Param *positions = e->position_table;
    (e->token_table ? tokens_forward : patches_forward)(s, e, x, batch);
    if (positions) s->run->embedding_forward(s, x, positions->value, batch->positions, x);
    dropout_in_place(s, x, batch);
}

void embedding_backward(Stream *s, const Embedding *e, Tensor dx, const Batch *batch) {
    dropout_in_place(s, dx, batch);
    if (e->position_table) lookup_backward(s, e->position_table, dx, batch->positions, NO_ID);
    (e->token_table ? tokens_backward : patches_backward)(s, e, dx, batch);
}

void embedding_declare(ModelBuilder *b, Embedding *e) {
    const ModelShape *shape = b->shape;
    const char *tokens = b->names->tokens, *positions = b->names->positions;
    int64_t C = shape->d_model, V = shape->vocab, T = shape->max_seq_len, P = shape->patch_size;
    Init normal = {.std = INIT_STD};
    e->unit = declare_unit(b, ROLE_INPUT);
    e->padding = shape->padding;
    if (sees_images(shape)) {
        e->class_token = declare_param(b, "embeddings.cls_token", "", 1, C, normal);
        e->position_table = declare_param(b, positions, "", T, C, normal);
        linear_declare(b, &e->patch_proj, tokens, patch_width(shape), C, INIT_STD, true);
        if (b->failed) return;
        /* In files the two tables have a batch axis, and the projection is a convolution. */
        e->class_token->axes = (Axes){3, {1, 1, C}};
        e->position_table->axes = (Axes){3, {1, T, C}};
        e->patch_proj.parts->weight->axes = (Axes){4, {C, shape->channels, P, P}};
        return;
    }
    e->scale = family_of(shape)->scales_embedding ? (float)sqrt((double)C) : 1;
    e->token_table = declare_param(b, tokens, ".weight", V, C, normal);
    if (shape->stable_embedding && !b->failed) {
        /* As in bitsandbytes, whose table also has Xavier's std, but is drawn uniformly. */
        e->token_table->init.std = sqrtf(2 / (float)(V + C));
        e->token_table->keeps_fp32_state = true;
        e->stable_norm = (Norm){LAYER_NORM, .eps = 1e-5f};
        Init gain = {.mean = 1 / e->scale}; /* so that the stream starts with a variance of 1 */
        e->stable_norm.weight = declare_param(b, tokens, ".norm.weight", 0, C, gain);
        e->stable_norm.bias = declare_param(b, tokens, ".norm.bias", 0, C, (Init){0});
    }
    if (positions) e->position_table = declare_param(b, positions, ".weight", T, C, normal);
}

void embedding_reserve(ModelBuilder *b, Embedding *e) {
    int64_t C = b->shape->d_model;
    if (b->params->precision.master == DTYPE_BF16) /* as transformers rounds it */
        e->scale = bf16_to_float(bf16_nearest(e->scale));
    if (e->class_token)
        memory_tensor(b->memory, &e->zeros, "zeros", PLACE_DEVICE, USE_OTHER,
                      b->params->precision.compute, 1, C);
    if (!e->stable_norm.weight) return;
    reserve_activation(b, &e->looked_up, "the tokens' embeddings", C);
    norm_reserve(b, &e->stable_norm);
    reserve_gradient(b, &e->dlooked_up, SCRATCH_NORMED, C);
}
