/*     text:   x = dropout(token_table[token] + position_table[position])
 *     image:  x = dropout((class_token, or projection(patch)) + position_table[position])
 *
 * A stable embedding puts a LayerNorm around token_table[token].
 * A rotary model has no position table. The class token is position 0, and stands for no patch: it
 * gathers from the others whatever the head will need. */
#include "model/embedding.h"

#include "model/block.h"

static Dropout embedding_dropout(const Model *model, const Batch *batch) {
    return batch_dropout(batch, 0, SITE_EMBEDDING, batch->length * model->shape.d_model);
}

/* A stride of 0 reads the one row again for each sample. */
static void set_class_rows(Stream *s, const Batch *batch, Tensor x, Tensor row) {
    s->run->convert(s, rows_at_position(x, batch, 0),
                    (Tensor){row.data, row.dtype, batch->size, row.cols, 0});
}

void embedding_unit_forward(Model *model, const Batch *batch, Tensor x) {
    Stream *s = model->params->stream;
    if (model->class_token) {
        linear_forward(s, &model->projection, x, batch->patches, NO_TENSOR);
        set_class_rows(s, batch, x, model->class_token->value);
    } else if (model->shape.stable_embedding) {
        lookup_forward(s, model->token_table, model->looked_up, batch->tokens, NO_TENSOR);
        norm_layer_forward(s, &model->token_norm, (Normed){x, model->token_stats}, model->looked_up,
                           NO_AMAX);
    } else {
        lookup_forward(s, model->token_table, x, batch->tokens, NO_TENSOR);
    }
    if (model->position_table) lookup_forward(s, model->position_table, x, batch->positions, x);
    if (batch->dropout > 0) s->run->dropout(s, x, x, NO_TENSOR, embedding_dropout(model, batch));
}

void embedding_unit_backward(Model *model, const Batch *batch) {
    Stream *s = model->params->stream;
    Tensor dx = model->dresidual;
    if (batch->dropout > 0) s->run->dropout(s, dx, dx, NO_TENSOR, embedding_dropout(model, batch));
    if (model->position_table)
        lookup_backward(s, model->position_table, dx, batch->positions, NO_ID);
    if (model->class_token) {
        s->run->sum_rows(s, param_gradient(model->class_token), rows_at_position(dx, batch, 0));
        set_class_rows(s, batch, dx, model->zeros); /* the projection's were overwritten */
        linear_backward(s, &model->projection, (Gradient){0}, dx, batch->patches);
    } else if (model->shape.stable_embedding) {
        norm_layer_backward(s, &model->token_norm, model->dnormed, false, dx, model->looked_up,
                            (Normed){.stats = model->token_stats});
        lookup_backward(s, model->token_table, model->dnormed, batch->tokens, model->shape.padding);
    } else {
        lookup_backward(s, model->token_table, dx, batch->tokens, model->shape.padding);
    }
}
