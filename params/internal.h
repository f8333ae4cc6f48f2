/* params/internal.h: what the files of params/ share. table.c lists the tensors, and layout.c
 * decides where each lies. params.c says when they move: offload.c moves shards between the host
 * and the device, shards.c between the ranks, and codes.c casts them to float8 on the way. */
#pragma once

#include "params/params.h"

static inline bool params_need_cast(const Params *params) {
    return params->precision.stored != params->precision.compute;
}

/* Whether weights are cut, and whether gradients have to be summed with others. */
static inline bool params_gather(const Params *params) {
    return params->mesh.shards.size > 1;
}

static inline bool params_reduce(const Params *params) {
    return params->mesh.all.size > 1;
}

/* Where this rank's share lies in the whole, which in a plan has no address. */
static inline Tensor param_share_of(const Params *params, const Param *p, void *whole,
                                    DType dtype) {
    int64_t place = p->replicated ? 0 : params->mesh.shards.rank;
    char *own = whole ? (char *)whole + place * p->share * DTYPES[dtype].size : NULL;
    return tensor_make(own, dtype, 1, p->share);
}

/* Each of the rest only queues work, but for what the listener does with a gradient. */

/* Sees to it that own_value will be current, and that own_grad is used once it is final. */
void params_fetch_own(Params *params, const Unit *unit);
void params_keep_gradient(Params *params, Unit *unit);

void offload_fetch_values(Params *params, const Unit *unit);
void offload_fetch_sums(Params *params, const Unit *unit);
void offload_send_gradient(Params *params, const Unit *unit);
void offload_unit_changed(Params *params, const Unit *unit);

void codes_reserve(Params *params, Memory *memory);
void codes_unit_changed(Params *params, const Unit *unit);
void codes_cast(Params *params, const Unit *unit);
Parcel codes_scales_parcel(const Params *params);

void shards_gather(Params *params, const Unit *unit);
void shards_reduce(Params *params, Unit *unit);
void shards_settle(Params *params);
