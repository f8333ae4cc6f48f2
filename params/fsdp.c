/* Sharding: a rank keeps a part of each tensor, and sees the whole only while it needs it.
 *
 *     communicate:  [gather 2]       [reduce 3] [gather 1]      [reduce 2] [gather 0]
 *     compute:      [backward 3]     [backward 2]  [settle 3]   [backward 1]  [settle 2]
 *
 * A unit's weights are gathered while the unit before it is computed. Its gradient is summed
 * between the ranks in place, while the next is computed, and then settled: this rank's part of
 * the sum joins that of the earlier micro-batches, and the slot is free again.
 *
 * Each rank has already divided its loss by the scored tokens of the whole step. So the plain sum
 * is the mean's gradient, whatever the number of ranks and however unevenly they are loaded. */
#include "params/internal.h"

/* These list a unit's tensors in params->parcels, and count them. */
static int64_t list_weights(const Params *params, const Unit *unit) {
    int64_t count = 0;
    EACH_PARAM(p, params, unit) {
        if (p->replicated) continue;
        Tensor own =
            param_comes_as_codes(p) ? param_share_of(params, p, p->lent, DTYPE_U8) : p->local_value;
        params->buffers[count++] =
            (CommBuffer){own.data, p->lent, p->share, elements_of(own.dtype)};
    }
    return count;
}

static int64_t list_gradients(const Params *params, const Unit *unit, bool replicated) {
    int64_t count = 0;
    EACH_PARAM(p, params, unit) {
        if (p->frozen || p->replicated != replicated) continue;
        Tensor own = param_share_of(params, p, p->grad.data, p->grad.dtype);
        params->buffers[count++] =
            (CommBuffer){own.data, p->grad.data, p->share, elements_of(own.dtype)};
    }
    return count;
}

/* The compute stream has finished with the slot's last unit by the time it hands over. */
void fsdp_all_gather(Params *params, const Unit *unit) {
    Device *d = params->stream->device;
    Mesh *mesh = &params->mesh;
    Slot *own = unit->local_values, *slot = unit->gathered;
    if (slot->holds == unit) return;
    params_fetch_own(params, unit);
    float8_gather_cast(params, unit);
    mesh_hand_over(mesh, params->stream, &d->communicate);
    if (params->offload) d->wait(&d->communicate, own->filled);
    EACH_PARAM(p, params, unit)
        if (p->replicated)
            d->copy(&d->communicate, p->lent, p->local_value.data, tensor_bytes(p->local_value));
    mesh_collective(mesh, d, &mesh->shards, ALL_GATHER, params->buffers,
                    list_weights(params, unit));
    if (own) d->record(&d->communicate, own->freed);
    d->record(&d->communicate, slot->filled);
    slot->holds = unit;
}

/* The exchanges that sum a gradient: within the group and then between the groups, or, for a tensor
 * that is not cut, between all ranks. */
typedef struct {
    const ProcessGroup *group;
    Collective what;
    bool replicated;
} Stage;

enum { STAGES = 3 };

static Stage reduction_stage(const Mesh *mesh, int number) {
    return (Stage[STAGES]){{&mesh->shards, REDUCE_SCATTER, false},
                           {&mesh->replicas, ALL_REDUCE_SUM, false},
                           {&mesh->all, ALL_REDUCE_SUM, true}}[number];
}

void fsdp_await_reduction(Params *params) {
    Stream *s = params->stream;
    Unit *unit = params->reducing;
    if (!unit) return;
    s->device->collectives->wait(s, unit->unreduced->filled);
    if (unit->local_grads) s->device->wait(s, unit->local_grads->filled);
    EACH_PARAM(p, params, unit) {
        if (p->frozen || p->local_grad.cols == 0) continue;
        Tensor sum = param_owned(p, param_share_of(params, p, p->grad.data, p->grad.dtype));
        if (sum.data != p->local_grad.data)
            s->run->sum_rows(s, (Gradient){p->local_grad, unit->has_sum}, sum);
    }
    params_keep_gradient(params, unit);
    params->reducing = NULL;
}

void fsdp_reduce_scatter(Params *params, Unit *unit) {
    Device *d = params->stream->device;
    Mesh *mesh = &params->mesh;
    bool is_due = unit->unreduced && !(params->more_to_come && params->sharding.reduces_once);
    /* An update exchanges its unit's norm, which must not queue behind this gradient. */
    if (params->update_in_backward) fsdp_await_reduction(params);
    if (is_due) {
        mesh_hand_over(mesh, params->stream, &d->communicate);
        for (int i = 0; i < STAGES; i++) {
            Stage stage = reduction_stage(mesh, i);
            mesh_collective(mesh, d, stage.group, stage.what, params->buffers,
                            list_gradients(params, unit, stage.replicated));
        }
        d->record(&d->communicate, unit->unreduced->filled);
    }
    fsdp_await_reduction(params);
    if (!is_due) return;
    params->reducing = unit;
    if (params->offload) offload_fetch_sums(params, unit);
}

bool params_combine(Params *params, Collective what, CommBuffer at_home, void *on_device,
                    Error *err) {
    Stream *s = params->stream;
    CommBuffer buffer = {params->offload ? on_device : at_home.own, NULL, at_home.count,
                         at_home.elements};
    int64_t bytes = buffer.count * elements_size(buffer.elements);
    if (!params_gather(params)) return true;
    if (params->offload) s->device->copy(s, on_device, at_home.own, bytes);
    mesh_collective_now(&params->mesh, s, &params->mesh.shards, what, &buffer, 1);
    if (params->offload) s->device->copy(s, at_home.own, on_device, bytes);
    return !params->offload || s->device->synchronize(s, err);
}

static int64_t gather_traffic(const Params *params, const Unit *unit) {
    if (!unit->gathered || unit->gathered->holds == unit) return 0;
    unit->gathered->holds = unit;
    return collective_bytes(&params->mesh.shards, ALL_GATHER, params->buffers,
                            list_weights(params, unit));
}

static int64_t reduce_traffic(const Params *params, const Unit *unit) {
    int64_t bytes = 0;
    for (int i = 0; i < STAGES && unit->unreduced; i++) {
        Stage stage = reduction_stage(&params->mesh, i);
        bytes += collective_bytes(stage.group, stage.what, params->buffers,
                                  list_gradients(params, unit, stage.replicated));
    }
    return bytes;
}

static int64_t micro_batch_gathers(const Params *params) {
    int64_t bytes = 0;
    for (const Unit *unit = params->first_unit; unit; unit = unit->after)
        bytes += gather_traffic(params, unit);
    for (const Unit *unit = params->last_unit; unit && params_train_up_to(params, unit);
         unit = unit->before)
        bytes += gather_traffic(params, unit);
    return bytes;
}

static void forget_gathered(const Params *params, bool frozen_too) {
    for (const Unit *unit = params->first_unit; unit; unit = unit->after)
        if (unit->gathered && unit->gathered->holds == unit &&
            (frozen_too || unit_trains(params, unit)))
            unit->gathered->holds = NULL;
}

/* Walks through a step that follows another, since a unit that is still in its slot, and has not
 * been updated, is not gathered again. From the second micro-batch on, all are alike. */
int64_t params_step_traffic(Params *params, int64_t micro_batches) {
    micro_batch_gathers(params);
    forget_gathered(params, false);
    int64_t first = micro_batch_gathers(params), later = micro_batch_gathers(params),
            reductions = 0;
    forget_gathered(params, true);
    CommBuffer scales = float8_gather_amax_buffer(params);
    first += collective_bytes(&params->mesh.shards, ALL_REDUCE_MAX, &scales, 1);
    for (const Unit *unit = params->first_unit; unit; unit = unit->after)
        reductions += reduce_traffic(params, unit);
    return size_add(size_add(first, size_mul(later, micro_batches - 1)),
                    size_mul(reductions, params->sharding.reduces_once ? 1 : micro_batches));
}
