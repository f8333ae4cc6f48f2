#include "train/config/sharding.h"

#include <inttypes.h>

#include "kernels/comm/ranks.h"

static bool plan_mesh(Mesh *mesh, const Config *c, Error *err) {
    const Ranks *here = ranks();
    int count = (int)c->ranks, rank = c->command == PLAN ? 0 : here->rank;
    bool is_hybrid = c->shard == SHARD_HYBRID || c->shard == SHARD_HYBRID_GRAD_OP;
    if (is_hybrid && count > 1 && c->shard_group == AUTO) {
        if (c->command == PLAN)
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

/* A rank that keeps whole gradients anyway may as well reduce them only once. It does not keep
 * them if they are offloaded, or have another dtype than the sums. */
static bool reduces_once(const Params *params, const Config *c) {
    bool accumulates = config_micro_batches(c) > 1;
    if (params->update_in_backward) return false;
    if (accumulates && c->reduce_every != REDUCE_EVERY_AUTO)
        return c->reduce_every == REDUCE_EVERY_STEP;
    return params->mesh.shards.size == 1 && params->offload < OFFLOAD_GRADIENTS &&
           params->precision.reduce == params->precision.gradient;
}

bool sharding_plan(Params *params, const Config *c, Error *err) {
    if (!plan_mesh(&params->mesh, c, err)) return false;
    params->prefetch = (int)c->prefetch;
    params->sharding = (Sharding){
        .keeps_gathered = c->shard == SHARD_GRAD_OP || c->shard == SHARD_HYBRID_GRAD_OP,
        .reduces_once = reduces_once(params, c),
        .gathers_codes = c->float8_all_gather,
        .replicate = c->replicate,
        .block_size = c->block_size == AUTO ? 0 : c->block_size,
    };
    return params_cut(params, err);
}

MeshSummary describe_mesh(const Mesh *mesh) {
    MeshSummary summary;
    if (mesh->shards.size > 1 && mesh->replicas.size > 1)
        snprintf(summary.text, sizeof summary.text,
                 "%d ranks, in %d groups that each shard the model", mesh->all.size,
                 mesh->replicas.size);
    else
        snprintf(summary.text, sizeof summary.text, "%d ranks, each with %s of the model",
                 mesh->all.size, mesh->shards.size > 1 ? "a shard" : "all");
    return summary;
}
