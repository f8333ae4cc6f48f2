#include "optim/state.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

bool groups_scale_lr(TensorList all, const char *rule, const Params *params, Error *err) {
    const char *equals = strrchr(rule, '=');
    char *end = NULL;
    double factor = equals ? strtod(equals + 1, &end) : NAN;
    if (!equals || end == equals + 1 || *end || !isfinite(factor) || factor < 0)
        return fail_usage(err, "--lr-scale '%s' must be GLOB=FACTOR, such as '*.wte.*=0.5'", rule);
    const char *glob = arena_format(params->arena, err, "%.*s", (int)(equals - rule), rule);
    if (!glob || !params_check_globs(params, "lr-scale", &(Strings){&glob, 1}, err)) return false;
    for (int64_t i = 0; i < all.count; i++)
        if (param_matches(all.owners[i], &(Strings){&glob, 1})) all.tensors[i].lr_scale = factor;
    return true;
}

bool groups_apply(const GroupRules *rules, Params *params, Error *err) {
    if (!params_check_globs(params, "freeze", &rules->freeze, err) ||
        !params_check_globs(params, "no-decay", &rules->no_decay, err) ||
        !params_check_globs(params, "fp32-state", &rules->fp32_state, err))
        return false;
    bool any_trains = false;
    for (int64_t i = 0; i < params->count; i++) {
        Param *p = params->all[i];
        p->frozen = param_matches(p, &rules->freeze);
        p->keeps_fp32_state |= param_matches(p, &rules->fp32_state);
        any_trains |= !p->frozen;
    }
    return any_trains || fail_usage(err, "--freeze matches every tensor; leave some to train");
}

/* For each coding and width: m's format, and then v's. */
// clang-format off
static const StateFormat FORMATS[CODING_COUNT][WIDTH_COUNT][2] = {
    /*                     fp32                    8bit                    4bit                    fp8 */
    [CODING_DITHERED] =  {{STATE_F32, STATE_F32}, {STATE_R8, STATE_L8},   {STATE_R4, STATE_L4},   {STATE_F8, STATE_P8}},
    [CODING_CODEBOOKS] = {{STATE_F32, STATE_F32}, {STATE_S8, STATE_U8},   {STATE_S4, STATE_U4},   {STATE_E4M3, STATE_E4M3}},
    [CODING_DYNAMIC] =   {{STATE_F32, STATE_F32}, {STATE_S8, STATE_U8},   {STATE_S4, STATE_UD4},  {STATE_E4M3, STATE_E4M3}},
    [CODING_LINEAR] =    {{STATE_F32, STATE_F32}, {STATE_SL8, STATE_UL8}, {STATE_SL4, STATE_UL4}, {STATE_E4M3, STATE_E4M3}},
};
// clang-format on

StateFormat optimizer_format(const OptimizerSettings *s, bool second) {
    Coding coding = s->like_torchao ? CODING_CODEBOOKS : s->coding;
    return FORMATS[coding][second ? s->v_width : s->m_width][second];
}

enum { SMALLEST_QUANTISED = 4096 }; /* biases and norms are smaller, and would save too little */

/* The format depends on the whole tensor, never on the shard. Unless like_torchao is set, nibble
 * differs from torchao in two ways. The last block may be short, where torchao leaves such a tensor
 * unquantised. And unquantised state is fp32, where torchao follows the weights into bf16, whose 8
 * bits of precision cannot register a change of 1 - beta2. */
static Moment choose_moment(const OptimizerSettings *s, const Param *p, bool second) {
    StateFormat format = optimizer_format(s, second);
    const StateTraits *traits = &STATE_FORMATS[format];
    int64_t block_size = s->block_size ? s->block_size : traits->block_size;
    bool has_blocks =
        s->scales == SCALES_RANK_1 ? !second || param_rows(p) == 1 : s->scales == SCALES_BLOCKS;
    if (p->keeps_fp32_state) return (Moment){.format = STATE_F32};
    if (format != STATE_F32 && p->count >= SMALLEST_QUANTISED &&
        !(s->like_torchao && p->count % block_size != 0))
        return (Moment){.format = format,
                        .block_size = has_blocks ? block_size : 0,
                        .keep_positive = second && traits->starts_at_zero && !s->like_torchao &&
                                         !s->v_may_vanish};
    bool in_bf16 = s->like_torchao && p->master.dtype == DTYPE_BF16;
    return (Moment){.format = in_bf16 ? STATE_BF16 : STATE_F32};
}

static void reserve_moment(Moment *moment, const OptimizerSettings *s, const Param *p,
                           Memory *memory, Place place) {
    memory_tensor(memory, &moment->values, p->name, place, USE_OPTIMIZER,
                  STATE_FORMATS[moment->format].storage, 1, moment_values(moment, p->master.cols));
    int64_t scales = !is_tensor_scaled(moment)    ? moment_scales(moment, p->master.cols)
                     : s->scales == SCALES_RANK_1 ? param_cols(p) + param_rows(p)
                                                  : 1;
    if (STATE_FORMATS[moment->format].block_size > 0)
        memory_tensor(memory, &moment->scales, p->name, place, USE_OPTIMIZER, DTYPE_F32, 1, scales);
}

void state_plan(AdamTensor *t, const OptimizerSettings *s, const Param *p, bool keeps_v,
                Memory *memory, Place place) {
    bool decays =
        (s->groups.decay_1d || p->axes.count > 1) && !param_matches(p, &s->groups.no_decay);
    *t = (AdamTensor){
        .m = choose_moment(s, p, false),
        .lr_scale = 1,
        .decay = decays ? (float)s->weight_decay : 0,
        .key = random_fold_name(random_key(s->seed, RANDOM_ROUNDING), p->name),
        .first = p->first,
    };
    reserve_moment(&t->m, s, p, memory, place);
    bool is_large_matrix = p->count >= SMALLEST_QUANTISED && param_rows(p) > 1;
    if (keeps_v && s->factors_v && is_large_matrix && !p->keeps_fp32_state) {
        t->v.format = STATE_FACTORED;
        t->factored = (FactoredStats){param_rows(p), param_cols(p)};
        memory_tensor(memory, &t->v.values, p->name, place, USE_OPTIMIZER, DTYPE_F32, 1,
                      factored_count(t->factored));
    } else if (keeps_v) {
        t->v = choose_moment(s, p, true);
        reserve_moment(&t->v, s, p, memory, place);
    }
    if (keeps_v && s->amsgrad) {
        t->v_max = choose_moment(s, p, true);
        reserve_moment(&t->v_max, s, p, memory, place);
    }
    if (s->rounding == ROUND_KAHAN && p->master.dtype == DTYPE_BF16)
        memory_tensor(memory, &t->remainder, p->name, place, USE_OPTIMIZER, DTYPE_BF16, 1,
                      tensor_count(p->master));
}

static int64_t bytes_labelled(const AdamTensor *t, const char *label) {
    int64_t bytes =
        text_is(DTYPES[t->remainder.dtype].name, label) ? tensor_bytes(t->remainder) : 0;
    const Moment *moments[] = {&t->m, &t->v, &t->v_max};
    for (int64_t i = 0; i < COUNT(moments); i++)
        if (text_is(STATE_FORMATS[moments[i]->format].label, label))
            bytes += tensor_bytes(moments[i]->values) + tensor_bytes(moments[i]->scales);
    return bytes;
}

StateSummary state_summary(const AdamTensor *tensors, int64_t count) {
    static const StateFormat one_per_label[] = {STATE_S4,   STATE_S8,  STATE_E4M3,
                                                STATE_BF16, STATE_F32, STATE_FACTORED};
    StateSummary summary = {""};
    for (int64_t i = 0; i < COUNT(one_per_label); i++) {
        const char *label = STATE_FORMATS[one_per_label[i]].label;
        int64_t bytes = 0;
        for (int64_t t = 0; t < count; t++) bytes += bytes_labelled(&tensors[t], label);
        size_t used = strlen(summary.text);
        if (bytes > 0)
            snprintf(summary.text + used, sizeof summary.text - used, "%s%s in %s",
                     used ? ", " : "", show_bytes(bytes).text, label);
    }
    return summary;
}
