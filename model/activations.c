/* Which activations are kept, and which share a buffer. */
#include "model/model.h"

#include <stddef.h>

#include "model/rope.h"

enum {
    /* Chunks of logits are few, since a bf16 gradient of the classifier is rounded once for each.
     */
    MAX_CHUNKS = 16,
    PER_TOKEN_IN_BLOCK =
        offsetof(BlockActivations, inputs) / sizeof(Tensor) + 1, /* and its output */
    PER_TOKEN_ELSEWHERE = 11,
};

static int64_t most_tokens(const Model *model) {
    return model->workload.batch * model->workload.length;
}

static void follow_batch(Model *model, Tensor *t) {
    assert(model->per_token_count < PER_TOKEN_IN_BLOCK * model->shape.layers + PER_TOKEN_ELSEWHERE);
    model->per_token[model->per_token_count++] = t;
}

static void per_token(Model *model, Memory *memory, Tensor *t, const char *name, DType dtype,
                      int64_t cols) {
    memory_tensor(memory, t, name, PLACE_DEVICE, USE_ACTIVATIONS, dtype, most_tokens(model), cols);
    follow_batch(model, t);
}

static void activation(Model *model, Memory *memory, Tensor *t, const char *name, int64_t cols) {
    per_token(model, memory, t, name, model->params->precision.compute, cols);
}

/* Whether float8 layers have done with an input's floats once their forward pass has cast them. */
static bool is_fleeting(const Float8Input *input) {
    return input->float8 && !input->needs_floats;
}

static bool activated_is_fleeting(const Model *model, const BlockActivations *a) {
    return model->workload.activates_twice || is_fleeting(&a->inputs[AT_DOWN]);
}

/* An activation that linear layers read. A fleeting one gets its memory in model_start. */
static void linear_input(Model *model, Memory *memory, Tensor *x, Float8Input *input, bool fleeting,
                         const char *name, int64_t cols) {
    if (fleeting) {
        *x = tensor_make(NULL, model->params->precision.compute, most_tokens(model), cols);
        follow_batch(model, x);
    } else {
        activation(model, memory, x, name, cols);
    }
    float8_reserve_input(input, *x, memory);
}

static void reserve_normed(Model *model, Memory *memory, Normed *normed, Float8Input *input) {
    linear_input(model, memory, &normed->y, input, is_fleeting(input), "a norm's output",
                 model->shape.d_model);
    per_token(model, memory, &normed->stats, "a norm's statistics", DTYPE_F32, 2);
}

static void reserve_block(Model *model, Memory *memory, BlockActivations *a) {
    const ModelShape *shape = &model->shape;
    reserve_normed(model, memory, &a->attention_in, &a->inputs[AT_QKV]);
    activation(model, memory, &a->qkv, "queries, keys and values", qkv_width(shape));
    per_token(model, memory, &a->lse, "attention's statistics", DTYPE_F32, shape->heads);
    a->inputs[AT_ATTENTION_OUT].needs_floats = true; /* attention's own backward pass does */
    linear_input(model, memory, &a->attended, &a->inputs[AT_ATTENTION_OUT], false,
                 "attention's output", query_width(shape));
    activation(model, memory, &a->middle, "the residual stream", shape->d_model);
    reserve_normed(model, memory, &a->mlp_in, &a->inputs[AT_UP]);
    activation(model, memory, &a->hidden, "the MLP's hidden layer", up_width(shape));
    linear_input(model, memory, &a->activated, &a->inputs[AT_DOWN], activated_is_fleeting(model, a),
                 "the MLP's hidden layer", shape->d_ff);
}

/* Where blocks share their activations, an input comes to serve the needs of them all. */
static void reserve_linears(Model *model, Memory *memory, Linears *layers, Float8Input *input) {
    input->needs_floats |= !model->workload.trains; /* there is no gradient's buffer to borrow */
    for (int i = 0; i < layers->count; i++) {
        float8_note_reader(&model->float8, input, &layers->parts[i]);
        if (!layers->parts[i].weight->in_float8) continue;
        layers->input = input;
        float8_reserve_layer(&model->float8, &layers->parts[i], i, most_tokens(model), memory);
    }
}

/* It also holds a fleeting `activated`, and then that one's gradient. */
static void reserve_dqkv(Model *model, Memory *memory) {
    int64_t cols = qkv_width(&model->shape), room = cols;
    for (int64_t i = 0; i < model->shape.layers; i++)
        if (activated_is_fleeting(model, model->blocks[i].saved))
            room = size_max(cols, model->shape.d_ff);
    activation(model, memory, &model->dqkv, "attention's gradient", room);
    model->dqkv.cols = model->dqkv.stride = cols;
}

/* Training keeps each block's own. Recomputation keeps the stream between blocks and one block's
 * insides. Without a backward pass, two buffers can take turns at holding the stream. */
static bool reserve_blocks(Model *model, Memory *memory, Error *err) {
    Workload work = model->workload;
    int64_t layers = model->shape.layers, C = model->shape.d_model;
    int64_t stream_count = work.trains ? layers + 1 : 2;
    int64_t saved_count = work.trains && !work.recomputes ? layers : 1;
    Tensor *streams = arena_array(memory->arena, stream_count, sizeof *streams, err);
    BlockActivations *saved = arena_array(memory->arena, saved_count, sizeof *saved, err);
    if (!streams || !saved) return false;
    for (int64_t i = 0; i < stream_count; i++)
        activation(model, memory, &streams[i], "the residual stream", C);
    for (int64_t i = 0; i < layers; i++) {
        Block *block = &model->blocks[i];
        block->in = &streams[i % stream_count];
        block->out = &streams[(i + 1) % stream_count];
        block->saved = &saved[i % saved_count];
        for (LinearSite site = 0; site < LINEAR_SITES; site++)
            reserve_linears(model, memory, block_linears(block, site), &block->saved->inputs[site]);
        if (work.generates)
            memory_tensor(memory, &block->cache, "cached keys and values", PLACE_DEVICE,
                          USE_ACTIVATIONS, model->params->precision.compute, work.length,
                          2 * key_width(&model->shape));
    }
    for (int64_t i = 0; i < saved_count; i++) reserve_block(model, memory, &saved[i]);
    if (model->float8.recipe) float8_reserve_shared(&model->float8, memory);
    return true;
}

static void reserve_constants(Model *model, Memory *memory) {
    const ModelShape *shape = &model->shape;
    if (sees_images(shape))
        memory_tensor(memory, &model->zeros, "zeros", PLACE_DEVICE, USE_OTHER,
                      model->params->precision.compute, 1, shape->d_model);
    if (!family_of(shape)->rotary) return;
    memory_tensor(memory, &model->angles, "rotary angles", PLACE_DEVICE, USE_OTHER, DTYPE_F32,
                  model->workload.length, shape->head_size);
    memory_reserve(memory, &model->host_angles, "rotary angles", PLACE_PINNED, USE_OTHER,
                   tensor_bytes(model->angles));
}

/* One chunk. Its rows are padded, so that each starts on a cache line. */
static Tensor logits_of(const Model *model, int64_t head_rows) {
    int64_t scored = sees_images(&model->shape) ? model->workload.batch : most_tokens(model);
    int64_t rows = size_min(scored, size_max(head_rows, ceil_div(scored, MAX_CHUNKS)));
    return tensor_make(NULL, model->params->precision.compute, rows,
                       round_up(model_logit_count(model), 32));
}

/* These come last, when it is known how much memory is left. */
static void reserve_logits(Model *model, Memory *memory) {
    int64_t *rows = &model->workload.head_rows;
    int64_t spare = model->workload.memory_limit - memory_total(memory, PLACE_DEVICE);
    while (*rows > FEWEST_HEAD_ROWS &&
           size_add(tensor_bytes(logits_of(model, *rows)), MEMORY_ALIGNMENT) > spare)
        *rows /= 2;
    *rows = size_max(*rows, FEWEST_HEAD_ROWS);
    Tensor logits = logits_of(model, *rows);
    memory_tensor(memory, &model->logits, "logits", PLACE_DEVICE, USE_ACTIVATIONS, logits.dtype,
                  logits.rows, logits.cols);
}

bool model_reserve(Model *model, Workload work, Memory *memory, Error *err) {
    const ModelShape *shape = &model->shape;
    model->workload = work;
    model->per_token =
        arena_array(memory->arena, PER_TOKEN_IN_BLOCK * shape->layers + PER_TOKEN_ELSEWHERE,
                    sizeof(Tensor *), err);
    if (!model->per_token || !reserve_blocks(model, memory, err)) return false;

    int64_t N = most_tokens(model), C = shape->d_model;
    reserve_constants(model, memory);
    if (shape->stable_embedding) {
        activation(model, memory, &model->looked_up, "the tokens' embeddings", C);
        per_token(model, memory, &model->token_stats, "a norm's statistics", DTYPE_F32, 2);
    }
    reserve_normed(model, memory, &model->final, &(Float8Input){0});
    per_token(model, memory, &model->losses, "losses", DTYPE_F32, 1);
    if (work.trains) {
        activation(model, memory, &model->dresidual, "the stream's gradient", C);
        activation(model, memory, &model->dnormed, "a norm's gradient", C);
        reserve_dqkv(model, memory);
        if (query_width(shape) != C)
            activation(model, memory, &model->dattended, "attention's gradient",
                       query_width(shape));
        if (work.drops) activation(model, memory, &model->dbranch, "a branch's gradient", C);
    }

    int64_t widest = size_max(size_max(C, qkv_width(shape)), shape->d_ff);
    KernelLimits limits = {.tokens = N,
                           .width = size_max(widest, model->classifier.bias ? shape->vocab : 0),
                           .table_rows =
                               size_max(model->token_table ? model->token_table->value.rows : 0,
                                        model->position_table ? shape->max_seq_len : 0),
                           .seq_len = work.length,
                           .head_size = shape->head_size,
                           .heads = shape->heads,
                           .float8_width = model->float8.limits.float8_width,
                           .float8_outputs = model->float8.limits.float8_outputs};
    memory_workspace(memory, memory->device, PLACE_DEVICE, limits);
    reserve_logits(model, memory);
    return true;
}

/* Fleeting inputs borrow the buffers of two gradients, which are idle in any forward pass. dqkv is
 * also idle in the MLP's backward pass. */
void model_start(Model *model) {
    for (int64_t i = 0; i < model->shape.layers; i++) {
        BlockActivations *a = model->blocks[i].saved;
        if (is_fleeting(&a->inputs[AT_QKV])) a->attention_in.y.data = model->dnormed.data;
        if (is_fleeting(&a->inputs[AT_UP])) a->mlp_in.y.data = model->dnormed.data;
        if (activated_is_fleeting(model, a)) a->activated.data = model->dqkv.data;
    }
    rope_fill_table(model);
}
