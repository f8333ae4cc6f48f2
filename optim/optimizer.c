/* One optimizer step, which is PyTorch's clip_grad_norm_ and optimizer.step() together:
 *
 *  1. optimizer_begin sets the learning rate, and zeroes the gradient's squared norm.
 *  2. In the backward pass, add_to_norm adds each unit's squared gradients to that norm.
 *  3. optimizer_update hands each unit's tensors to their update rule, a row of UPDATE_RULES.
 *  4. The rule launches its kernel, such as adam_update. The kernel reads the norm, clips the
 *     gradient, and updates the moments and the master weights. If the norm is not finite, the
 *     kernel changes nothing. So the host need not wait to learn the norm.
 *  5. optimizer_finish reports the norm, and whether the step was skipped. */
#include "optim/optimizer.h"

/* ---- The update rules ---- */

typedef struct {
    bool keeps_v; /* a second moment; every rule keeps the first moment m */
    /* Which tensors the rule takes, or NULL for all of them. Adam gets the others. */
    bool (*takes)(const Param *p);
    /* Updates the tensors that the rule takes in one unit. The list is a copy, and never empty. */
    bool (*update)(Optimizer *opt, TensorList list, AdamStep step, Error *err);
} UpdateRule;

/* The first call serves only formats that need statistics of a whole tensor: it updates tensors
 * with tensor-wide scales, and takes them off the list. fp32 and blockwise tensors pass through it
 * untouched. One launch then updates all that are left. */
static bool update_by_adam(Optimizer *opt, TensorList list, AdamStep step, Error *err) {
    Stream *s = opt->params->master_stream;
    if (!tensor_stats_update(&opt->stats, opt->params, &list, s->run->adam_update, &step, err))
        return false;
    s->run->adam_update(s, list.tensors, list.count, &step);
    return true;
}

static bool update_by_muon(Optimizer *opt, TensorList list, AdamStep step, Error *err) {
    step.m_rate = (float)(1 - opt->settings.muon_momentum);
    return muon_update(&opt->muon, opt->params, &opt->stats, list, &step, err);
}

static const UpdateRule UPDATE_RULES[] = {
    [RULE_ADAM] = {.keeps_v = true, .update = update_by_adam},
    [RULE_MUON] = {.keeps_v = false, .takes = muon_takes, .update = update_by_muon},
};

static const UpdateRule *rule_of(const Optimizer *opt, const Param *p) {
    const UpdateRule *chosen = &UPDATE_RULES[opt->settings.rule];
    return !chosen->takes || chosen->takes(p) ? chosen : &UPDATE_RULES[RULE_ADAM];
}

/* ---- A step ---- */

/* The element of grad_squares that decides whether this unit is clipped or skipped. */
static int64_t norm_index(const Optimizer *opt, const Unit *unit) {
    return opt->params->update_in_backward ? 1 + unit->number : 0;
}

void optimizer_begin(Optimizer *opt, double lr) {
    Stream *s = opt->params->stream;
    opt->lr = lr;
    s->device->zero(s, opt->grad_squares, opt->norm_bytes);
    for (int64_t i = 0; i < opt->count; i++) { /* optimizer_plan ran before these had addresses */
        opt->tensors[i].weight = opt->owners[i]->master;
        opt->tensors[i].grad = opt->owners[i]->master_grad;
    }
}

/* A hook, which params_gradient_ready calls for each unit. */
static void add_to_norm(void *optimizer, const Unit *unit) {
    Optimizer *opt = optimizer;
    Stream *s = opt->params->stream;
    int64_t count;
    const Tensor *grads = params_owned_gradients(opt->params, unit, &count);
    s->run->add_sum(s, opt->grad_squares + norm_index(opt, unit), grads, count, SUM_SQUARES);
}

static bool update_unit(Optimizer *opt, const Unit *unit, Error *err) {
    Params *params = opt->params;
    if (!unit_trains(params, unit)) return true;
    if (!params_await_gradient(params, unit, err)) return false;

    const OptimizerSettings *settings = &opt->settings;
    /* Of the norm's two copies, the one that is where the master weights are. */
    const double *squares = params_for_master(params, opt->grad_squares, opt->host_squares);
    int64_t t = opt->updates + 1;
    AdamStep step = {
        .lr = opt->lr,
        .m_rate = (float)(1 - settings->beta1),
        .v_rate = (float)(1 - settings->beta2),
        .m_correction = 1 - powf((float)settings->beta1, (float)t),
        .v_correction = sqrtf(1 - powf((float)settings->beta2, (float)t)),
        .eps = (float)settings->eps,
        .like_torchao = settings->like_torchao,
        .decoupled = settings->decoupled,
        .amsgrad = settings->amsgrad,
        .rounding = settings->rounding,
        .number = t,
        .max_norm = settings->max_norm,
        .grad_squares = squares + norm_index(opt, unit),
    };
    for (const UpdateRule *rule = UPDATE_RULES; rule < UPDATE_RULES + COUNT(UPDATE_RULES); rule++) {
        TensorList list = opt->scratch;
        for (int64_t i = 0; i < opt->count; i++) {
            if (opt->owners[i]->unit != unit || rule_of(opt, opt->owners[i]) != rule) continue;
            list.tensors[list.count] = opt->tensors[i];
            list.owners[list.count++] = opt->owners[i];
        }
        if (list.count > 0 && !rule->update(opt, list, step, err)) return false;
    }
    params_unit_changed(params, unit);
    return true;
}

/* Goes from the last unit to the first, which is the order in which their gradients arrive. The
 * params_await calls return at once, unless the master weights are on another device than the
 * model. */
bool optimizer_update(Optimizer *opt, Error *err) {
    Params *params = opt->params;
    Stream *s = params->stream;
    s->device->copy(s, opt->host_squares, opt->grad_squares, sizeof(double));
    if (!params_await_device(params, err)) return false;
    for (const Unit *unit = params->last_unit; unit; unit = unit->before)
        if (!update_unit(opt, unit, err)) return false;
    return true;
}

UpdateResult optimizer_finish(Optimizer *opt) {
    const Params *params = opt->params;
    double squares = params->update_in_backward ? 0 : opt->host_squares[0];
    int64_t units = 0, skipped = 0;
    for (const Unit *unit = params->first_unit; unit; unit = unit->after) {
        if (!unit_trains(params, unit)) continue;
        double of_unit = opt->host_squares[norm_index(opt, unit)];
        if (params->update_in_backward) squares += of_unit;
        units++;
        skipped += !gradient_is_usable(of_unit);
    }
    opt->updates += skipped < units;
    return (UpdateResult){sqrt(squares), skipped == units, skipped < units ? skipped : 0};
}

/* ---- The hooks of --update-in-backward, which clips each unit by its own norm ---- */

static void find_unit_norm(void *optimizer, const Unit *unit) {
    Optimizer *opt = optimizer;
    Mesh *mesh = &opt->params->mesh;
    Stream *s = opt->params->stream;
    int64_t i = norm_index(opt, unit);
    add_to_norm(opt, unit);
    CommBuffer squares = {opt->grad_squares + i, NULL, 1, OF_F64};
    mesh_collective_now(mesh, s, &mesh->all, ALL_REDUCE_SUM, &squares, 1);
    s->device->copy(s, opt->host_squares + i, opt->grad_squares + i, sizeof(double));
}

/* The device remembers a failure, and reports it again when the step ends. */
static void update_in_backward(void *optimizer, const Unit *unit) {
    Error reported_later;
    (void)update_unit(optimizer, unit, &reported_later);
}

/* ---- Planning ---- */

bool optimizer_plan(Optimizer *opt, const OptimizerSettings *settings, Params *params,
                    Memory *memory, Error *err) {
    Arena *arena = params->arena;
    *opt = (Optimizer){
        .settings = *settings,
        .params = params,
        .tensors = arena_array(arena, params->count, sizeof(AdamTensor), err),
        .owners = arena_array(arena, params->count, sizeof(Param *), err),
        .scratch.tensors = arena_array(arena, params->count, sizeof(AdamTensor), err),
        .scratch.owners = arena_array(arena, params->count, sizeof(Param *), err),
    };
    if (!opt->tensors || !opt->owners || !opt->scratch.tensors || !opt->scratch.owners)
        return false;
    if (!groups_apply(&settings->groups, params, err)) return false;
    for (int64_t i = 0; i < params->count; i++) {
        const Param *p = params->all[i];
        if (p->frozen) continue;
        state_plan(&opt->tensors[opt->count], settings, p, rule_of(opt, p)->keeps_v, memory,
                   params_master_place(params));
        opt->owners[opt->count++] = p;
    }
    TensorList all = {opt->tensors, opt->owners, opt->count};
    for (int64_t i = 0; i < settings->groups.lr_scale.count; i++)
        if (!groups_scale_lr(all, settings->groups.lr_scale.items[i], params, err)) return false;
    opt->muon.scratch.uses_gram_form = settings->muon_gram;
    if (opt->settings.rule == RULE_MUON && !muon_plan(&opt->muon, params, all, memory, err))
        return false;
    tensor_stats_plan(&opt->stats, params, all, memory);
    opt->norm_bytes = (1 + norm_index(opt, params->last_unit)) * (int64_t)sizeof(double);
    memory_reserve(memory, &opt->grad_squares, "norm", PLACE_DEVICE, USE_OTHER, opt->norm_bytes);
    memory_reserve(memory, &opt->host_squares, "norm", PLACE_PINNED, USE_OTHER, opt->norm_bytes);
    params->hooks = params->update_in_backward
                        ? (GradientHooks){opt, find_unit_norm, update_in_backward}
                        : (GradientHooks){opt, add_to_norm};
    return true;
}

int64_t optimizer_traffic(const Optimizer *opt) {
    const Params *params = opt->params;
    CommBuffer squares = {.count = 1, .elements = OF_F64};
    int64_t bytes = opt->muon.traffic + opt->stats.traffic;
    for (const Unit *unit = params->first_unit; unit; unit = unit->after)
        if (params->update_in_backward && unit_trains(params, unit))
            bytes += collective_bytes(&params->mesh.all, ALL_REDUCE_SUM, &squares, 1);
    return bytes;
}
