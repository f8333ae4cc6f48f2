/* Putting a Trainer together. train/step.c is what it then does. */
#include "train/trainer.h"

#include <stdlib.h>

#include "kernels/cpu/cpu.h"

static Device *open_device(const Config *config, Pool *pool, Error *err) {
    const char *kernel_set = getenv("NIBBLE_KERNELS");
    int threads = config->threads == AUTO ? 0 : (int)config->threads;
    Device *device = cpu_open(kernel_set && *kernel_set ? kernel_set : NULL, threads, pool, err);
    if (!device) error_set(err, err->kind, "NIBBLE_KERNELS: %s", err->message);
    if (device && config->device_memory != AUTO) device->capacity = config->device_memory;
    return device;
}

static Workload workload_of(const Config *config) {
    bool trains = config->command & (TRAIN | PLAN);
    return (Workload){.batch = config->command == SAMPLE ? 1 : config->batch_size,
                      .length = config->seq_len,
                      .trains = trains,
                      .recomputes = config->recompute,
                      .drops = config->dropout > 0,
                      .generates = config->command == SAMPLE || config->sample_every > 0};
}

static void reserve_feed(Feed *feed, Memory *memory, int64_t tokens) {
    memory_tensor(memory, &feed->device, "a step's tokens", USE_OTHER, DTYPE_I32, tokens, 1);
    memory_reserve(memory, &feed->host, "a step's tokens", PLACE_PINNED, USE_OTHER,
                   tensor_bytes(feed->device));
}

static void reserve_generation(Trainer *t) {
    int64_t V = t->model.shape.vocab;
    memory_tensor(&t->memory, &t->next_logits, "the next token's logits", USE_OTHER, DTYPE_F32, 1,
                  V);
    memory_reserve(&t->memory, &t->seen_logits, "the next token's logits", PLACE_PINNED, USE_OTHER,
                   tensor_bytes(t->next_logits));
    memory_reserve(&t->memory, &t->candidates, "the next token's candidates", PLACE_HOST, USE_OTHER,
                   V * (int64_t)sizeof *t->candidates);
    memory_reserve(&t->memory, &t->history, "the latest tokens", PLACE_HOST, USE_OTHER,
                   t->config->seq_len * (int64_t)sizeof *t->history);
}

bool trainer_plan(Trainer *t, const Config *config, const ModelShape *shape, Pool *pool,
                  Error *err) {
    *t = (Trainer){.config = config, .device = open_device(config, pool, err)};
    if (!t->device) return false;
    Stream *stream = &t->device->compute;
    Memory *memory = &t->memory;
    *memory = (Memory){.device = t->device, .pool = pool};
    t->params = (Params){.pool = pool, .stream = stream, .precision = config_precision(config)};

    Workload work = workload_of(config);
    OptimizerSettings settings = config_optimizer(config);
    if (!model_declare(&t->model, shape, &t->params, err)) return false;
    if (work.trains && !optimizer_plan(&t->optimizer, &settings, &t->params, memory, err))
        return false;
    for (int64_t i = 0; !work.trains && i < t->params.count; i++) t->params.all[i]->frozen = true;
    params_reserve(&t->params, memory);
    if (!model_reserve(&t->model, work, memory, err)) return false;

    int64_t tokens = (work.trains ? config_global_batch(config) : work.batch) * work.length;
    reserve_feed(&t->tokens, memory, tokens);
    reserve_feed(&t->positions, memory, tokens);
    reserve_feed(&t->targets, memory, tokens);
    memory_reserve(memory, &t->loss, "loss", PLACE_DEVICE, USE_OTHER, sizeof *t->loss);
    memory_reserve(memory, &t->seen_loss, "loss", PLACE_PINNED, USE_OTHER, sizeof *t->loss);
    staging_reserve(&t->staging, stream, memory);
    if (work.generates) reserve_generation(t);
    return memory_check(memory, err);
}

bool trainer_check_fit(const Trainer *t, Error *err) {
    if (memory_fits(&t->memory)) return true;
    const int64_t *bytes = t->memory.bytes[PLACE_DEVICE];
    bool mostly_activations = bytes[USE_ACTIVATIONS] > memory_total(&t->memory, PLACE_DEVICE) / 2;
    const char *remedy =
        !t->model.workload.trains ? "a smaller --batch-size or --seq-len, or --precision bf16-true"
        : mostly_activations      ? "a smaller --batch-size with --grad-accum, or --recompute"
                             : "--optim adamw8bit or adamw4bit, --precision bf16-true, or --freeze";
    const Buffer *largest = memory_largest(&t->memory);
    return fail(
        err, "this needs %s of memory, and there is %s (the largest buffer is %s for %s); try %s",
        show_bytes(memory_total(&t->memory, PLACE_DEVICE)).text,
        show_bytes(t->device->capacity).text, show_bytes(largest->bytes).text, largest->name,
        remedy);
}

bool trainer_start(Trainer *t, const char *folder, Error *err) {
    Pool *pool = t->memory.pool;
    WeightsFile weights;
    if (!trainer_check_fit(t, err) ||
        (folder && !weights_file_open(&weights, &t->model, folder, pool, err)) ||
        !memory_allocate(&t->memory, err))
        return false;
    t->uploaded = t->device->create_event(t->device, pool, err);
    if (!t->uploaded) return false;
    if (folder) return weights_file_load(&weights, &t->model, &t->staging, err);
    params_initialise(&t->params, t->config->seed);
    return true;
}
