/* The passes over the whole model, unit by unit. */
#include "model/block.h"
#include "model/embedding.h"

static Tensor last_stream(const Model *model) {
    return *model->blocks[model->shape.layers - 1].out;
}

/* The rows of the stream that the head reads: all, or each image's class token. */
static Tensor scored_rows(const Model *model, const Batch *batch, Tensor stream) {
    return sees_images(&model->shape) ? rows_at_position(stream, batch, 0) : stream;
}

static Normed final_norm_forward(Model *model, Tensor x) {
    Normed final = {tensor_rows(model->final.y, 0, x.rows),
                    tensor_rows(model->final.stats, 0, x.rows)};
    norm_layer_forward(model->params->stream, &model->final_norm, final, x, NO_AMAX);
    return final;
}

/* A tied head borrows the embedding's table, so that unit is needed at both ends of the model. */
static void acquire_head(Model *model, Pass pass) {
    params_acquire(model->params, model->head, pass);
    if (model->shape.tied) params_acquire(model->params, model->embedding, pass);
}

static void release_head(Model *model) {
    if (model->shape.tied) params_release(model->params, model->embedding);
    params_release(model->params, model->head);
}

/* Logits would be the largest activation by far, N by V. But a token's loss and gradient need only
 * its own row, so the head goes forward and at once backward, a chunk of rows at a time. With a
 * scale of 0 there is no backward. The classifier's padding gives logits of zero, which the loss
 * leaves alone, and which then serve as their own gradient. */
static void head_loss(Model *model, const Batch *batch, double *loss, float scale) {
    Stream *s = model->params->stream;
    Tensor x = scored_rows(model, batch, last_stream(model));
    Normed final = final_norm_forward(model, x);
    for (int64_t n = 0; n < x.rows; n += model->logits.rows) {
        int64_t rows = size_min(model->logits.rows, x.rows - n);
        Tensor logits = tensor_block(model->logits, 0, rows, 0, model_logit_count(model));
        Tensor features = tensor_rows(final.y, n, rows);
        linear_forward(s, &model->classifier, logits, features, NO_TENSOR);
        s->run->cross_entropy(s, tensor_rows(model->losses, n, rows),
                              tensor_cols(logits, 0, model->shape.vocab),
                              tensor_rows(batch->targets, n, rows), scale);
        if (scale != 0)
            linear_backward(s, &model->classifier, (Gradient){tensor_rows(model->dnormed, n, rows)},
                            logits, features);
    }
    Tensor losses = tensor_rows(model->losses, 0, x.rows);
    s->run->add_sum(s, loss, &losses, 1, SUM_VALUES);
    if (scale == 0) return;
    if (x.rows < model->dresidual.rows)
        s->device->zero(s, model->dresidual.data, tensor_bytes(model->dresidual));
    norm_layer_backward(s, &model->final_norm, scored_rows(model, batch, model->dresidual), false,
                        tensor_rows(model->dnormed, 0, x.rows), x, final);
}

/* Whether the backward pass runs this block again. The last one's activations are still there. */
static bool is_recomputed(const Model *model, const Block *block) {
    return model->workload.recomputes && block->number < model->shape.layers - 1;
}

/* Everything before the head. */
static void forward(Model *model, const Batch *batch, bool trains) {
    Params *params = model->params;
    assert(batch->size <= model->workload.batch && batch->length <= model->workload.length);
    for (int64_t i = 0; i < model->per_token_count; i++)
        model->per_token[i]->rows = batch->size * batch->length;

    params_acquire(params, model->embedding, FORWARD);
    embedding_unit_forward(model, batch, *model->blocks[0].in);
    params_release(params, model->embedding);
    for (const Block *block = model->blocks; block < model->blocks + model->shape.layers; block++) {
        params_acquire(params, block->unit, FORWARD);
        model->float8.counts = trains;
        model->float8.keeps = trains && !is_recomputed(model, block);
        block_forward(model, block, batch);
        params_release(params, block->unit);
    }
}

/* Everything before the head, in reverse, as far down as anything trains. */
static void backward(Model *model, const Batch *batch) {
    Params *params = model->params;
    int64_t last = model->shape.layers - 1;
    model->float8.counts = false; /* what is recomputed has been counted */
    model->float8.keeps = true;
    for (int64_t i = last; i >= 0 && params_train_up_to(params, model->blocks[i].unit); i--) {
        const Block *block = &model->blocks[i];
        params_acquire(params, block->unit, BACKWARD);
        if (is_recomputed(model, block)) block_recompute(model, block, batch);
        block_backward(model, block, batch);
        params_release(params, block->unit);
        params_gradient_ready(params, block->unit);
    }
    if (!params_train_up_to(params, model->embedding)) return;
    params_acquire(params, model->embedding, BACKWARD);
    embedding_unit_backward(model, batch);
    params_release(params, model->embedding);
    params_gradient_ready(params, model->embedding);
}

static void forward_to_loss(Model *model, const Batch *batch, double *loss, float scale) {
    forward(model, batch, scale != 0);
    acquire_head(model, scale != 0 ? BACKWARD : FORWARD);
    head_loss(model, batch, loss, scale);
    release_head(model);
}

void model_evaluate(Model *model, const Batch *batch, double *loss) {
    forward_to_loss(model, batch, loss, 0);
}

void model_train(Model *model, const Batch *batch, double *loss, float scale) {
    assert(model->workload.trains && scale != 0);
    forward_to_loss(model, batch, loss, scale);
    params_gradient_ready(model->params, model->head);
    backward(model, batch);
}

void model_predict(Model *model, const Batch *batch, Tensor logits) {
    Stream *s = model->params->stream;
    forward(model, batch, false);
    acquire_head(model, FORWARD);
    int64_t position = sees_images(&model->shape) ? 0 : batch->length - 1;
    Normed final = final_norm_forward(model, rows_at_position(last_stream(model), batch, position));
    linear_forward(s, &model->classifier, logits, final.y, NO_TENSOR);
    release_head(model);
}
