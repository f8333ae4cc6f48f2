/* params/internal.h: what the files of params/ share. table.c lists the tensors, and layout.c
 * decides where each lies. params.c says when they move: offload.c moves shards between the host
 * and the device, shards.c between the ranks, and codes.c casts them to float8 on the way. */
#pragma once

#include "params/params.h"

static inline bool params_need_cast(const Params *params) {
    return params->precision.master != params->precision.compute;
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

/* Sees to it that local_value will be current, and that local_grad is used once it is final. */
void params_fetch_own(Params *params, const Unit *unit);
void params_keep_gradient(Params *params, Unit *unit);

void offload_fetch_values(Params *params, const Unit *unit);
void offload_fetch_sums(Params *params, const Unit *unit);
void offload_send_gradient(Params *params, const Unit *unit);
void offload_unit_changed(Params *params, const Unit *unit);

void float8_gather_reserve(Params *params, Memory *memory);
void float8_gather_unit_changed(Params *params, const Unit *unit);
void float8_gather_cast(Params *params, const Unit *unit);
CommBuffer float8_gather_amax_buffer(const Params *params);

void fsdp_all_gather(Params *params, const Unit *unit);
void fsdp_reduce_scatter(Params *params, Unit *unit);
void fsdp_await_reduction(Params *params);
