/* A model's tensors: their units, their names and shapes in Hugging Face's layout, and how they
 * start. */
#include "model/model.h"

#include <inttypes.h>
#include <stdio.h>

/* Declares into one unit. After a failure the calls do nothing, so one check at the end will do. */
typedef struct {
    Model *model;
    const ModelShape *shape;
    const LayerNames *names;
    Unit *unit;
    char prefix[64];
    bool failed;
    Error *err;
} Declarer;

static const float DEVIATION = 0.02f;

static Unit *start_unit(Declarer *d, Role role) {
    snprintf(d->prefix, sizeof d->prefix, "%s", d->names->body);
    d->unit = d->failed ? NULL : params_add_unit(d->model->params, role, d->err);
    d->failed = !d->unit;
    return d->unit;
}

static Param *tensor(Declarer *d, const char *layer, const char *part, int64_t rows, int64_t cols,
                     Init init) {
    if (d->failed) return NULL;
    Params *params = d->model->params;
    const char *name = arena_format(params->arena, d->err, "%s%s%s", d->prefix, layer, part);
    Param *param = name ? params_add(params, d->unit, name, rows, cols, init, d->err) : NULL;
    d->failed = !param;
    return param;
}

static Param *matrix(Declarer *d, const char *layer, int64_t rows, int64_t cols, float std) {
    return tensor(d, layer, ".weight", rows, cols, (Init){.std = std});
}

static Param *bias(Declarer *d, const char *layer, int64_t cols) {
    return tensor(d, layer, ".bias", 0, cols, (Init){0});
}

static Linear linear(Declarer *d, const char *name, int64_t in, int64_t out, float std,
                     bool has_bias) {
    Linear layer = {.transposed = family_of(d->shape)->transposed};
    layer.weight = layer.transposed ? matrix(d, name, out, in, std) : matrix(d, name, in, out, std);
    layer.bias = has_bias ? bias(d, name, out) : NULL;
    return layer;
}

/* `widths` are those of the parts, if the family has the layer in parts. */
static Linears linears(Declarer *d, const char *const names[MOST_PARTS],
                       const int64_t widths[MOST_PARTS], bool has_bias) {
    Linears layer = {0};
    for (; layer.count < MOST_PARTS && names[layer.count]; layer.count++) {
        int64_t out = names[1] ? widths[layer.count] : widths[0] + widths[1] + widths[2];
        layer.parts[layer.count] =
            linear(d, names[layer.count], d->shape->d_model, out, DEVIATION, has_bias);
    }
    return layer;
}

static Norm norm(Declarer *d, const char *name) {
    Norm layer = {.kind = family_of(d->shape)->norm, .eps = (float)d->shape->norm_eps};
    layer.weight = tensor(d, name, ".weight", 0, d->shape->d_model, (Init){.mean = 1});
    layer.bias = layer.kind == LAYER_NORM ? bias(d, name, d->shape->d_model) : NULL;
    return layer;
}

static void declare_block(Declarer *d, Block *block, int64_t number) {
    const ModelShape *shape = d->shape;
    const LayerNames *names = d->names;
    int64_t C = shape->d_model, Q = query_width(shape), K = key_width(shape), H = shape->d_ff;
    /* The stream sums 2 * layers branches. This keeps its variance independent of the depth. */
    float joining = DEVIATION / sqrtf(2 * (float)shape->layers);
    block->number = number;
    block->unit = start_unit(d, ROLE_BLOCK);
    snprintf(d->prefix, sizeof d->prefix, "%s%s%" PRId64 ".", names->body, names->block, number);
    block->attention_norm = norm(d, names->attention_norm);
    block->qkv = linears(d, names->qkv, (int64_t[]){Q, K, K}, shape->qkv_bias);
    block->attention_out =
        (Linears){{linear(d, names->attention_out, Q, C, joining, shape->attention_out_bias)}, 1};
    block->mlp_norm = norm(d, names->mlp_norm);
    block->up = linears(d, names->up, (int64_t[]){H, up_width(shape) - H, 0}, shape->mlp_bias);
    block->down = (Linears){{linear(d, names->down, H, C, joining, shape->mlp_bias)}, 1};
}

/* As in bitsandbytes, whose table has Xavier's deviation, but is drawn uniformly. */
static void stabilise_embedding(Declarer *d, Model *model) {
    const char *table = d->names->tokens;
    int64_t C = d->shape->d_model;
    model->token_norm = (Norm){LAYER_NORM, .eps = 1e-5f};
    model->token_norm.weight = tensor(d, table, ".norm.weight", 0, C, (Init){.mean = 1});
    model->token_norm.bias = tensor(d, table, ".norm.bias", 0, C, (Init){0});
    if (d->failed) return;
    model->token_table->init.std = sqrtf(2 / (float)(d->shape->vocab + C));
    model->token_table->keeps_fp32_state = true;
}

static void declare_token_embedding(Declarer *d, Model *model) {
    const ModelShape *shape = d->shape;
    model->token_table = matrix(d, d->names->tokens, shape->vocab, shape->d_model, DEVIATION);
    if (shape->stable_embedding) stabilise_embedding(d, model);
    if (d->names->positions)
        model->position_table =
            matrix(d, d->names->positions, shape->max_seq_len, shape->d_model, DEVIATION);
}

/* In files the projection is a convolution, and the two tables have an axis for the batch. */
static void declare_image_embedding(Declarer *d, Model *model) {
    const ModelShape *shape = d->shape;
    int64_t C = shape->d_model, P = shape->patch_size;
    Init random = {.std = DEVIATION};
    model->class_token = tensor(d, "embeddings.cls_token", "", 1, C, random);
    model->position_table = tensor(d, d->names->positions, "", shape->max_seq_len, C, random);
    model->projection = linear(d, d->names->tokens, patch_width(shape), C, DEVIATION, true);
    if (d->failed) return;
    model->class_token->axes = (Axes){3, {1, 1, C}};
    model->position_table->axes = (Axes){3, {1, shape->max_seq_len, C}};
    model->projection.weight->axes = (Axes){4, {C, shape->channels, P, P}};
}

static void declare_head(Declarer *d, Model *model) {
    const ModelShape *shape = d->shape;
    Linear *classifier = &model->classifier;
    model->final_norm = norm(d, d->names->final_norm);
    d->prefix[0] = '\0';
    *classifier = (Linear){.weight = model->token_table, .transposed = true};
    if (!shape->tied)
        classifier->weight =
            matrix(d, d->names->classifier, shape->vocab, shape->d_model, DEVIATION);
    if (sees_images(shape)) classifier->bias = bias(d, d->names->classifier, shape->vocab);
    /* A bias would give the padding logits that are not zero. Few rows meet such a head anyway. */
    if (classifier->weight) classifier->weight->may_be_padded = !classifier->bias;
}

bool model_declare(Model *model, const ModelShape *shape, Params *params, Error *err) {
    *model = (Model){.shape = *shape, .params = params};
    model->blocks = arena_array(params->arena, shape->layers, sizeof(Block), err);
    if (!model->blocks) return false;
    Declarer d = {model, shape, family_of(shape)->names, .err = err};

    model->embedding = start_unit(&d, ROLE_INPUT);
    (sees_images(shape) ? declare_image_embedding : declare_token_embedding)(&d, model);
    for (int64_t i = 0; i < shape->layers; i++) declare_block(&d, &model->blocks[i], i);
    model->head = start_unit(&d, ROLE_OUTPUT);
    declare_head(&d, model);
    if (!d.failed) model->embedding->is_borrowed = shape->tied;
    return !d.failed;
}
