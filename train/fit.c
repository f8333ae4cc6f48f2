/* Whether a plan fits, and if not, what would. */
#include "train/trainer.h"

#include <sys/resource.h>

#include "base/machine.h"
#include "kernels/comm/ranks.h"

/* Ranks on one host share its memory. A plan puts them all on this one, unless --device-memory
 * describes other machines. */
static int64_t ranks_here(const Trainer *t) {
    if (t->config->command != PLAN) return ranks()->local_count;
    return t->config->device_memory == AUTO ? t->config->ranks : 1;
}

/* `ulimit -v` or `-d`, with which some clusters hold each process to its memory. */
static int64_t process_limit(int resource) {
    struct rlimit limit;
    bool is_set = getrlimit(resource, &limit) == 0 && limit.rlim_cur < (rlim_t)INT64_MAX;
    return is_set ? (int64_t)limit.rlim_cur : INT64_MAX;
}

int64_t trainer_capacity(const Trainer *t) {
    if (!t->device->is_host) return t->device->capacity;
    int64_t share = t->device->capacity / ranks_here(t);
    if (t->config->device_memory != AUTO) return share;
    return size_min(share, size_min(process_limit(RLIMIT_AS), process_limit(RLIMIT_DATA)));
}

static int64_t host_bytes(const Trainer *t) {
    return size_mul(
        size_add(memory_total(&t->memory, PLACE_PINNED), memory_total(&t->memory, PLACE_HOST)),
        ranks_here(t));
}

static bool fits_device(const Trainer *t) {
    return memory_total(&t->memory, PLACE_DEVICE) <= trainer_capacity(t);
}

/* We cannot know the main memory of another machine. */
static bool fits_host(const Trainer *t) {
    return t->config->device_memory != AUTO || host_bytes(t) <= machine_memory(THIS_MACHINE);
}

bool trainer_fits(const Trainer *t) {
    return fits_device(t) && fits_host(t);
}

static bool would_fit(const Trainer *t, const Config *config) {
    Arena arena = {0};
    Trainer other;
    Error ignored;
    bool fits =
        trainer_plan(&other, config, t->device, t->meta, &arena, &ignored) && trainer_fits(&other);
    arena_free(&arena);
    return fits;
}

/* Sharding, offload and recomputation change no result but for rounding, so they can be recommended
 * outright. This plans the run again with each, cheapest first. NULL if none is enough. */
static const char *harmless_remedy(const Trainer *t) {
    static const char *const remedies[2][OFFLOAD_WEIGHTS + 1] = {
        {NULL, "--offload optimizer", "--offload gradients", "--offload weights"},
        {"--recompute", "--offload optimizer --recompute", "--offload gradients --recompute",
         "--offload weights --recompute"}};
    Config config = *t->config;
    config.shard = SHARD_FULL;
    if (config.ranks > 1 && would_fit(t, &config)) return "--shard full";
    config.shard = t->config->shard;
    int deepest = t->device->is_host ? OFFLOAD_NONE : OFFLOAD_WEIGHTS;
    for (int recompute = 0; recompute < 2; recompute++) {
        config.recompute = t->config->recompute || recompute;
        for (config.offload = (int)t->params.offload; config.offload <= deepest; config.offload++)
            if (would_fit(t, &config)) return remedies[recompute][config.offload];
    }
    return NULL;
}

static const char *other_remedies(const Trainer *t) {
    const int64_t *bytes = t->memory.bytes[PLACE_DEVICE];
    if (!t->model.workload.trains)
        return "a smaller --batch-size or --seq-len, or --precision bf16-true";
    bool for_weights =
        fits_device(t) || bytes[USE_ACTIVATIONS] <= memory_total(&t->memory, PLACE_DEVICE) / 2;
    if (t->params.update_in_backward && t->params.precision.master == DTYPE_BF16)
        return for_weights ? "more ranks, or --freeze" : "a smaller --batch-size or --seq-len";
    return for_weights
               ? "--optim adamw8bit or adamw4bit, --precision bf16-true, --lean, or --freeze"
               : "a smaller --batch-size with --grad-accum, or --recompute";
}

bool trainer_check_fit(const Trainer *t, Error *err) {
    if (fits_device(t))
        return fits_host(t) ||
               fail(err, "this needs %s of main memory beside the GPU's, and there is %s; try %s",
                    show_bytes(host_bytes(t)).text, show_bytes(machine_memory(THIS_MACHINE)).text,
                    other_remedies(t));
    const Buffer *largest = memory_largest(&t->memory);
    const char *remedy = harmless_remedy(t);
    return fail(err,
                "%s needs %s of %s, and there is %s (the largest buffer is %s for %s); %s%s%s %s",
                t->config->ranks > 1 ? "each rank" : "this",
                show_bytes(memory_total(&t->memory, PLACE_DEVICE)).text,
                t->device->is_host ? "memory" : "GPU memory", show_bytes(trainer_capacity(t)).text,
                show_bytes(largest->bytes).text, largest->name, remedy ? "it fits with " : "",
                remedy ? remedy : "", remedy ? ", or else try" : "try", other_remedies(t));
}
