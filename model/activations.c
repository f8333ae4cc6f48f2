/* Which activations are kept, and which share a buffer. */
#include "model/model.h"

enum {
    /* Chunks of logits have rows enough to make good matrix products. They are also few, since a
     * bf16 gradient of the classifier is rounded once for each. */
    MIN_CHUNK_ROWS = 256,
    MAX_CHUNKS = 16,
    PER_TOKEN_IN_BLOCK = sizeof(BlockActivations) / sizeof(Tensor) + 1, /* and its output */
    PER_TOKEN_ELSEWHERE = 9,
};

static int64_t most_tokens(const Model *model) {
    return model->workload.batch * model->workload.length;
}

static void per_token(Model *model, Memory *memory, Tensor *t, const char *name, DType dtype,
                      int64_t cols) {
    assert(model->per_token_count < PER_TOKEN_IN_BLOCK * model->shape.layers + PER_TOKEN_ELSEWHERE);
    memory_tensor(memory, t, name, PLACE_DEVICE, USE_ACTIVATIONS, dtype, most_tokens(model), cols);
    model->per_token[model->per_token_count++] = t;
}

static void activation(Model *model, Memory *memory, Tensor *t, const char *name, int64_t cols) {
    per_token(model, memory, t, name, model->params->precision.compute, cols);
}

static void reserve_normed(Model *model, Memory *memory, Normed *normed) {
    activation(model, memory, &normed->y, "a norm's output", model->shape.width);
    per_token(model, memory, &normed->stats, "a norm's statistics", DTYPE_F32, 2);
}

static void reserve_block(Model *model, Memory *memory, BlockActivations *a) {
    const ModelShape *shape = &model->shape;
    reserve_normed(model, memory, &a->attention_in);
    activation(model, memory, &a->qkv, "queries, keys and values", qkv_width(shape));
    per_token(model, memory, &a->lse, "attention's statistics", DTYPE_F32, shape->heads);
    activation(model, memory, &a->attended, "attention's output", query_width(shape));
    activation(model, memory, &a->middle, "the residual stream", shape->width);
    reserve_normed(model, memory, &a->mlp_in);
    activation(model, memory, &a->hidden, "the MLP's hidden layer", up_width(shape));
    activation(model, memory, &a->activated, "the MLP's hidden layer", shape->hidden);
}

/* Training keeps everything. Recomputation keeps the stream between blocks and one block's insides.
 * Without a backward pass, two buffers can take turns at holding the stream. */
static bool reserve_blocks(Model *model, Memory *memory, Error *err) {
    Workload work = model->workload;
    int64_t layers = model->shape.layers, C = model->shape.width;
    int64_t stream_count = work.trains ? layers + 1 : 2;
    int64_t saved_count = work.trains && !work.recomputes ? layers : 1;
    Tensor *streams = pool_array(memory->pool, stream_count, sizeof *streams, err);
    BlockActivations *saved = pool_array(memory->pool, saved_count, sizeof *saved, err);
    if (!streams || !saved) return false;
    for (int64_t i = 0; i < stream_count; i++)
        activation(model, memory, &streams[i], "the residual stream", C);
    for (int64_t i = 0; i < saved_count; i++) reserve_block(model, memory, &saved[i]);
    for (int64_t i = 0; i < layers; i++) {
        Block *block = &model->blocks[i];
        block->in = &streams[i % stream_count];
        block->out = &streams[(i + 1) % stream_count];
        block->saved = &saved[i % saved_count];
        if (work.generates)
            memory_tensor(memory, &block->cache, "cached keys and values", PLACE_DEVICE,
                          USE_ACTIVATIONS, model->params->precision.compute, work.length,
                          2 * key_width(&model->shape));
    }
    return true;
}

static void reserve_constants(Model *model, Memory *memory) {
    const ModelShape *shape = &model->shape;
    if (sees_images(shape))
        memory_tensor(memory, &model->zeros, "zeros", PLACE_DEVICE, USE_OTHER,
                      model->params->precision.compute, 1, shape->width);
    if (!family_of(shape)->rotary) return;
    memory_tensor(memory, &model->angles, "rotary angles", PLACE_DEVICE, USE_OTHER, DTYPE_F32,
                  model->workload.length, shape->head_size);
    memory_reserve(memory, &model->host_angles, "rotary angles", PLACE_PINNED, USE_OTHER,
                   tensor_bytes(model->angles));
}

bool model_reserve(Model *model, Workload work, Memory *memory, Error *err) {
    const ModelShape *shape = &model->shape;
    model->workload = work;
    model->per_token =
        pool_array(memory->pool, PER_TOKEN_IN_BLOCK * shape->layers + PER_TOKEN_ELSEWHERE,
                   sizeof(Tensor *), err);
    if (!model->per_token || !reserve_blocks(model, memory, err)) return false;

    int64_t N = most_tokens(model), C = shape->width;
    int64_t scored = sees_images(shape) ? work.batch : N;
    int64_t chunk = size_min(scored, size_max(MIN_CHUNK_ROWS, ceil_div(scored, MAX_CHUNKS)));
    reserve_constants(model, memory);
    reserve_normed(model, memory, &model->final);
    per_token(model, memory, &model->losses, "losses", DTYPE_F32, 1);
    /* Padded, so that every row of logits starts on a cache line. */
    memory_tensor(memory, &model->logits, "logits", PLACE_DEVICE, USE_ACTIVATIONS,
                  model->params->precision.compute, chunk, round_up(model_logit_count(model), 32));
    if (work.trains) {
        activation(model, memory, &model->dstream, "the stream's gradient", C);
        activation(model, memory, &model->dnormed, "a norm's gradient", C);
        activation(model, memory, &model->dqkv, "attention's gradient", qkv_width(shape));
        if (query_width(shape) != C)
            activation(model, memory, &model->dattended, "attention's gradient",
                       query_width(shape));
        if (work.drops) activation(model, memory, &model->dbranch, "a branch's gradient", C);
    }

    int64_t widest = size_max(size_max(C, qkv_width(shape)), shape->hidden);
    KernelLimits limits = {.tokens = N,
                           .width = size_max(widest, model->classifier.bias ? shape->vocab : 0),
                           .table_rows =
                               size_max(model->token_table ? model->token_table->value.rows : 0,
                                        model->position_table ? shape->context : 0),
                           .seq_len = work.length,
                           .head_size = shape->head_size,
                           .heads = shape->heads};
    memory_workspace(memory, memory->device, PLACE_DEVICE, limits);
    return true;
}
