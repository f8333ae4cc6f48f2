/* A block adds two branches to the residual stream, each reading a normalised copy of it:
 *
 *     middle = in + attention_out(attention(qkv(norm(in))))
 *     out = middle + down(activation(up(norm(middle))))
 *
 * The families differ in their norm and activation, in whether `up` has a second half that
 * multiplies the activation of the first, in whether positions turn queries and keys, and in what a
 * query sees.
 *
 * A sum passes its gradient to both terms unchanged. So the stream's gradient flows straight down
 * the model in one buffer, and each branch adds its own part as it goes by. */
#include "model/block.h"

Dropout batch_dropout(const Batch *batch, int64_t layer, DropoutSite site, int64_t per_sample) {
    RandomKey key = random_fold(random_fold(batch->dropout_key, (uint64_t)layer), site);
    return (Dropout){batch->dropout, key, (uint64_t)batch->first_sample * (uint64_t)per_sample};
}

/* Where a branch leaves the stream:   out = layers(norm(stream)) */
static void fork_forward(Stream *s, const Norm *norm, const Linears *layers, Tensor out,
                         Normed normed, Tensor stream) {
    norm_layer_forward(s, norm, normed, stream, linears_watch_input(s, layers, normed.y));
    linears_forward(s, layers, out, normed.y, NO_TENSOR);
}

/* Where a branch rejoins the stream:   out = residual + dropout(layer(x)) */
static void join_forward(Stream *s, const Linears *layer, Tensor out, Tensor x, Tensor residual,
                         Dropout dropout) {
    linears_forward(s, layer, out, x, dropout.rate > 0 ? NO_TENSOR : residual);
    if (dropout.rate > 0) s->run->dropout(s, out, out, residual, dropout);
}

static void join_backward(Model *model, const Linears *layer, Tensor dx, Tensor x,
                          Dropout dropout) {
    Stream *s = model->params->stream;
    if (dropout.rate > 0) s->run->dropout(s, model->dbranch, model->dresidual, NO_TENSOR, dropout);
    linears_backward(s, layer, dx, dropout.rate > 0 ? model->dbranch : model->dresidual, x);
}

static Dropout join_dropout(const Block *block, const Batch *batch, DropoutSite site) {
    return batch_dropout(batch, block->number, site, batch->length * block->in->cols);
}

/* The three parts of a tensor that is shaped like qkv. */
typedef struct {
    Tensor q, k, v;
} Qkv;

static Qkv split_qkv(const ModelShape *shape, Tensor qkv) {
    int64_t Q = query_width(shape), K = key_width(shape);
    return (Qkv){tensor_cols(qkv, 0, Q), tensor_cols(qkv, Q, K), tensor_cols(qkv, Q + K, K)};
}

static Attention describe_attention(const Model *model, const Block *block, const Batch *batch) {
    const BlockActivations *a = block->saved;
    int64_t K = key_width(&model->shape), heads = model->shape.heads, T = batch->length;
    Qkv in = split_qkv(&model->shape, a->qkv);
    return (Attention){
        .out = a->attended,
        .q = in.q,
        .k = batch->uses_cache ? tensor_block(block->cache, 0, batch->cached + T, 0, K) : in.k,
        .v = batch->uses_cache ? tensor_block(block->cache, 0, batch->cached + T, K, K) : in.v,
        .lse = a->lse,
        .batch = batch->size,
        .heads = heads,
        .dropout = batch_dropout(batch, block->number, SITE_SCORES, size_mul(heads * T, T)),
        .bidirectional = sees_images(&model->shape),
    };
}

/* Queries and keys lie side by side, so one call turns both. */
static void turn_by_position(const Model *model, const Batch *batch, Tensor qkv, float turn) {
    Stream *s = model->params->stream;
    if (!family_of(&model->shape)->rotary) return;
    s->run->rope(s, tensor_cols(qkv, 0, qkv.cols - key_width(&model->shape)), batch->positions,
                 model->angles, turn);
}

static void attention_branch_forward(Model *model, const Block *block, const Batch *batch) {
    Stream *s = model->params->stream;
    const BlockActivations *a = block->saved;
    Attention attention = describe_attention(model, block, batch);

    fork_forward(s, &block->attention_norm, &block->qkv, a->qkv, a->attention_in, *block->in);
    turn_by_position(model, batch, a->qkv, 1);
    if (batch->uses_cache)
        s->run->convert(s, tensor_rows(block->cache, batch->cached, batch->length),
                        tensor_cols(a->qkv, attention.q.cols, block->cache.cols));
    s->run->attention_forward(s, &attention);
    join_forward(s, &block->attention_out, a->middle, a->attended, *block->in,
                 join_dropout(block, batch, SITE_ATTENTION));
}

static void attention_branch_backward(Model *model, const Block *block, const Batch *batch) {
    Stream *s = model->params->stream;
    const BlockActivations *a = block->saved;
    Attention attention = describe_attention(model, block, batch);
    Tensor dattended = model->dattended.data ? model->dattended : model->dnormed;
    Qkv d = split_qkv(&model->shape, model->dqkv);

    join_backward(model, &block->attention_out, dattended, a->attended,
                  join_dropout(block, batch, SITE_ATTENTION));
    s->run->attention_backward(s, &(AttentionGradients){d.q, d.k, d.v, dattended}, &attention);
    turn_by_position(model, batch, model->dqkv, -1);
    linears_backward(s, &block->qkv, model->dnormed, model->dqkv, a->attention_in.y);
    norm_layer_backward(s, &block->attention_norm, model->dresidual, true, model->dnormed,
                        *block->in, a->attention_in);
}

/* The activation's argument, and what multiplies its result if the MLP is gated. */
static Tensor first_half(const BlockActivations *a) {
    return tensor_cols(a->hidden, 0, a->activated.cols);
}

static Tensor second_half(const BlockActivations *a) {
    int64_t H = a->activated.cols;
    return a->hidden.cols > H ? tensor_cols(a->hidden, H, H) : NO_TENSOR;
}

static void mlp_activate(Model *model, const Block *block) {
    Stream *s = model->params->stream;
    const BlockActivations *a = block->saved;
    s->run->activation_forward(s, model->shape.activation, a->activated, first_half(a),
                               second_half(a), linears_watch_input(s, &block->down, a->activated));
}

static void mlp_widen(Model *model, const Block *block) {
    const BlockActivations *a = block->saved;
    fork_forward(model->params->stream, &block->mlp_norm, &block->up, a->hidden, a->mlp_in,
                 a->middle);
    mlp_activate(model, block);
}

static void mlp_branch_forward(Model *model, const Block *block, const Batch *batch) {
    const BlockActivations *a = block->saved;
    mlp_widen(model, block);
    join_forward(model->params->stream, &block->down, *block->out, a->activated, a->middle,
                 join_dropout(block, batch, SITE_MLP));
}

/* `activated` and then `hidden` are each overwritten by their gradient, at their last use. */
static void mlp_branch_backward(Model *model, const Block *block, const Batch *batch) {
    Stream *s = model->params->stream;
    const BlockActivations *a = block->saved;

    if (model->workload.activates_twice) mlp_activate(model, block);
    join_backward(model, &block->down, a->activated, a->activated,
                  join_dropout(block, batch, SITE_MLP));
    s->run->activation_backward(s, model->shape.activation, first_half(a), second_half(a),
                                a->activated, linears_watch_gradient(s, &block->up, 0, a->hidden),
                                linears_watch_gradient(s, &block->up, 1, a->hidden));
    linears_backward(s, &block->up, model->dnormed, a->hidden, a->mlp_in.y);
    norm_layer_backward(s, &block->mlp_norm, model->dresidual, true, model->dnormed, a->middle,
                        a->mlp_in);
}

void block_forward(Model *model, const Block *block, const Batch *batch) {
    attention_branch_forward(model, block, batch);
    mlp_branch_forward(model, block, batch);
}

void block_recompute(Model *model, const Block *block, const Batch *batch) {
    attention_branch_forward(model, block, batch);
    mlp_widen(model, block);
    linears_keep_input(model->params->stream, &block->down, block->saved->activated);
}

void block_backward(Model *model, const Block *block, const Batch *batch) {
    mlp_branch_backward(model, block, batch);
    attention_branch_backward(model, block, batch);
}
