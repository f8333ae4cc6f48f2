/* Offload: the stored weights live on the host, and the card has slots that are filled on demand.
 *
 *     upload:     [values 2, sum 2]   [values 1, sum 1]   [values 0, sum 0]
 *     compute:    [backward 3]        [backward 2]        [backward 1]
 *     download:                       [gradient 3]        [gradient 2]
 *
 * Events alone keep the three streams in order, so the host never waits in a pass. When there are
 * several micro-batches, a gradient that had to leave its slot comes back as the sum so far, and
 * the card adds to it. So at every level the card does the arithmetic that it would do without
 * offload, and gets the same bits. */
#include "params/slots.h"

static void fetch_values(Params *params, const Unit *unit) {
    Device *d = params->stream->device;
    Slot *slot = unit->values;
    if (slot->holds == unit) return;
    d->wait(&d->upload, slot->freed);
    char *to = slot->data;
    EACH_PARAM(p, params, unit) {
        d->copy(&d->upload, to, p->home_value.data, tensor_bytes(p->home_value));
        to += bytes_in_slot(p->value);
    }
    d->record(&d->upload, slot->filled);
    slot->holds = unit;
}

/* `freed` marks the slot's latest download, so it also covers this unit's own earlier one. */
static void fetch_sums(Params *params, const Unit *unit) {
    Device *d = params->stream->device;
    Slot *slot = unit->grads;
    if (!slot || slot->holds == unit) return;
    d->wait(&d->upload, slot->freed);
    EACH_PARAM(p, params, unit)
        if (!p->frozen && p->has_gradient)
            d->copy(&d->upload, p->grad.data, p->home_grad.data, tensor_bytes(p->home_grad));
    d->record(&d->upload, slot->filled);
    slot->holds = unit;
}

static void fetch(Params *params, const Unit *unit, Pass pass) {
    fetch_values(params, unit);
    if (pass == BACKWARD) fetch_sums(params, unit);
}

void offload_acquire(Params *params, const Unit *unit, Pass pass) {
    Device *d = params->stream->device;
    const Unit *next = pass == FORWARD ? unit->after : unit->before;
    fetch(params, unit, pass);
    d->wait(params->stream, unit->values->filled);
    if (pass == BACKWARD && unit->grads) d->wait(params->stream, unit->grads->filled);
    /* A backward pass ends where nothing below trains. */
    if (next && (pass == FORWARD || params_train_up_to(params, next))) fetch(params, next, pass);
}

void offload_release(Params *params, const Unit *unit) {
    params->stream->device->record(params->stream, unit->values->freed);
}

void offload_gradient_ready(Params *params, const Unit *unit) {
    Device *d = params->stream->device;
    Slot *slot = unit->grads;
    if (!slot || (params->more_to_come && !slot->is_shared)) return;
    d->record(params->stream, params->grad_written);
    d->wait(&d->download, params->grad_written);
    EACH_PARAM(p, params, unit)
        if (!p->frozen)
            d->copy(&d->download, p->home_grad.data, p->grad.data, tensor_bytes(p->home_grad));
    d->record(&d->download, slot->freed);
    d->record(&d->download, unit->downloaded);
    slot->holds = NULL;
}

/* The host casts, so that half as many bytes cross the bus. A unit with a slot of its own sets off
 * at once, and travels while the host updates the next. */
void offload_unit_changed(Params *params, const Unit *unit) {
    Stream *home = params->home;
    EACH_PARAM(p, params, unit)
        if (params_need_cast(params)) home->run->convert(home, p->home_value, p->stored);
    if (!unit->values->is_shared) fetch_values(params, unit);
}
