#include "params/params.h"

static int64_t cast_bytes(const Param *param) {
    return round_up(tensor_bytes(param->value), MEMORY_ALIGNMENT);
}

Unit *params_add_unit(Params *params, Role role, Error *err) {
    Unit *unit = pool_array(params->pool, 1, sizeof *unit, err);
    if (unit) *unit = (Unit){.role = role, .first = params->count};
    return unit;
}

Param *params_add(Params *params, Unit *unit, const char *name, int64_t rows, int64_t cols,
                  Init init, Error *err) {
    assert(unit->first + unit->count == params->count);
    Param *param = pool_array(params->pool, 1, sizeof *param, err);
    Param **all = pool_grow(params->pool, params->all, params->count, sizeof(Param *), err);
    if (!param || !all) return NULL;
    *param = (Param){
        .name = name,
        .is_vector = rows == 0,
        .init = init,
        .stored = tensor_make(NULL, params->precision.stored, size_max(rows, 1), cols),
        .value = tensor_make(NULL, params->precision.compute, size_max(rows, 1), cols),
    };
    all[params->count++] = param;
    params->all = all;
    unit->count++;
    unit->bytes = size_add(unit->bytes, cast_bytes(param));
    params->casts[unit->role].bytes = size_max(params->casts[unit->role].bytes, unit->bytes);
    return param;
}

static bool needs_cast(const Params *params) {
    return params->precision.stored != params->precision.compute;
}

void params_reserve(Params *params, Memory *memory) {
    for (int64_t i = 0; i < params->count; i++) {
        Param *p = params->all[i];
        int64_t rows = p->stored.rows, cols = p->stored.cols;
        memory_tensor(memory, &p->stored, p->name, USE_WEIGHTS, p->stored.dtype, rows, cols);
        if (!p->frozen)
            memory_tensor(memory, &p->grad, p->name, USE_GRADIENTS, params->precision.gradient,
                          rows, cols);
    }
    for (Role role = 0; role < ROLE_COUNT && needs_cast(params); role++)
        memory_reserve(memory, &params->casts[role].data, "a unit in the compute dtype",
                       PLACE_DEVICE, USE_WEIGHTS, params->casts[role].bytes);
}

void params_initialise(Params *params, int64_t seed) {
    Stream *s = params->stream;
    for (int64_t i = 0; i < params->count; i++) {
        const Param *p = params->all[i];
        RandomKey key = random_fold_name(random_key(seed, RANDOM_WEIGHTS), p->name);
        s->run->fill_normal(s, p->stored, p->init.mean, p->init.deviation, key, 0);
    }
    params_changed(params);
}

int64_t params_elements(const Params *params) {
    int64_t elements = 0;
    for (int64_t i = 0; i < params->count; i++)
        elements = size_add(elements, tensor_count(params->all[i]->stored));
    return elements;
}

bool params_train_up_to(const Params *params, const Unit *unit) {
    for (int64_t i = 0; i < unit->first + unit->count; i++)
        if (!params->all[i]->frozen) return true;
    return false;
}

void params_acquire(Params *params, const Unit *unit) {
    Stream *s = params->stream;
    char *next = params->casts[unit->role].data;
    bool cast_is_current = params->casts[unit->role].holds == unit;
    for (int64_t i = unit->first; i < unit->first + unit->count; i++) {
        Param *p = params->all[i];
        assert(!p->value.data);
        if (needs_cast(params)) {
            p->value.data = next;
            next += cast_bytes(p);
            if (!cast_is_current) s->run->convert(s, p->value, p->stored);
        } else {
            p->value.data = p->stored.data;
        }
    }
    params->casts[unit->role].holds = unit;
}

void params_release(Params *params, const Unit *unit) {
    assert(params->casts[unit->role].holds == unit);
    for (int64_t i = unit->first; i < unit->first + unit->count; i++)
        params->all[i]->value.data = NULL;
}

void params_gradient_ready(Params *params, const Unit *unit) {
    for (int64_t i = unit->first; i < unit->first + unit->count; i++)
        assert(params->all[i]->frozen || params->all[i]->has_gradient);
    if (!params->more_to_come && params->on_gradient) params->on_gradient(params->listener, unit);
}

Gradient param_gradient(Param *param) {
    Gradient gradient = {param->grad, param->has_gradient};
    param->has_gradient = true;
    return gradient;
}

void params_begin_micro_batch(Params *params, bool first, bool last) {
    for (int64_t i = 0; first && i < params->count; i++) params->all[i]->has_gradient = false;
    params->more_to_come = !last;
}

void params_changed(Params *params) {
    for (Role role = 0; role < ROLE_COUNT; role++) params->casts[role].holds = NULL;
}
