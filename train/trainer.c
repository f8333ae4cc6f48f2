/* Putting a Trainer together. train/step.c is what it then does. */
#include "train/trainer.h"

#include "train/devices.h"

static Workload workload_of(const Config *config) {
    bool trains = config_trains(config);
    return (Workload){.batch = config->command == SAMPLE ? 1 : config->batch_size,
                      .length = config->seq_len,
                      .trains = trains,
                      .recomputes = config->recompute,
                      .drops = config->dropout > 0,
                      .generates = config->command == SAMPLE || config->sample_every > 0};
}

static void reserve_generation(Trainer *t) {
    int64_t V = t->model.shape.vocab;
    memory_tensor(&t->memory, &t->next_logits, "the next token's logits", PLACE_DEVICE, USE_OTHER,
                  DTYPE_F32, 1, model_logit_count(&t->model));
    memory_reserve(&t->memory, &t->seen_logits, "the next token's logits", PLACE_PINNED, USE_OTHER,
                   tensor_bytes(t->next_logits));
    memory_reserve(&t->memory, &t->candidates, "the next token's candidates", PLACE_HOST, USE_OTHER,
                   V * (int64_t)sizeof *t->candidates);
    memory_reserve(&t->memory, &t->history, "the latest tokens", PLACE_HOST, USE_OTHER,
                   t->config->seq_len * (int64_t)sizeof *t->history);
}

bool trainer_plan(Trainer *t, const Config *config, Device *device, const ModelShape *shape,
                  Pool *pool, Error *err) {
    Offload offload = device->is_host ? OFFLOAD_NONE : (Offload)config->offload;
    Device *home = offload ? open_host(config, pool, err) : device;
    if (!home) return false;
    *t = (Trainer){
        .config = config,
        .device = device,
        .memory = {.device = device, .pool = pool},
        .params = {pool, &device->compute, &home->compute, offload, config_precision(config)}};
    Memory *memory = &t->memory;

    Workload work = workload_of(config);
    OptimizerSettings settings = config_optimizer(config);
    if (!model_declare(&t->model, shape, &t->params, err)) return false;
    if (work.trains && !optimizer_plan(&t->optimizer, &settings, &t->params, memory, err))
        return false;
    for (int64_t i = 0; !work.trains && i < t->params.count; i++) t->params.all[i]->frozen = true;
    if (!params_reserve(&t->params, memory, err) || !model_reserve(&t->model, work, memory, err))
        return false;

    int64_t tokens = (work.trains ? config_global_batch(config) : work.batch) * work.length;
    feed_reserve(&t->feed, memory, tokens);
    if (work.trains) feed_reserve(&t->ahead, memory, tokens);
    memory_reserve(memory, &t->loss, "loss", PLACE_DEVICE, USE_OTHER, sizeof *t->loss);
    memory_reserve(memory, &t->seen_loss, "loss", PLACE_PINNED, USE_OTHER, sizeof *t->loss);
    staging_reserve(&t->staging, t->params.home, memory);
    if (work.generates) reserve_generation(t);
    return memory_check(memory, err);
}

bool trainer_start(Trainer *t, const char *folder, Error *err) {
    Pool *pool = t->memory.pool;
    WeightsFile weights;
    if (!trainer_check_fit(t, err) ||
        (folder && !weights_file_open(&weights, &t->model, folder, pool, err)) ||
        !memory_allocate(&t->memory, err) || !params_start(&t->params, err) ||
        !(t->feed.uploaded = t->device->create_event(t->device, pool, err)) ||
        !(t->ahead.uploaded = t->device->create_event(t->device, pool, err)))
        return false;
    if (folder) return weights_file_load(&weights, &t->model, &t->staging, err);
    params_initialise(&t->params, t->config->seed);
    return true;
}

double trainer_least_seconds(const Trainer *t) {
    double peak = t->device->peak_flops[t->params.precision.compute];
    return peak > 0 ? model_flops_per_token(&t->model.shape, t->config->seq_len) / peak : 0;
}
