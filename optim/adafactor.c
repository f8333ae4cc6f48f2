#include "optim/adafactor.h"

/* The next tensor's then start where a GPU can read four at once. */
static int64_t room_for(const AdamTensor *t) {
    return t->v.format == STATE_FACTORED ? round_up(factored_count(t->factored), 4) : 0;
}

static CommBuffer all_sums(Trained unit, double *sums) {
    CommBuffer all = {sums, .elements = OF_F64};
    for (int64_t i = 0; i < unit.count; i++) all.count += room_for(&unit.tensors[i]);
    return all;
}

void adafactor_plan_scratch(AdafactorScratch *room, Trained unit) {
    room->count = size_max(room->count, all_sums(unit, NULL).count);
}

void adafactor_reserve(AdafactorScratch *room, const Params *params, Memory *memory) {
    const char *name = "a unit's margins";
    Place home = params_master_place(params);
    int64_t bytes = room->count * (int64_t)sizeof(double);
    if (bytes == 0) return;
    memory_reserve(memory, &room->sums, name, home, USE_OTHER, bytes);
    memory_reserve(memory, &room->previous, name, home, USE_OTHER,
                   room->count * (int64_t)sizeof(float));
    if (params->offload)
        memory_reserve(memory, &room->sums_on_device, name, PLACE_DEVICE, USE_OTHER, bytes);
}

/* Each rank sums over its shards, and then they add up. One speaks for a tensor that is not cut. */
bool adafactor_find(const AdafactorScratch *room, Params *params, Trained unit,
                    const AdamStep *step, Error *err) {
    Stream *home = params->home;
    CommBuffer all = all_sums(unit, room->sums);
    if (all.count == 0) return true;
    home->device->zero(home, room->sums, all.count * (int64_t)sizeof(double));
    for (int64_t i = 0, at = 0; i < unit.count; i++) {
        AdamTensor *t = &unit.tensors[i];
        if (t->v.format != STATE_FACTORED) continue;
        t->factored.sums = room->sums + at;
        t->factored.previous = room->previous + at;
        at += room_for(t);
        if (t->grad.cols > 0 && !(unit.owners[i]->replicated && params->mesh.shards.rank > 0))
            home->run->sum_factored_stats(home, t->factored, t->grad, t->first, step->grad_squares);
    }
    return params_combine(params, ALL_REDUCE_SUM, all, room->sums_on_device, err);
}

int64_t adafactor_traffic(const Params *params, Trained unit) {
    CommBuffer all = all_sums(unit, NULL);
    return collective_bytes(&params->mesh.shards, ALL_REDUCE_SUM, &all, 1);
}
