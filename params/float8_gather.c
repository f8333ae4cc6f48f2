/* Float8 all-gather: ranks cast their shards first, and exchange one byte for each weight.
 *
 * That gives the codes that casting the gathered weight would, provided that every rank uses the
 * scale of the whole. So whenever weights change, each rank notes the largest magnitude in each of
 * its shards, and the next gather begins with one exchange that finds the largest of them all. */
#include "params/internal.h"

void float8_gather_reserve(Params *params, Memory *memory) {
    Scales *scales = &params->scales;
    bool any = false;
    for (int64_t i = 0; i < params->count && params->sharding.gathers_codes; i++) {
        Param *p = params->all[i];
        if (p->in_float8 && !p->replicated) p->value.dtype = DTYPE_U8, any = true;
    }
    if (!any) return;
    const char *name = "float8 scales";
    memory_tensor(memory, &scales->at_home, name, params_master_place(params), USE_OTHER, DTYPE_F32,
                  1, params->count);
    memory_tensor(memory, &scales->largest, name, PLACE_DEVICE, USE_OTHER, DTYPE_F32, 1,
                  params->count);
    memory_tensor(memory, &scales->rounded, name, PLACE_DEVICE, USE_OTHER,
                  params->precision.compute, 1, params->count);
    memory_reserve(memory, &scales->unread, name, PLACE_DEVICE, USE_OTHER, sizeof(float));
}

/* A share has no rows of its own. It is given some, as the kernels want them. */
static Tensor as_matrix(const Param *p, Tensor share) {
    int64_t cols = FLOAT8_MULTIPLE;
    while (cols < 1024 && p->share % (2 * cols * FLOAT8_MULTIPLE) == 0) cols *= 2;
    return tensor_make(share.data, share.dtype, p->share / cols, cols);
}

void float8_gather_unit_changed(Params *params, const Unit *unit) {
    Stream *home = params->home;
    float *largest = params->scales.at_home.data;
    if (!largest) return;
    home->device->zero(home, largest + unit->first, unit->count * (int64_t)sizeof(float));
    for (int64_t i = unit->first; i < unit->first + unit->count; i++) {
        const Param *p = params->all[i];
        if (param_comes_as_codes(p))
            home->run->find_amax(home, (Amax){largest + i}, as_matrix(p, p->master));
    }
    params->scales.are_stale = true;
}

CommBuffer float8_gather_amax_buffer(const Params *params) {
    return (CommBuffer){params->scales.largest.data, NULL, params->scales.largest.cols, OF_F32};
}

/* Codes come from weights in the compute dtype. Rounding keeps their order, so the largest of the
 * rounded weights is the largest weight, rounded. */
static void refresh_scales(Params *params) {
    Stream *s = params->stream;
    Scales *scales = &params->scales;
    CommBuffer buffer = float8_gather_amax_buffer(params);
    s->device->copy(s, scales->largest.data, scales->at_home.data, tensor_bytes(scales->largest));
    mesh_collective_now(&params->mesh, s, &params->mesh.shards, ALL_REDUCE_MAX, &buffer, 1);
    s->run->convert(s, scales->rounded, scales->largest);
    s->run->convert(s, scales->largest, scales->rounded);
    scales->are_stale = false;
}

/* The codes go straight to their place among the others', once nothing else writes there. */
void float8_gather_cast(Params *params, const Unit *unit) {
    Stream *s = params->stream;
    if (!params->scales.largest.data) return;
    /* The units that a backward pass has yet to reach have not been updated. */
    if (params->scales.are_stale && !params->has_updated) refresh_scales(params);
    s->device->wait(s, unit->gathered->filled);
    if (params->offload) s->device->wait(s, unit->local_values->filled);
    EACH_PARAM(p, params, unit) {
        if (!param_comes_as_codes(p)) continue;
        Float8Matrix codes = {as_matrix(p, param_share_of(params, p, p->lent, DTYPE_U8)), E4M3,
                              .inverse_scales = params->scales.unread};
        s->run->float8_cast(s, &(Float8Cast){.straight = codes,
                                             .x = as_matrix(p, p->local_value),
                                             .largest = {p->largest}});
    }
}
