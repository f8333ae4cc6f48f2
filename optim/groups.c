/* Parameter groups: --freeze, --no-decay, --fp32-state and --lr-scale. */
#include "optim/state.h"

#include <stdlib.h>

static bool apply_lr_scale(Group *groups, const char *rule, const Params *params, Error *err) {
    const char *equals = strrchr(rule, '=');
    char *end = NULL;
    double factor = equals ? strtod(equals + 1, &end) : NAN;
    if (!equals || end == equals + 1 || *end || !isfinite(factor) || factor < 0)
        return fail_usage(err, "--lr-scale '%s' must be GLOB=FACTOR, such as '*.wte.*=0.5'", rule);
    const char *glob = arena_format(params->arena, err, "%.*s", (int)(equals - rule), rule);
    if (!glob || !params_check_globs(params, "lr-scale", &(Strings){&glob, 1}, err)) return false;
    for (int64_t i = 0; i < params->count; i++)
        if (param_matches(params->all[i], &(Strings){&glob, 1})) groups[i].lr_scale = factor;
    return true;
}

bool groups_assign(Group *groups, const GroupRules *rules, Params *params, Error *err) {
    if (!params_check_globs(params, "freeze", &rules->freeze, err) ||
        !params_check_globs(params, "no-decay", &rules->no_decay, err) ||
        !params_check_globs(params, "fp32-state", &rules->fp32_state, err))
        return false;
    bool any_trains = false;
    for (int64_t i = 0; i < params->count; i++) {
        Param *p = params->all[i];
        p->frozen = param_matches(p, &rules->freeze);
        groups[i] = (Group){
            .decays = (rules->decay_1d || p->axes.count > 1) && !param_matches(p, &rules->no_decay),
            .fp32_state = p->keeps_fp32_state || param_matches(p, &rules->fp32_state),
            .lr_scale = 1,
        };
        any_trains |= !p->frozen;
    }
    for (int64_t i = 0; i < rules->lr_scale.count; i++)
        if (!apply_lr_scale(groups, rules->lr_scale.items[i], params, err)) return false;
    return any_trains || fail_usage(err, "--freeze matches every tensor; leave some to train");
}
