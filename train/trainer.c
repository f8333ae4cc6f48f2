/* Putting a Trainer together. train/step.c is what it then does. */
#include "train/trainer.h"

#include "train/config/devices.h"
#include "train/config/sharding.h"
#include "train/float8.h"
#include "train/load/rank0.h"

/* What may be planned in all, with buffers that only save time. The last tenth is left for NCCL's
 * own buffers, and for other programs. */
static int64_t comfortable_memory(const Trainer *t) {
    return trainer_capacity(t) / 10 * 9;
}

static Workload workload_of(const Trainer *t) {
    const Config *config = t->config;
    const Device *device = t->device;
    bool has_chosen_rows =
        config_is_given(config, "head-rows") || config_is_saved(config, "head-rows");
    bool trains = config_trains(config);
    /* Activating twice saves a fifth of a block's activations. A CPU is so much slower at products
     * than at anything else that it costs about 1% of a step: worth it for fp32's bytes. */
    bool is_fp32_cpu = device->is_host && config->precision == PRECISION_FP32 && !config->float8;
    return (Workload){.batch = config->command & (SAMPLE | PREDICT) ? 1 : config->batch_size,
                      .length = config->seq_len,
                      .trains = trains,
                      .recomputes = config->recompute,
                      .activates_twice = trains && !config->recompute && is_fp32_cpu,
                      .drops = config->dropout > 0,
                      .generates = config->command == SAMPLE || config->sample_every > 0,
                      .head_rows = config->command & (SAMPLE | PREDICT) ? 0 : config->head_rows,
                      .memory_limit =
                          has_chosen_rows ? trainer_capacity(t) : comfortable_memory(t)};
}

static void reserve_logits(Trainer *t, int64_t rows) {
    memory_tensor(&t->memory, &t->next_logits, "predictions", PLACE_DEVICE, USE_OTHER, DTYPE_F32,
                  rows, model_logit_count(&t->model));
    memory_reserve(&t->memory, &t->seen_logits, "predictions", PLACE_PINNED, USE_OTHER,
                   tensor_bytes(t->next_logits));
}

static void reserve_generation(Trainer *t) {
    int64_t V = t->model.shape.vocab;
    reserve_logits(t, 1);
    memory_reserve(&t->memory, &t->candidates, "the next token's candidates", PLACE_HOST, USE_OTHER,
                   V * (int64_t)sizeof *t->candidates);
    memory_reserve(&t->memory, &t->history, "the latest tokens", PLACE_HOST, USE_OTHER,
                   t->config->seq_len * (int64_t)sizeof *t->history);
}

bool trainer_plan(Trainer *t, const Config *config, Device *device, const ModelMetadata *meta,
                  Arena *arena, Error *err) {
    Offload offload = device->is_host ? OFFLOAD_NONE : (Offload)config->offload;
    Device *host = device->is_host ? device : open_host(config, arena, err);
    if (!host) return false;
    Device *home = offload ? host : device;
    *t = (Trainer){
        .config = config,
        .meta = meta,
        .device = device,
        .memory = {.device = device, .arena = arena},
        .params = {arena, &device->compute, &home->compute, offload, config_precision(config)}};
    t->params.update_in_backward = config->update_in_backward;
    Memory *memory = &t->memory;

    Workload work = workload_of(t);
    OptimizerSettings settings = config_optimizer(config);
    if (!model_declare(&t->model, &meta->shape, &t->params, err) || !float8_choose_layers(t, err) ||
        !sharding_plan(&t->params, config, err))
        return false;
    if (work.trains && !optimizer_plan(&t->optimizer, &settings, &t->params, memory, err))
        return false;
    for (int64_t i = 0; !work.trains && i < t->params.count; i++) t->params.all[i]->frozen = true;
    if (!params_reserve(&t->params, memory, err)) return false;

    int64_t tokens = (work.trains ? config_rank_batch(config) : work.batch) * work.length;
    DType dtype = t->params.precision.compute;
    dataloader_reserve(&t->feed, memory, config, meta, tokens, dtype, host->threads);
    if (work.trains)
        dataloader_reserve(&t->ahead, memory, config, meta, tokens, dtype, host->threads);
    memory_reserve(memory, &t->loss, "loss", PLACE_DEVICE, USE_OTHER, sizeof *t->loss);
    memory_reserve(memory, &t->seen_loss, "loss", PLACE_PINNED, USE_OTHER, sizeof *t->loss);
    staging_reserve(&t->staging, t->params.home, memory);
    if (sees_images(&meta->shape))
        reserve_logits(t, work.batch);
    else if (work.generates)
        reserve_generation(t);
    if (!model_reserve(&t->model, work, memory, err)) return false;
    /* A CPU casts a weight in a small fraction of the time that it takes to multiply by it. */
    if (work.trains && config->keep_casts && !device->is_host &&
        !params_keep_casts(&t->params, memory, comfortable_memory(t), err))
        return false;
    return memory_check(memory, err);
}

bool trainer_start(Trainer *t, Error *err) {
    const char *folder = t->meta->folder;
    Arena *arena = t->memory.arena;
    WeightsFile weights;
    if (!trainer_check_fit(t, err) ||
        !await_rank0(!folder || !is_rank0() ||
                         weights_file_open(&weights, &t->model, t->meta, arena, err),
                     err) ||
        !memory_allocate(&t->memory, err) || !params_start(&t->params, err) ||
        !(t->feed.uploaded = t->device->create_event(t->device, arena, err)) ||
        !(t->ahead.uploaded = t->device->create_event(t->device, arena, err)))
        return false;
    model_start(&t->model);
    if (folder)
        return weights_file_load(is_rank0() ? &weights : NULL, &t->model, t->config->seed,
                                 &t->staging, err);
    params_initialise(&t->params, t->config->seed);
    return true;
}

double trainer_least_seconds(const Trainer *t) {
    double peak = t->device->peak_flops[t->params.precision.compute];
    const ModelShape *shape = &t->model.shape;
    double flops = model_flops_per_token(shape, t->config->seq_len) *
                   (double)(sees_images(shape) ? shape->max_seq_len : 1);
    return peak > 0 ? flops / peak / t->params.mesh.all.size : 0;
}
