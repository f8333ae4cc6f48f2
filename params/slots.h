/* params/slots.h: what the files of params/ share. layout.c decides where each tensor lies, and
 * offload.c moves tensors between the host and their slots. */
#pragma once

#include "params/params.h"

static inline bool params_need_cast(const Params *params) {
    return params->precision.stored != params->precision.compute;
}

/* A unit's tensors lie in a slot one after another, and each takes up this much. */
static inline int64_t bytes_in_slot(Tensor t) {
    return round_up(tensor_bytes(t), MEMORY_ALIGNMENT);
}

/* Each of these only queues work. */
void offload_acquire(Params *params, const Unit *unit, Pass pass);
void offload_release(Params *params, const Unit *unit);
void offload_gradient_ready(Params *params, const Unit *unit);
void offload_unit_changed(Params *params, const Unit *unit);
