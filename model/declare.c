/* GPT-2's tensors: their units, their names in Hugging Face's layout, and how they start. */
#include "model/model.h"

#include <inttypes.h>
#include <stdio.h>

/* Declares into one unit. After a failure the calls do nothing, so one check at the end will do. */
typedef struct {
    Model *model;
    Unit *unit;
    char prefix[64];
    bool failed;
    Error *err;
} Declarer;

static const float DEVIATION = 0.02f;

static Unit *start_unit(Declarer *d, Role role, const char *prefix) {
    snprintf(d->prefix, sizeof d->prefix, "%s", prefix);
    d->unit = d->failed ? NULL : params_add_unit(d->model->params, role, d->err);
    d->failed = !d->unit;
    return d->unit;
}

static Param *tensor(Declarer *d, const char *layer, const char *part, int64_t rows, int64_t cols,
                     Init init) {
    if (d->failed) return NULL;
    Params *params = d->model->params;
    const char *name = pool_format(params->pool, d->err, "%s%s.%s", d->prefix, layer, part);
    Param *param = name ? params_add(params, d->unit, name, rows, cols, init, d->err) : NULL;
    d->failed = !param;
    return param;
}

static Param *matrix(Declarer *d, const char *layer, int64_t rows, int64_t cols, float deviation) {
    return tensor(d, layer, "weight", rows, cols, (Init){.deviation = deviation});
}

static Linear linear(Declarer *d, const char *name, int64_t in, int64_t out, float deviation) {
    Linear layer = {.weight = matrix(d, name, in, out, deviation)};
    layer.bias = tensor(d, name, "bias", 0, out, (Init){0});
    return layer;
}

static Norm norm(Declarer *d, const char *name) {
    Norm layer = {.eps = (float)d->model->shape.norm_eps};
    layer.weight = tensor(d, name, "weight", 0, d->model->shape.width, (Init){.mean = 1});
    layer.bias = tensor(d, name, "bias", 0, d->model->shape.width, (Init){0});
    return layer;
}

static void declare_block(Declarer *d, Block *block, int64_t number) {
    const ModelShape *shape = &d->model->shape;
    int64_t C = shape->width;
    /* The stream sums 2 * layers branches. This keeps its variance independent of the depth. */
    float joining = DEVIATION / sqrtf(2 * (float)shape->layers);
    char prefix[sizeof d->prefix];
    snprintf(prefix, sizeof prefix, "transformer.h.%" PRId64 ".", number);
    block->number = number;
    block->unit = start_unit(d, ROLE_BLOCK, prefix);
    block->attention_norm = norm(d, "ln_1");
    block->qkv = linear(d, "attn.c_attn", C, 3 * C, DEVIATION);
    block->attention_out = linear(d, "attn.c_proj", C, C, joining);
    block->mlp_norm = norm(d, "ln_2");
    block->up = linear(d, "mlp.c_fc", C, shape->hidden, DEVIATION);
    block->down = linear(d, "mlp.c_proj", shape->hidden, C, joining);
}

bool model_declare(Model *model, const ModelShape *shape, Params *params, Error *err) {
    *model = (Model){.shape = *shape, .params = params};
    model->blocks = pool_array(params->pool, shape->layers, sizeof(Block), err);
    if (!model->blocks) return false;
    Declarer d = {.model = model, .err = err};

    model->embedding = start_unit(&d, ROLE_INPUT, "transformer.");
    model->token_table = matrix(&d, "wte", shape->vocab, shape->width, DEVIATION);
    model->position_table = matrix(&d, "wpe", shape->context, shape->width, DEVIATION);

    for (int64_t i = 0; i < shape->layers; i++) declare_block(&d, &model->blocks[i], i);

    model->head = start_unit(&d, ROLE_OUTPUT, "");
    model->final_norm = norm(&d, "transformer.ln_f");
    model->classifier = (Linear){.weight = model->token_table, .transposed = true};
    if (!shape->tied)
        model->classifier.weight = matrix(&d, "lm_head", shape->vocab, shape->width, DEVIATION);
    if (!d.failed) model->classifier.weight->may_be_padded = true;
    return !d.failed;
}
