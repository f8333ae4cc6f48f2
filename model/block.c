/* A block adds two branches to the residual stream, each reading a normalised copy of it:
 *
 *     middle = in + attention_out(attention(qkv(norm(in))))
 *     out = middle + down(gelu(up(norm(middle))))
 *
 * A sum passes its gradient to both terms unchanged. So the stream's gradient flows straight down
 * the model in one buffer, and each branch adds its own part as it goes by. */
#include "model/block.h"

Dropout batch_dropout(const Batch *batch, int64_t layer, DropoutSite site, int64_t per_sample) {
    RandomKey key = random_fold(random_fold(batch->dropout_key, (uint64_t)layer), site);
    return (Dropout){batch->dropout, key, (uint64_t)batch->first_sample * (uint64_t)per_sample};
}

/* Where a branch rejoins the stream:   out = residual + dropout(layer(x)) */
static void join_forward(Stream *s, const Linear *layer, Tensor out, Tensor x, Tensor residual,
                         Dropout dropout) {
    linear_forward(s, layer, out, x, dropout.rate > 0 ? NO_TENSOR : residual);
    if (dropout.rate > 0) s->run->dropout(s, out, out, residual, dropout);
}

static void join_backward(Model *model, const Linear *layer, Tensor dx, Tensor x, Dropout dropout) {
    Stream *s = model->params->stream;
    if (dropout.rate > 0) s->run->dropout(s, model->dbranch, model->dstream, NO_TENSOR, dropout);
    linear_backward(s, layer, dx, dropout.rate > 0 ? model->dbranch : model->dstream, x);
}

static Dropout join_dropout(const Block *block, const Batch *batch, DropoutSite site) {
    return batch_dropout(batch, block->number, site, batch->length * block->in->cols);
}

static Attention describe_attention(const Model *model, const Block *block, const Batch *batch) {
    const BlockActivations *a = block->saved;
    int64_t C = model->shape.width, heads = model->shape.heads, T = batch->length;
    Tensor kv = batch->uses_cache ? tensor_rows(block->cache, 0, batch->cached + T)
                                  : tensor_cols(a->qkv, C, 2 * C);
    return (Attention){
        .out = a->attended,
        .q = tensor_cols(a->qkv, 0, C),
        .k = tensor_cols(kv, 0, C),
        .v = tensor_cols(kv, C, C),
        .lse = a->lse,
        .batch = batch->size,
        .heads = heads,
        .dropout = batch_dropout(batch, block->number, SITE_SCORES, size_mul(heads * T, T)),
    };
}

static void attention_forward(Model *model, const Block *block, const Batch *batch) {
    Stream *s = model->params->stream;
    const BlockActivations *a = block->saved;
    int64_t C = model->shape.width;
    Attention attention = describe_attention(model, block, batch);

    norm_forward(s, &block->attention_norm, a->attention_in, *block->in);
    linear_forward(s, &block->qkv, a->qkv, a->attention_in.y, NO_TENSOR);
    if (batch->uses_cache)
        s->run->convert(s, tensor_rows(block->cache, batch->cached, batch->length),
                        tensor_cols(a->qkv, C, 2 * C));
    s->run->attention_forward(s, &attention);
    join_forward(s, &block->attention_out, a->middle, a->attended, *block->in,
                 join_dropout(block, batch, SITE_ATTENTION));
}

static void attention_backward(Model *model, const Block *block, const Batch *batch) {
    Stream *s = model->params->stream;
    const BlockActivations *a = block->saved;
    int64_t C = model->shape.width;
    Attention attention = describe_attention(model, block, batch);
    Tensor dqkv = model->dqkv, dattended = model->dnormed, dnormed = model->dnormed;
    AttentionGradients grads = {tensor_cols(dqkv, 0, C), tensor_cols(dqkv, C, C),
                                tensor_cols(dqkv, 2 * C, C), dattended};

    join_backward(model, &block->attention_out, dattended, a->attended,
                  join_dropout(block, batch, SITE_ATTENTION));
    s->run->attention_backward(s, &grads, &attention);
    linear_backward(s, &block->qkv, dnormed, dqkv, a->attention_in.y);
    norm_backward(s, &block->attention_norm, model->dstream, true, dnormed, *block->in,
                  a->attention_in);
}

static void mlp_widen(Model *model, const Block *block) {
    Stream *s = model->params->stream;
    const BlockActivations *a = block->saved;

    norm_forward(s, &block->mlp_norm, a->mlp_in, a->middle);
    linear_forward(s, &block->up, a->hidden, a->mlp_in.y, NO_TENSOR);
    s->run->gelu_forward(s, a->activated, a->hidden);
}

static void mlp_forward(Model *model, const Block *block, const Batch *batch) {
    const BlockActivations *a = block->saved;
    mlp_widen(model, block);
    join_forward(model->params->stream, &block->down, *block->out, a->activated, a->middle,
                 join_dropout(block, batch, SITE_MLP));
}

static void mlp_backward(Model *model, const Block *block, const Batch *batch) {
    Stream *s = model->params->stream;
    const BlockActivations *a = block->saved;
    Tensor dhidden = a->activated; /* whose last use is the first line below */

    join_backward(model, &block->down, dhidden, a->activated, join_dropout(block, batch, SITE_MLP));
    s->run->gelu_backward(s, dhidden, dhidden, a->hidden);
    linear_backward(s, &block->up, model->dnormed, dhidden, a->mlp_in.y);
    norm_backward(s, &block->mlp_norm, model->dstream, true, model->dnormed, a->middle, a->mlp_in);
}

void block_forward(Model *model, const Block *block, const Batch *batch) {
    attention_forward(model, block, batch);
    mlp_forward(model, block, batch);
}

void block_recompute(Model *model, const Block *block, const Batch *batch) {
    attention_forward(model, block, batch);
    mlp_widen(model, block);
}

void block_backward(Model *model, const Block *block, const Batch *batch) {
    mlp_backward(model, block, batch);
    attention_backward(model, block, batch);
}
