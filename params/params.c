/* What stands behind acquire, release and a ready gradient. */
#include "params/internal.h"

void params_fetch_own(Params *params, const Unit *unit) {
    Stream *s = params->stream;
    Slot *slot = unit->local_values;
    if (params->offload) offload_fetch_values(params, unit);
    if (!slot || slot->holds == unit) return;
    if (unit->gathered) s->device->wait(s, slot->freed);
    Tensor *casts = params->tensors, *stored = casts + unit->count;
    int64_t count = 0;
    EACH_PARAM(p, params, unit) {
        casts[count] = param_owned(p, p->local_value);
        stored[count] = p->master;
        count += p->master.cols > 0;
    }
    s->run->convert_all(s, casts, stored, count);
    slot->holds = unit;
}

static void fetch(Params *params, const Unit *unit, Pass pass) {
    (unit->gathered ? fsdp_all_gather : params_fetch_own)(params, unit);
    if (params->offload && pass == BACKWARD && !unit->unreduced) offload_fetch_sums(params, unit);
}

/* Sends for the units that the pass will want next. A backward pass ends where nothing below
 * trains. */
static void prefetch(Params *params, const Unit *unit, Pass pass) {
    for (int ahead = 0; ahead < params->prefetch; ahead++) {
        unit = pass == FORWARD ? unit->after : unit->before;
        if (!unit || (pass == BACKWARD && !params_train_up_to(params, unit))) return;
        fetch(params, unit, pass);
    }
}

void params_acquire(Params *params, const Unit *unit, Pass pass) {
    Stream *s = params->stream;
    fetch(params, unit, pass);
    if (unit->gathered)
        s->device->collectives->wait(s, unit->gathered->filled);
    else if (params->offload)
        s->device->wait(s, unit->local_values->filled);
    if (pass == BACKWARD && unit->local_grads && !unit->unreduced)
        s->device->wait(s, unit->local_grads->filled);
    if (unit->gathered || params->offload) prefetch(params, unit, pass);
    EACH_PARAM(p, params, unit) {
        assert(!p->value.data);
        p->value.data = p->lent;
    }
}

void params_release(Params *params, const Unit *unit) {
    Stream *s = params->stream;
    const Slot *slot = unit->gathered ? unit->gathered : unit->local_values;
    assert(!slot || slot->holds == unit);
    if (params->offload && !unit->gathered) s->device->record(s, unit->local_values->freed);
    EACH_PARAM(p, params, unit) p->value.data = NULL;
}

static void update(Params *params, const Unit *unit) {
    if (!unit) return;
    params->has_updated = true;
    params->listener.update(params->listener.context, unit);
}

/* The unit before is updated only now, so that the host works on it while the device finds and
 * sends this one's gradient. But across a frozen unit, the two may want the same slot. */
static void send_and_update(Params *params, const Unit *unit) {
    const Unit *before = params->homing;
    bool is_in_the_way = before && before->master_grads == unit->master_grads;
    if (is_in_the_way) update(params, before);
    offload_send_gradient(params, unit);
    if (!is_in_the_way) update(params, before);
    params->homing = unit;
}

void params_keep_gradient(Params *params, Unit *unit) {
    unit->has_sum = true;
    if (!params->more_to_come && params->listener.measure)
        params->listener.measure(params->listener.context, unit);
    if (params->update_in_backward)
        (params->offload ? send_and_update : update)(params, unit);
    else if (params->offload)
        offload_send_gradient(params, unit);
}

void params_gradient_ready(Params *params, Unit *unit) {
    EACH_PARAM(p, params, unit) assert(p->frozen || p->has_gradient);
    if (params_reduce(params))
        fsdp_reduce_scatter(params, unit);
    else if (unit_trains(params, unit))
        params_keep_gradient(params, unit);
}

Gradient param_gradient(Param *param) {
    Gradient gradient = {param->grad, param->has_gradient};
    param->has_gradient = true;
    return gradient;
}

void params_begin_micro_batch(Params *params, bool first, bool last) {
    bool starts_afresh = first || (params_reduce(params) && !params->sharding.reduces_once);
    for (Unit *unit = params->first_unit; unit; unit = unit->after) {
        unit->has_sum &= !first;
        EACH_PARAM(p, params, unit) p->has_gradient &= !starts_afresh;
    }
    params->more_to_come = !last;
}

void params_end_micro_batch(Params *params) {
    fsdp_await_reduction(params);
    update(params, params->homing);
    params->homing = NULL;
    params->has_updated = false;
}

bool params_await_gradient(Params *params, const Unit *unit, Error *err) {
    Device *device = params->stream->device;
    return !params->offload || device->await(device, unit->downloaded, err);
}

void params_unit_changed(Params *params, const Unit *unit) {
    Slot *slots[] = {unit->local_values, unit->gathered};
    for (int64_t i = 0; i < COUNT(slots); i++)
        if (slots[i] && slots[i]->holds == unit) slots[i]->holds = NULL;
    float8_gather_unit_changed(params, unit);
    if (params->offload) offload_unit_changed(params, unit);
}

void params_changed(Params *params) {
    for (const Unit *unit = params->first_unit; unit; unit = unit->after)
        params_unit_changed(params, unit);
}
