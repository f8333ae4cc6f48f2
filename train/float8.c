#include "train/float8.h"

#include "kernels/comm/ranks.h"

#include <inttypes.h>

/* Not measured here. On an H100, LLM.Q reports a gain of 10% for Qwen2.5 0.5B, which is 896 wide,
 * and of 24% or more from 1.5B, which is 1,536 wide. torchao's own filter leaves out layers of up
 * to 1,024 outputs under one scale, and of up to 2,048 under the scales of rows. */
enum { NARROW_FOR_ONE_SCALE = 1024, NARROW_FOR_LINE_SCALES = 2048 };

bool float8_choose_layers(Trainer *t, Error *err) {
    const Config *config = t->config;
    Model *model = &t->model;
    if (!config->float8) return true;
    if (!t->device->has_float8)
        return fail(err,
                    "--float8 needs float8 tensor cores (compute capability 8.9 or later), and %s "
                    "has none; use --float8 off to train in bf16, or --device cpu to emulate them",
                    t->device->description);
    if (!params_check_globs(&t->params, "float8-skip", &config->float8_skip, err)) return false;
    bool any = false;
    for (Block *block = model->blocks; block < model->blocks + model->shape.layers; block++)
        for (LinearSite site = 0; site < LINEAR_SITES; site++) {
            const Linears *layers = block_linears(block, site);
            for (const Linear *layer = layers->parts; layer < layers->parts + layers->count;
                 layer++)
                any |= layer->weight->in_float8 =
                    !param_matches(layer->weight, &config->float8_skip);
        }
    if (!any)
        return fail_usage(err, "--float8-skip matches every linear layer of the blocks; leave some "
                               "in float8, or use --float8 off");
    model->float8.recipe = &FLOAT8_RECIPES[config->float8 - CHOSE_FIRST];
    memory_reserve(&t->memory, &t->seen_tally, "float8 counts", PLACE_PINNED, USE_OTHER,
                   sizeof *t->seen_tally);
    return true;
}

static bool is_skipped(const Param *weight) {
    return !weight->in_float8;
}

static bool is_padded(const Param *weight) {
    return weight->in_float8 &&
           (weight->value.rows % FLOAT8_MULTIPLE || weight->value.cols % FLOAT8_MULTIPLE);
}

/* One line for a layer in all the blocks where it is `chosen`: h.*.mlp or h.{0,11}.mlp. */
static void list_layer(const Model *model, LinearSite site, int part,
                       bool (*chosen)(const Param *weight), const char *what) {
    char numbers[5 * MAX_LAYERS + 1] = "";
    int64_t count = 0;
    for (int i = 0, used = 0; i < model->shape.layers; i++)
        if (chosen(block_linears(&model->blocks[i], site)->parts[part].weight))
            used +=
                snprintf(numbers + used, sizeof numbers - (size_t)used, count++ ? ",%d" : "%d", i);
    if (count == 0) return;
    const Param *first = block_linears(model->blocks, site)->parts[part].weight;
    const char *zero = strstr(first->name, ".0.") + 1;
    bool all = count == model->shape.layers, braces = !all && count > 1;
    notice("           %s %.*s%s%s%s%s, %" PRId64 " x %" PRId64, what, (int)(zero - first->name),
           first->name, braces ? "{" : "", all ? "*" : numbers, braces ? "}" : "", zero + 1,
           first->value.rows, first->value.cols);
}

static void list_layers(const Model *model, bool (*chosen)(const Param *weight), const char *what) {
    for (LinearSite site = 0; site < LINEAR_SITES; site++)
        for (int part = 0; part < block_linears(model->blocks, site)->count; part++)
            list_layer(model, site, part, chosen, what);
}

static void warn_if_narrow(const Model *model) {
    const Float8Recipe *recipe = model->float8.recipe;
    int narrow = recipe->x.straight == ONE_SCALE ? NARROW_FOR_ONE_SCALE : NARROW_FOR_LINE_SCALES;
    if (model->shape.d_model > narrow) return;
    notice(
        "warning: by published figures, --float8 %s gains little or loses speed up to a width of "
        "%d, and this model's is %" PRId64 "; compare the tokens/s of --float8 off",
        recipe->name, narrow, model->shape.d_model);
}

void float8_announce(const Trainer *t) {
    const Model *model = &t->model;
    if (!model->float8.recipe) return;
    int64_t tokens = model->workload.batch * model->workload.length;
    notice("float8     %s in the blocks' linear layers%s", model->float8.recipe->name,
           t->device->is_host ? ", emulated: a CPU has its rounding, and none of its speed" : "");
    notice("           in %s: the embedding and the head",
           DTYPES[t->params.precision.compute].name);
    list_layers(model, is_skipped, "skipped:");
    list_layers(model, is_padded, "padded to multiples of 16:");
    if (tokens % FLOAT8_MULTIPLE)
        notice("           padded to a multiple of 16: a micro-batch's %" PRId64 " tokens", tokens);
    if (!t->device->is_host) warn_if_narrow(model);
}

void float8_clear_tally(Trainer *t) {
    if (t->seen_tally)
        t->device->zero(&t->device->compute, t->model.float8.tally, sizeof *t->seen_tally);
}

void float8_fetch_tally(Trainer *t) {
    if (t->seen_tally)
        t->device->copy(&t->device->compute, t->seen_tally, t->model.float8.tally,
                        sizeof *t->seen_tally);
}

bool float8_total_tally(Trainer *t, Error *err) {
    Float8Tally *tally = t->seen_tally;
    if (!tally) return true;
    double counts[] = {(double)tally->values, (double)tally->underflowed, (double)tally->saturated};
    if (!ranks_sum(counts, COUNT(counts), err)) return false;
    *tally = (Float8Tally){.values = (uint64_t)counts[0],
                           .underflowed = (uint64_t)counts[1],
                           .saturated = (uint64_t)counts[2]};
    return true;
}

void float8_add_metrics(json_t **event, const Trainer *t) {
    const Float8Tally *tally = t->seen_tally;
    if (!tally) return;
    double values = (double)tally->values;
    json_set_or_drop(event, "float8_underflow", json_float((double)tally->underflowed / values));
    json_set_or_drop(event, "float8_saturation", json_float((double)tally->saturated / values));
}
