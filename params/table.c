/* The table of units and tensors: declaring them, their first values, and finding them by name. */
#include "params/params.h"

#include <fnmatch.h>

Unit *params_add_unit(Params *params, Role role, Error *err) {
    Unit *unit = arena_array(params->arena, 1, sizeof *unit, err);
    if (!unit) return NULL;
    *unit = (Unit){.role = role, .first = params->count, .before = params->last_unit};
    unit->number = unit->before ? unit->before->number + 1 : 0;
    *(unit->before ? &unit->before->after : &params->first_unit) = unit;
    return params->last_unit = unit;
}

Param *params_add(Params *params, Unit *unit, const char *name, int64_t rows, int64_t cols,
                  Init init, Error *err) {
    assert(unit->first + unit->count == params->count);
    Param *param = arena_array(params->arena, 1, sizeof *param, err);
    Param **all = arena_grow(params->arena, params->all, params->count, sizeof(Param *), err);
    if (!param || !all) return NULL;
    int64_t count = size_mul(size_max(rows, 1), cols);
    *param = (Param){
        .name = name,
        .axes = rows == 0 ? (Axes){1, {cols}} : (Axes){2, {rows, cols}},
        .count = count,
        .init = init,
        .unit = unit,
        .master = tensor_make(NULL, params->precision.master, 1, count),
        .share = count,
        .value = tensor_make(NULL, params->precision.compute, size_max(rows, 1), cols),
    };
    all[params->count++] = param;
    params->all = all;
    unit->count++;
    return param;
}

void param_initialise(Params *params, const Param *p, int64_t seed) {
    RandomKey key = random_fold_name(random_key(seed, RANDOM_WEIGHTS), p->name);
    if (p->master.cols > 0)
        params->home->run->fill_normal(params->home, p->master, p->init.mean, p->init.std, key,
                                       p->first);
}

void params_initialise(Params *params, int64_t seed) {
    for (int64_t i = 0; i < params->count; i++) param_initialise(params, params->all[i], seed);
    params_changed(params);
}

int64_t params_elements(const Params *params) {
    int64_t elements = 0;
    for (int64_t i = 0; i < params->count; i++)
        elements = size_add(elements, params->all[i]->count);
    return elements;
}

bool param_matches(const Param *param, const Strings *globs) {
    for (int64_t i = 0; i < globs->count; i++)
        if (fnmatch(globs->items[i], param->name, 0) == 0) return true;
    return false;
}

bool params_check_globs(const Params *params, const char *option, const Strings *globs,
                        Error *err) {
    for (int64_t g = 0; g < globs->count; g++) {
        bool found = false;
        for (int64_t i = 0; i < params->count && !found; i++)
            found = param_matches(params->all[i], &(Strings){globs->items + g, 1});
        if (!found)
            return fail_usage(err,
                              "--%s '%s' matches no tensor; it must match a whole name, such as %s "
                              "(`nibble inspect MODEL` lists them)",
                              option, globs->items[g], params->all[params->count / 2]->name);
    }
    return true;
}

bool unit_trains(const Params *params, const Unit *unit) {
    EACH_PARAM(p, params, unit)
        if (!p->frozen) return true;
    return false;
}

bool params_train_up_to(const Params *params, const Unit *unit) {
    for (int64_t i = 0; i < unit->first + unit->count; i++)
        if (!params->all[i]->frozen) return true;
    return false;
}
