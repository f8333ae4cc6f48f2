#include "optim/state.h"

#include <stdio.h>

#include "base/text.h"

/* By coding and width: m's format, and v's. */
// clang-format off
static const StateFormat FORMATS[CODING_COUNT][WIDTH_COUNT][2] = {
    /*                    fp32                    8bit                    4bit                    fp8 */
    [CODING_DITHERED] = {{STATE_F32, STATE_F32}, {STATE_R8, STATE_L8},   {STATE_R4, STATE_L4},   {STATE_F8, STATE_P8}},
    [CODING_CODEBOOKS] =    {{STATE_F32, STATE_F32}, {STATE_S8, STATE_U8},   {STATE_S4, STATE_U4},   {STATE_E4M3, STATE_E4M3}},
    [CODING_DYNAMIC] =  {{STATE_F32, STATE_F32}, {STATE_S8, STATE_U8},   {STATE_S4, STATE_UD4},  {STATE_E4M3, STATE_E4M3}},
    [CODING_LINEAR] =   {{STATE_F32, STATE_F32}, {STATE_SL8, STATE_UL8}, {STATE_SL4, STATE_UL4}, {STATE_E4M3, STATE_E4M3}},
};
// clang-format on

StateFormat optimizer_format(const OptimizerSettings *s, bool second) {
    Coding coding = s->like_torchao ? CODING_CODEBOOKS : s->coding;
    return FORMATS[coding][second ? s->v_width : s->m_width][second];
}

enum { SMALLEST_QUANTISED = 4096 }; /* smaller tensors, biases and norms, would save too little */

/* Decided from the whole tensor. We let the last block be short, where torchao gives up on the
 * tensor; and we keep plain state in fp32, where torchao follows the weights into bf16, whose 8
 * bits cannot register a change of 1 - beta2. */
static Moment choose_moment(const OptimizerSettings *s, const Param *p, Group group, bool second) {
    StateFormat format = optimizer_format(s, second);
    const StateTraits *traits = &STATE_FORMATS[format];
    int64_t block_size = s->block_size ? s->block_size : traits->block_size;
    bool has_blocks =
        s->scales == SCALES_RANK_1 ? !second || param_rows(p) == 1 : s->scales == SCALES_BLOCKS;
    if (group.fp32_state) return (Moment){.format = STATE_F32};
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

static void plan_second_moment(AdamTensor *t, const OptimizerSettings *s, const Param *p,
                               Group group, Memory *memory, Place place) {
    Moment of_elements = choose_moment(s, p, group, true);
    bool is_matrix = p->count >= SMALLEST_QUANTISED && param_rows(p) > 1;
    if (s->factors_v && is_matrix && !group.fp32_state) {
        t->v.format = STATE_FACTORED;
        t->factored = (FactoredStats){param_rows(p), param_cols(p)};
        memory_tensor(memory, &t->v.values, p->name, place, USE_OPTIMIZER, DTYPE_F32, 1,
                      factored_count(t->factored));
    } else {
        t->v = of_elements;
        reserve_moment(&t->v, s, p, memory, place);
    }
    if (s->amsgrad) t->v_max = of_elements;
    if (s->amsgrad) reserve_moment(&t->v_max, s, p, memory, place);
}

void state_plan(AdamTensor *t, const OptimizerSettings *s, const Param *p, Group group,
                Memory *memory, Place place) {
    *t = (AdamTensor){
        .m = choose_moment(s, p, group, false),
        .lr_scale = group.lr_scale,
        .decay = group.decays ? (float)s->weight_decay : 0,
        .key = random_fold_name(random_key(s->seed, RANDOM_ROUNDING), p->name),
        .first = p->first,
    };
    reserve_moment(&t->m, s, p, memory, place);
    if (!follows_muon(s, p)) plan_second_moment(t, s, p, group, memory, place);
    if (s->rounding == ROUND_KAHAN && p->master.dtype == DTYPE_BF16)
        memory_tensor(memory, &t->remainder, p->name, place, USE_OPTIMIZER, DTYPE_BF16, 1,
                      tensor_count(p->master));
}

static int64_t bytes_labelled(const Optimizer *opt, const char *label) {
    int64_t bytes = 0;
    for (const AdamTensor *t = opt->tensors; t < opt->tensors + opt->count; t++) {
        const Moment *moments[] = {&t->m, &t->v, &t->v_max};
        for (int64_t i = 0; i < COUNT(moments); i++)
            if (text_is(STATE_FORMATS[moments[i]->format].label, label))
                bytes += tensor_bytes(moments[i]->values) + tensor_bytes(moments[i]->scales);
        if (text_is(DTYPES[t->remainder.dtype].name, label)) bytes += tensor_bytes(t->remainder);
    }
    return bytes;
}

StateSummary describe_state(const Optimizer *opt) {
    static const StateFormat one_of_each[] = {STATE_S4,   STATE_S8,  STATE_E4M3,
                                              STATE_BF16, STATE_F32, STATE_FACTORED};
    StateSummary summary = {""};
    for (int64_t i = 0; i < COUNT(one_of_each); i++) {
        const char *label = STATE_FORMATS[one_of_each[i]].label;
        int64_t bytes = bytes_labelled(opt, label);
        size_t used = strlen(summary.text);
        if (bytes > 0)
            snprintf(summary.text + used, sizeof summary.text - used, "%s%s in %s",
                     used ? ", " : "", show_bytes(bytes).text, label);
    }
    return summary;
}
