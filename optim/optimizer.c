/* When each unit is updated: all after the backward pass, or each in it. */
#include "optim/state.h"

/* Which of grad_squares decides whether a unit is clipped or skipped. */
static int64_t norm_of(const Optimizer *opt, const Unit *unit) {
    return opt->params->update_in_backward ? 1 + unit->number : 0;
}

static int64_t bytes_of_norms(const Optimizer *opt) {
    return (1 + norm_of(opt, opt->params->last_unit)) * (int64_t)sizeof(double);
}

/* Clipping needs the gradient's norm, which is gathered unit by unit. Each element counts on one
 * rank. */
static void add_to_norm(void *listener, const Unit *unit) {
    Optimizer *opt = listener;
    Params *params = opt->params;
    Stream *s = params->stream;
    int64_t count = 0, norm = norm_of(opt, unit);
    EACH_PARAM(p, params, unit)
        if (!p->frozen && !p->is_copy && p->master.cols > 0)
            params->tensors[count++] = param_owned(p, p->local_grad);
    s->run->add_sum(s, opt->grad_squares + norm, params->tensors, count, SUM_SQUARES);
    if (!params->update_in_backward) return;
    CommBuffer squares = {opt->grad_squares + norm, NULL, 1, OF_F64};
    mesh_collective_now(&params->mesh, s, &params->mesh.all, ALL_REDUCE_SUM, &squares, 1);
    s->device->copy(s, opt->seen_squares + norm, opt->grad_squares + norm, sizeof(double));
}

static AdamStep describe_step(const Optimizer *opt, const Unit *unit) {
    const OptimizerSettings *set = &opt->settings;
    const double *squares = opt->params->offload ? opt->seen_squares : opt->grad_squares;
    int64_t t = opt->updates + 1;
    return (AdamStep){
        .lr = opt->lr,
        .m_rate = (float)(1 - set->beta1),
        .v_rate = (float)(1 - set->beta2),
        .m_correction = 1 - powf((float)set->beta1, (float)t),
        .v_correction = sqrtf(1 - powf((float)set->beta2, (float)t)),
        .eps = (float)set->eps,
        .like_torchao = set->like_torchao,
        .decoupled = set->decoupled,
        .amsgrad = set->amsgrad,
        .rounding = set->rounding,
        .number = t,
        .max_norm = set->max_norm,
        .grad_squares = squares + norm_of(opt, unit),
    };
}

static bool update_by_adam(Optimizer *opt, Trained unit, AdamStep step, Error *err) {
    Params *params = opt->params;
    Stream *home = params->home;
    int64_t count = 0;
    if (!adafactor_find(&opt->factored, params, unit, &step, err)) return false;
    for (int64_t i = 0; i < unit.count; i++) {
        const AdamTensor *t = &unit.tensors[i];
        const Param *p = unit.owners[i];
        if (follows_muon(&opt->settings, p)) continue;
        if (!has_tensor_scales(t)) {
            opt->listed[count++] = *t;
            continue;
        }
        AdamTensor opened = tensor_scales_decode(&opt->wide, params, t, p);
        home->run->adam_update(home, &opened, 1, &step);
        if (!tensor_scales_encode(&opt->wide, params, t, p, &step, err)) return false;
    }
    home->run->adam_update(home, opt->listed, count, &step);
    return true;
}

static AdamStep describe_muon_step(const Optimizer *opt, const Unit *unit) {
    AdamStep step = describe_step(opt, unit);
    step.m_rate = (float)(1 - opt->settings.muon_momentum);
    return step;
}

/* Turns the gradients of Muon's matrices in units `first` to `last` into their steps. Under offload
 * the matmuls are still the device's, and the host goes on to the next round's momentum. */
static bool find_muon_steps(Optimizer *opt, const Unit *first, const Unit *last, Error *err) {
    Params *params = opt->params;
    bool any = false;
    for (MuonRound round = {0}; (round = muon_next_round(&opt->muon, params, round)).count > 0;) {
        const Unit *unit = round.matrices[0].param->unit;
        if (unit->number < first->number || unit->number > last->number) continue;
        AdamStep step = describe_muon_step(opt, unit);
        for (const MuonMatrix *m = round.matrices; m < round.matrices + round.count; m++) {
            AdamTensor opened = tensor_scales_decode(&opt->wide, params, m->state, m->param);
            params->home->run->muon_look_ahead(params->home, &opened, &step);
            if (!tensor_scales_encode(&opt->wide, params, m->state, m->param, &step, err))
                return false;
        }
        muon_play_round(&opt->muon, params, round);
        any = true;
    }
    return !any || !params->offload || params->stream->device->synchronize(params->stream, err);
}

static void take_muon_steps(Optimizer *opt, const Unit *unit) {
    Stream *home = opt->params->home;
    Trained trained = opt->units[unit->number];
    AdamStep step = describe_muon_step(opt, unit);
    for (int64_t i = 0; i < trained.count; i++)
        if (follows_muon(&opt->settings, trained.owners[i]))
            home->run->muon_descend(home, &trained.tensors[i], &step);
}

/* Updates the units from `last` back to `first`, which is the order of their gradients. */
static bool update_units(Optimizer *opt, const Unit *first, const Unit *last, Error *err) {
    for (const Unit *unit = last; unit != first->before; unit = unit->before) {
        Trained trained = opt->units[unit->number];
        for (int64_t i = 0; i < trained.count; i++) {
            trained.tensors[i].weight = trained.owners[i]->master;
            trained.tensors[i].grad = trained.owners[i]->master_grad;
        }
        if (trained.count > 0 && !(params_await_gradient(opt->params, unit, err) &&
                                   update_by_adam(opt, trained, describe_step(opt, unit), err)))
            return false;
    }
    if (!find_muon_steps(opt, first, last, err)) return false;
    for (const Unit *unit = last; unit != first->before; unit = unit->before) {
        take_muon_steps(opt, unit);
        if (opt->units[unit->number].count > 0) params_unit_changed(opt->params, unit);
    }
    return true;
}

/* A failure stays with the device, which reports it again when the step ends. */
static void update_now(void *listener, const Unit *unit) {
    Error later;
    (void)update_units(listener, unit, unit, &later);
}

/* The kernels read the norm where it is, and clip or skip by themselves, so on one device the host
 * does not wait. Under offload it does, for the norm and then for each unit in the order of
 * arrival. */
bool optimizer_update(Optimizer *opt, Error *err) {
    Params *params = opt->params;
    Stream *s = params->stream;
    s->device->copy(s, opt->seen_squares, opt->grad_squares, sizeof(double));
    if (params->offload && !s->device->synchronize(s, err)) return false;
    if (opt->muon.count > 0 && muon_rounds_mix_units(params))
        return update_units(opt, params->first_unit, params->last_unit, err);
    for (const Unit *unit = params->last_unit; unit; unit = unit->before)
        if (!update_units(opt, unit, unit, err)) return false;
    return true;
}

void optimizer_begin(Optimizer *opt, double lr) {
    Stream *s = opt->params->stream;
    opt->lr = lr;
    s->device->zero(s, opt->grad_squares, bytes_of_norms(opt));
}

UpdateResult optimizer_finish(Optimizer *opt) {
    const Params *params = opt->params;
    double squares = params->update_in_backward ? 0 : opt->seen_squares[0];
    int64_t units = 0, skipped = 0;
    for (const Unit *unit = params->first_unit; unit; unit = unit->after) {
        if (!unit_trains(params, unit)) continue;
        double own = opt->seen_squares[norm_of(opt, unit)];
        if (params->update_in_backward) squares += own;
        units++, skipped += !gradient_is_usable(own);
    }
    opt->updates += skipped < units;
    return (UpdateResult){sqrt(squares), skipped == units, skipped < units ? skipped : 0};
}

static void plan_unit(Optimizer *opt, const Unit *unit, const Group *groups, Memory *memory) {
    Params *params = opt->params;
    Trained *trained = &opt->units[unit->number];
    *trained = (Trained){opt->tensors + opt->count, opt->owners + opt->count};
    for (int64_t i = unit->first; i < unit->first + unit->count; i++) {
        Param *p = params->all[i];
        p->frozen = groups[i].frozen;
        if (p->frozen) continue;
        AdamTensor *t = &trained->tensors[trained->count];
        trained->owners[trained->count++] = p;
        state_plan(t, &opt->settings, p, groups[i], memory, params_master_place(params));
        tensor_scales_plan_scratch(&opt->wide, t, p);
    }
    adafactor_plan_scratch(&opt->factored, *trained);
    opt->count += trained->count;
}

bool optimizer_plan(Optimizer *opt, const OptimizerSettings *settings, Params *params,
                    Memory *memory, Error *err) {
    *opt = (Optimizer){
        .settings = *settings,
        .params = params,
        .tensors = arena_array(params->arena, params->count, sizeof(AdamTensor), err),
        .owners = arena_array(params->arena, params->count, sizeof(Param *), err),
        .listed = arena_array(params->arena, params->count, sizeof(AdamTensor), err),
        .units = arena_array(params->arena, params->last_unit->number + 1, sizeof(Trained), err),
    };
    Group *groups = arena_array(params->arena, params->count, sizeof *groups, err);
    if (!opt->tensors || !opt->owners || !opt->listed || !opt->units || !groups) return false;
    if (!groups_assign(groups, &settings->groups, params, err)) return false;
    for (const Unit *unit = params->first_unit; unit; unit = unit->after)
        plan_unit(opt, unit, groups, memory);
    for (int64_t i = 0; i < opt->count; i++)
        if (follows_muon(settings, opt->owners[i]) &&
            !muon_rounds_add(&opt->muon, params, (MuonMatrix){opt->owners[i], &opt->tensors[i]},
                             err))
            return false;
    if (!muon_rounds_reserve(&opt->muon, params, memory, err)) return false;
    tensor_scales_reserve(&opt->wide, params, memory);
    adafactor_reserve(&opt->factored, params, memory);
    memory_reserve(memory, &opt->grad_squares, "norm", PLACE_DEVICE, USE_OTHER,
                   bytes_of_norms(opt));
    memory_reserve(memory, &opt->seen_squares, "norm", PLACE_PINNED, USE_OTHER,
                   bytes_of_norms(opt));
    if (params->offload)
        memory_workspace(memory, params->home->device, PLACE_HOST, (KernelLimits){0});
    params->listener = (GradientListener){opt, add_to_norm, update_now};
    return true;
}

int64_t optimizer_traffic(const Optimizer *opt) {
    const Params *params = opt->params;
    int64_t bytes = 0;
    for (const Unit *unit = params->first_unit; unit; unit = unit->after) {
        CommBuffer squares = {.count = params->update_in_backward && unit_trains(params, unit),
                              .elements = OF_F64};
        bytes += adafactor_traffic(params, opt->units[unit->number]) +
                 collective_bytes(&params->mesh.all, ALL_REDUCE_SUM, &squares, 1);
    }
    for (int64_t i = 0; i < opt->count; i++)
        bytes += tensor_scales_traffic(params, &opt->tensors[i], opt->owners[i]);
    return bytes + muon_traffic(&opt->muon, params);
}
