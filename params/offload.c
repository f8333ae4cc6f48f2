/* Offload: the stored weights live on the host, and the GPU has slots that are filled on demand.
 *
 *     upload:     [values 2, sum 2]   [values 1, sum 1]   [values 0, sum 0]
 *     compute:    [backward 3]        [backward 2]        [backward 1]
 *     download:                       [gradient 3]        [gradient 2]
 *
 * Events alone keep the three streams in order, so the host waits only for a gradient that it is
 * about to apply. When there are several micro-batches, a gradient that had to leave its slot comes
 * back as the sum so far, and the GPU adds to it. So at every level the GPU does the arithmetic
 * that it would do without offload, and gets the same bits. Among several ranks, each moves only
 * its own shards. */
#include "params/internal.h"

void offload_fetch_values(Params *params, const Unit *unit) {
    Device *d = params->stream->device;
    Slot *slot = unit->local_values;
    if (slot->holds == unit) return;
    d->wait(&d->upload, slot->freed);
    EACH_PARAM(p, params, unit)
        d->copy(&d->upload, p->local_value.data, p->host_value.data, tensor_bytes(p->host_value));
    d->record(&d->upload, slot->filled);
    slot->holds = unit;
}

/* `freed` marks the slot's latest download, so it also covers this unit's own earlier one. */
void offload_fetch_sums(Params *params, const Unit *unit) {
    Device *d = params->stream->device;
    Slot *slot = unit->local_grads;
    if (!slot || slot->holds == unit) return;
    d->wait(&d->upload, slot->freed);
    EACH_PARAM(p, params, unit)
        if (!p->frozen && unit->has_sum)
            d->copy(&d->upload, p->local_grad.data, p->master_grad.data,
                    tensor_bytes(p->master_grad));
    d->record(&d->upload, slot->filled);
    slot->holds = unit;
}

void offload_send_gradient(Params *params, const Unit *unit) {
    Device *d = params->stream->device;
    Slot *slot = unit->local_grads;
    if (params->more_to_come && !(slot && slot->is_shared)) return;
    d->record(params->stream, params->grad_written);
    d->wait(&d->download, params->grad_written);
    EACH_PARAM(p, params, unit)
        if (!p->frozen)
            d->copy(&d->download, p->master_grad.data, p->local_grad.data,
                    tensor_bytes(p->master_grad));
    d->record(&d->download, unit->downloaded);
    if (!slot) return;
    d->record(&d->download, slot->freed);
    slot->holds = NULL;
}

/* The host casts, so that half as many bytes cross the bus. A unit with a slot of its own sets off
 * at once, and travels while the host updates the next. */
void offload_unit_changed(Params *params, const Unit *unit) {
    Stream *home = params->home;
    EACH_PARAM(p, params, unit)
        if (params_need_cast(params)) home->run->convert(home, p->host_value, p->master);
    if (!unit->local_values->is_shared) offload_fetch_values(params, unit);
}
