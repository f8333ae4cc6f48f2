/* Whether a memory plan fits the machine, and if not, which options would make it fit. */
#include "train/config/spec.h"

#include <sys/resource.h>

#include "base/machine.h"
#include "kernels/comm/ranks.h"

/* Ranks on one host share its memory. A dry run puts them all on this host, unless --device-memory
 * describes other machines. */
static int64_t ranks_here(const Config *c) {
    if (!c->command->is_dry_run) return ranks()->local_count;
    return c->device_memory == AUTO ? c->ranks : 1;
}

/* `ulimit -v` or `-d`, with which some clusters hold each process to its memory. */
static int64_t process_limit(int resource) {
    struct rlimit limit;
    bool is_set = getrlimit(resource, &limit) == 0 && limit.rlim_cur < (rlim_t)INT64_MAX;
    return is_set ? (int64_t)limit.rlim_cur : INT64_MAX;
}

int64_t rank_capacity(const Config *config, const Device *device) {
    if (!device->is_host) return device->capacity;
    int64_t share = device->capacity / ranks_here(config);
    if (config->device_memory != AUTO) return share;
    return size_min(share, size_min(process_limit(RLIMIT_AS), process_limit(RLIMIT_DATA)));
}

static int64_t host_bytes(const Config *c, const Memory *plan) {
    return size_mul(size_add(memory_total(plan, PLACE_PINNED), memory_total(plan, PLACE_HOST)),
                    ranks_here(c));
}

/* Under --device-memory the plan is for another machine, whose main memory is unknown. */
bool plan_fits(const Spec *spec, const Memory *plan) {
    const Config *c = spec->origin;
    return memory_total(plan, PLACE_DEVICE) <= spec->capacity &&
           (c->device_memory != AUTO || host_bytes(c, plan) <= machine_memory(THIS_MACHINE));
}

static bool variation_fits(const Config *config, const Spec *spec, FitTest *would_fit) {
    Arena arena = {0};
    Spec varied;
    Error ignored;
    bool fits = spec_resolve(&varied, config, spec->meta, spec->device, &arena, &ignored) &&
                would_fit(&varied);
    arena_free(&arena);
    return fits;
}

/* Sharding, offload and recomputation change no result but for rounding, so they can be recommended
 * outright. This plans the run again with each, cheapest first, and gives NULL if none is enough.
 */
static const char *harmless_remedy(const Spec *spec, FitTest *would_fit) {
    static const char *const remedies[2][OFFLOAD_WEIGHTS + 1] = {
        {NULL, "--offload optimizer", "--offload gradients", "--offload weights"},
        {"--recompute", "--offload optimizer --recompute", "--offload gradients --recompute",
         "--offload weights --recompute"}};
    Config c = *spec->origin;
    c.shard = SHARD_FULL;
    if (c.ranks > 1 && variation_fits(&c, spec, would_fit)) return "--shard full";
    c.shard = spec->origin->shard;
    int deepest = spec->device->is_host ? OFFLOAD_NONE : OFFLOAD_WEIGHTS;
    for (int recompute = 0; recompute < 2; recompute++) {
        c.recompute = spec->origin->recompute || recompute;
        for (c.offload = (int)spec->parallel.offload; c.offload <= deepest; c.offload++)
            if (variation_fits(&c, spec, would_fit)) return remedies[recompute][c.offload];
    }
    return NULL;
}

static const char *other_remedies(const Spec *spec, bool for_activations) {
    if (!spec->model.workload.trains)
        return "a smaller --batch-size or --seq-len, or --precision bf16-true";
    if (spec->parallel.update_in_backward && spec->model.precision.master == DTYPE_BF16)
        return for_activations ? "a smaller --batch-size or --seq-len" : "more ranks, or --freeze";
    return for_activations
               ? "a smaller --batch-size with --grad-accum, or --recompute"
               : "--optim adamw8bit or adamw4bit, --precision bf16-true, --lean, or --freeze";
}

bool check_plan_fits(const Spec *spec, const Memory *plan, FitTest *would_fit, Error *err) {
    if (plan_fits(spec, plan)) return true;
    int64_t needed = memory_total(plan, PLACE_DEVICE);
    if (needed <= spec->capacity)
        return fail(err, "this needs %s of main memory beside the GPU's, and there is %s; try %s",
                    show_bytes(host_bytes(spec->origin, plan)).text,
                    show_bytes(machine_memory(THIS_MACHINE)).text, other_remedies(spec, false));
    const Buffer *largest = memory_largest(plan);
    const char *remedy = harmless_remedy(spec, would_fit);
    return fail(err,
                "%s needs %s of %s, and there is %s (the largest buffer is %s for %s); %s%s%s %s",
                spec->origin->ranks > 1 ? "each rank" : "this", show_bytes(needed).text,
                spec->device->is_host ? "memory" : "GPU memory", show_bytes(spec->capacity).text,
                show_bytes(largest->bytes).text, largest->name, remedy ? "it fits with " : "",
                remedy ? remedy : "", remedy ? ", or else try" : "try",
                other_remedies(spec, plan->bytes[PLACE_DEVICE][USE_ACTIVATIONS] > needed / 2));
}
