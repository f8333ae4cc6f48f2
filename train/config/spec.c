#include "train/config/spec.h"

#include "kernels/comm/ranks.h"

/* A dry run takes the part of rank 0, which has the largest shards. */
static bool resolve_mesh(Mesh *mesh, const Config *c, Error *err) {
    const Ranks *here = ranks();
    int count = (int)c->ranks, rank = c->command->is_dry_run ? 0 : here->rank;
    bool is_hybrid = c->shard == SHARD_HYBRID || c->shard == SHARD_HYBRID_GRAD_OP;
    if (is_hybrid && count > 1 && c->shard_group == AUTO) {
        if (c->command->is_dry_run)
            return fail_usage(err,
                              "plan cannot see the hosts; give the ranks on each as --shard-group");
        if (here->local_count * here->hosts != count)
            return fail_usage(err,
                              "--shard hybrid makes a group of each host, but they have unequal "
                              "numbers of ranks; even them out, or give --shard-group");
        *mesh = mesh_plan(count, rank, here->local_count, here->host, here->local_rank);
        return true;
    }
    int size = c->shard == SHARD_NONE || count == 1 ? 1 : is_hybrid ? (int)c->shard_group : count;
    if (count % size != 0)
        return fail_usage(err, "--shard-group %d must divide the %d ranks", size, count);
    *mesh = mesh_plan(count, rank, size, rank / size, rank % size);
    return true;
}

static bool resolve_parallel(ParallelSpec *p, const Config *c, const Device *device, Error *err) {
    *p = (ParallelSpec){.offload = device->is_host ? OFFLOAD_NONE : (Offload)c->offload,
                        .prefetch = (int)c->prefetch,
                        .update_in_backward = c->update_in_backward};
    if (!resolve_mesh(&p->mesh, c, err)) return false;
    /* A rank that keeps whole gradients anyway may as well reduce them once in a step. It does not
     * keep them if they are sharded, offloaded, or reduced in another dtype. */
    Precision precision = config_precision(c);
    bool reduces_once = p->mesh.shards.size == 1 && p->offload < OFFLOAD_GRADIENTS &&
                        precision.reduce == precision.gradient;
    if (config_micro_batches(c) > 1 && c->reduce_every != AUTO)
        reduces_once = c->reduce_every == REDUCE_EVERY_STEP;
    p->sharding = (Sharding){
        .keeps_gathered = c->shard == SHARD_GRAD_OP || c->shard == SHARD_HYBRID_GRAD_OP,
        .reduces_once = reduces_once && !c->update_in_backward,
        .gathers_float8 = c->float8_all_gather,
        .replicate = c->replicate,
        .block_size = c->block_size == AUTO ? 0 : c->block_size,
    };
    return true;
}

static ModelSpec resolve_model(const Config *c, const Spec *spec) {
    bool trains = c->command->trains, is_cpu = spec->device->is_host;
    /* Buffers that only save time must leave a tenth of the memory to NCCL and other programs. */
    int64_t comfortable = spec->capacity / 10 * 9;
    /* Recomputing the MLP's activation saves a fifth of a block's activations. On a CPU it costs
     * about 1% of a step, which is worth it for fp32's bytes, but more in a narrow model. */
    bool is_cheap = is_cpu && c->precision == PRECISION_FP32 && c->float8 == FLOAT8_OFF &&
                    spec->meta->shape.d_model >= 512;
    /* A packed batch numbers its rows in 32 bits. */
    bool packs = c->pack && (trains || c->command->scores) && !sees_images(&spec->meta->shape) &&
                 size_mul(spec->data.micro_batch, c->seq_len) <= INT32_MAX;
    return (ModelSpec){
        .precision = config_precision(c),
        .workload = {.batch = spec->data.micro_batch,
                     .length = c->seq_len,
                     .trains = trains,
                     .recomputes = c->recompute,
                     .activates_twice = trains && !c->recompute && is_cheap,
                     .drops = c->dropout > 0,
                     .packs = packs,
                     .generates = c->command->generates || c->sample_every > 0,
                     .head_rows = c->command->one_sample ? 0 : c->head_rows,
                     .memory_limit = config_is_set(c, "head-rows") ? spec->capacity : comfortable},
        .in_int16 = c->matmul == MATMUL_INT16,
        .dropout = (float)c->dropout,
        .float8 = c->float8 == FLOAT8_OFF ? NULL : &FLOAT8_RECIPES[c->float8],
        .float8_skip = c->float8_skip,
        /* A CPU casts a weight in a small fraction of the time that it takes to multiply by it. */
        .casts_limit = trains && c->keep_casts && !is_cpu ? comfortable : 0,
    };
}

bool spec_resolve(Spec *spec, const Config *c, const ModelMetadata *meta, Device *device,
                  Arena *arena, Error *err) {
    *spec = (Spec){
        .meta = meta,
        .device = device,
        .host = device->is_host ? device : open_host(c, arena, err),
        .capacity = rank_capacity(c, device),
        .seed = c->seed,
        .data = {.seq_len = c->seq_len,
                 .global_batch = config_global_batch(c),
                 .rank_batch = config_rank_batch(c),
                 .micro_batch = c->command->one_sample ? 1 : c->batch_size,
                 .shuffles = c->shuffle,
                 .crops = c->augment != AUGMENT_NONE,
                 .mirrors = c->augment == AUGMENT_CROP_FLIP,
                 .recipe = meta->recipe},
        .optimizer = config_optimizer(c),
        .sampling = {c->prompt ? c->prompt : "", c->tokens, c->top_k, c->temperature, c->top_p},
        .origin = c,
    };
    spec->data.recipe.has_first_rules = config_has_first_data_rules(c);
    spec->model = resolve_model(c, spec);
    return spec->host && resolve_parallel(&spec->parallel, c, device, err);
}

/* Decimals are inexact in binary: 1.1 epochs of 10 steps come to a hair more than 11. */
static double whole_steps(double steps) {
    return ceil(steps * (1 - 1e-14));
}

enum { USUAL_VALIDATIONS = 10, LONGEST_USUAL_INTERVAL = 250 };

/* --eval-every auto. Work is counted and not timed, so that a run validates at the same steps on
 * every machine. Training on a sample is three forward passes' work, and validation may take one
 * part in ten of the whole. */
static int64_t usual_eval_interval(const Config *c, double steps, const Dataset *data,
                                   const Dataset *held) {
    double epochs = steps * (double)config_global_batch(c) / (double)dataset_samples(data);
    double share = data->tokens > 0 && held->tokens > 0
                       ? (double)held->tokens / (double)data->tokens
                       : (double)dataset_samples(held) / (double)dataset_samples(data);
    double affordable = floor(3 * epochs / 9 / share) - 1; /* besides the one at step 0 */
    double usual = fmin(ceil(steps / USUAL_VALIDATIONS), LONGEST_USUAL_INTERVAL);
    return (int64_t)fmax(usual, ceil(steps / fmax(affordable, 1)));
}

static bool check_needs_no_validation(const Config *c, const char *option, bool is_on, Error *err) {
    return !is_on || !config_asks_for(c, option) || config_overrides(c, "val-fraction", option) ||
           fail_usage(err,
                      "--%s has no effect here: nothing is held out for validation; give --val or "
                      "a --val-fraction above 0, or leave it out",
                      option);
}

bool run_spec_resolve(RunSpec *spec, const Config *c, const Dataset *data,
                      const Dataset *validation, Error *err) {
    double epoch_steps = c->epochs * (double)dataset_samples(data) / (double)config_global_batch(c);
    double steps = c->steps == AUTO ? whole_steps(epoch_steps) : (double)c->steps;
    if (steps > MAX_STEPS)
        return fail_usage(err, "--epochs comes to over %g steps; lower it", MAX_STEPS);
    double warmup =
        c->warmup.is_percent ? whole_steps(steps * c->warmup.amount / 100) : c->warmup.amount;
    *spec = (RunSpec){
        .schedule = {(ScheduleKind)c->schedule, c->lr, c->min_lr, (int64_t)warmup, (int64_t)steps},
        .sample_every = c->sample_every,
        .save_every = c->save_every,
        .saves = c->save,
        .keep = c->keep,
        .stop_after = c->stop_after,
        .time_limit = c->time_limit,
    };
    if (dataset_samples(validation) == 0)
        return check_needs_no_validation(c, "eval-every", c->eval_every > 0, err) &&
               check_needs_no_validation(c, "keep-best", c->keep_best, err);
    spec->validates_first = c->eval_every == AUTO;
    spec->eval_every =
        c->eval_every == AUTO ? usual_eval_interval(c, steps, data, validation) : c->eval_every;
    return true;
}
