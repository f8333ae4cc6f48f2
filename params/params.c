#include "params/slots.h"

Unit *params_add_unit(Params *params, Role role, Error *err) {
    Unit *unit = pool_array(params->pool, 1, sizeof *unit, err);
    if (!unit) return NULL;
    *unit = (Unit){.role = role, .first = params->count, .before = params->last_unit};
    *(unit->before ? &unit->before->after : &params->first_unit) = unit;
    return params->last_unit = unit;
}

Param *params_add(Params *params, Unit *unit, const char *name, int64_t rows, int64_t cols,
                  Init init, Error *err) {
    assert(unit->first + unit->count == params->count);
    Param *param = pool_array(params->pool, 1, sizeof *param, err);
    Param **all = pool_grow(params->pool, params->all, params->count, sizeof(Param *), err);
    if (!param || !all) return NULL;
    *param = (Param){
        .name = name,
        .axes = rows == 0 ? (Axes){1, {cols}} : (Axes){2, {rows, cols}},
        .init = init,
        .stored = tensor_make(NULL, params->precision.stored, size_max(rows, 1), cols),
        .value = tensor_make(NULL, params->precision.compute, size_max(rows, 1), cols),
    };
    all[params->count++] = param;
    params->all = all;
    unit->count++;
    return param;
}

void param_initialise(Params *params, const Param *p, int64_t seed) {
    RandomKey key = random_fold_name(random_key(seed, RANDOM_WEIGHTS), p->name);
    params->home->run->fill_normal(params->home, p->stored, p->init.mean, p->init.deviation, key,
                                   0);
}

void params_initialise(Params *params, int64_t seed) {
    for (int64_t i = 0; i < params->count; i++) param_initialise(params, params->all[i], seed);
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

void params_acquire(Params *params, const Unit *unit, Pass pass) {
    Stream *s = params->stream;
    Slot *slot = unit->values;
    if (params->offload) offload_acquire(params, unit, pass);
    int64_t offset = 0;
    EACH_PARAM(p, params, unit) {
        assert(!p->value.data);
        p->value.data = slot ? slot->data + offset : p->stored.data;
        offset += bytes_in_slot(p->value);
        if (slot && slot->holds != unit)
            s->run->convert(s, tensor_rows(p->value, 0, p->stored.rows), p->stored);
    }
    if (slot) slot->holds = unit;
}

void params_release(Params *params, const Unit *unit) {
    assert(!unit->values || unit->values->holds == unit);
    if (params->offload) offload_release(params, unit);
    EACH_PARAM(p, params, unit) p->value.data = NULL;
}

void params_gradient_ready(Params *params, const Unit *unit) {
    EACH_PARAM(p, params, unit) assert(p->frozen || p->has_gradient);
    if (!params->more_to_come && params->on_gradient) params->on_gradient(params->listener, unit);
    if (params->offload) offload_gradient_ready(params, unit);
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

bool params_await_gradient(Params *params, const Unit *unit, Error *err) {
    Device *device = params->stream->device;
    return !params->offload || device->await(device, unit->downloaded, err);
}

void params_unit_changed(Params *params, const Unit *unit) {
    if (unit->values && unit->values->holds == unit) unit->values->holds = NULL;
    if (params->offload) offload_unit_changed(params, unit);
}

void params_changed(Params *params) {
    for (const Unit *unit = params->first_unit; unit; unit = unit->after)
        params_unit_changed(params, unit);
}
