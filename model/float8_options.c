/* What a user sees of float8: which layers use it, the notes at start-up, and the tally. */
#include "model/float8_linear.h"

#include <inttypes.h>
#include <stdio.h>

#include "kernels/comm/ranks.h"

/* Not measured here. On an H100, LLM.Q reports a gain of 10% for Qwen2.5 0.5B, which is 896 wide,
 * and of 24% or more from 1.5B, which is 1,536 wide. torchao's own filter leaves out layers of up
 * to 1,024 outputs under tensorwise scaling, and of up to 2,048 under rowwise scaling. */
enum { NARROW_FOR_TENSORWISE = 1024, NARROW_FOR_ROWWISE = 2048 };

static bool is_block_matrix(const Param *p) {
    return p->unit->role == ROLE_BLOCK && p->axes.count == 2;
}

bool float8_select_layers(Float8 *f8, Params *params, const Float8Recipe *recipe,
                          const Strings *skip, Error *err) {
    const Device *device = params->stream->device;
    if (!recipe) return true;
    if (!device->has_float8)
        return fail(err,
                    "--float8 needs float8 tensor cores (compute capability 8.9 or later), and %s "
                    "has none; use --float8 off to train in bf16, or --device cpu to emulate them",
                    device->description);
    if (!params_check_globs(params, "float8-skip", skip, err)) return false;
    for (int64_t i = 0; i < params->count; i++) {
        Param *p = params->all[i];
        p->in_float8 = is_block_matrix(p) && !param_matches(p, skip);
        if (p->in_float8) f8->recipe = recipe;
    }
    return f8->recipe || fail_usage(err, "--float8-skip matches every linear layer of the blocks; "
                                         "leave some in float8, or use --float8 off");
}

/* Lists the layers that are skipped, or those in float8 that need padding. Each gets one line for
 * all its blocks, as in h.*.mlp or h.{0,11}.mlp. Every block has the same parameters in the same
 * order. */
static void list_layers(const Params *params, int64_t layers, bool in_float8, const char *what) {
    const Unit *block = params->first_unit->after;
    for (int64_t k = block->first; k < block->first + block->count; k++) {
        const Param *first = params->all[k];
        bool is_padded = first->value.rows % FLOAT8_MULTIPLE || first->value.cols % FLOAT8_MULTIPLE;
        if (!is_block_matrix(first) || (in_float8 && !is_padded)) continue;
        char numbers[5 * MAX_LAYERS + 1] = "";
        int64_t count = 0;
        for (int i = 0, used = 0; i < layers; i++)
            if (params->all[k + i * block->count]->in_float8 == in_float8)
                used += snprintf(numbers + used, sizeof numbers - (size_t)used,
                                 count++ ? ",%d" : "%d", i);
        if (count == 0) continue;
        const char *zero = strstr(first->name, ".0.") + 1;
        bool all = count == layers, braces = !all && count > 1;
        notice("           %s %.*s%s%s%s%s, %" PRId64 " x %" PRId64, what,
               (int)(zero - first->name), first->name, braces ? "{" : "", all ? "*" : numbers,
               braces ? "}" : "", zero + 1, first->value.rows, first->value.cols);
    }
}

void float8_describe(const Float8 *f8, const Params *params, const ModelShape *shape,
                     int64_t micro_batch_tokens) {
    if (!f8->recipe) return;
    bool is_emulated = params->stream->device->is_host;
    notice("float8     %s in the blocks' linear layers%s", f8->recipe->name,
           is_emulated ? ", emulated: a CPU has its rounding, and none of its speed" : "");
    notice("           in %s: the embedding and the head", DTYPES[params->precision.compute].name);
    list_layers(params, shape->layers, false, "skipped:");
    list_layers(params, shape->layers, true, "padded to multiples of 16:");
    if (micro_batch_tokens % FLOAT8_MULTIPLE)
        notice("           padded to a multiple of 16: a micro-batch's %" PRId64 " tokens",
               micro_batch_tokens);
    int narrow = f8->recipe->x.straight == ONE_SCALE ? NARROW_FOR_TENSORWISE : NARROW_FOR_ROWWISE;
    if (!is_emulated && shape->d_model <= narrow)
        notice("warning: by published figures, --float8 %s gains little or loses speed up to a "
               "width of %d, and this model's is %" PRId64 "; compare the tokens/s of --float8 off",
               f8->recipe->name, narrow, shape->d_model);
}

void float8_tally_clear(Stream *s, const Float8 *f8) {
    if (f8->recipe) s->device->zero(s, f8->tally, sizeof *f8->tally);
}

void float8_tally_download(Stream *s, const Float8 *f8) {
    if (f8->recipe) s->device->copy(s, f8->host_tally, f8->tally, sizeof *f8->tally);
}

bool float8_tally_all_reduce(const Float8 *f8, Error *err) {
    if (!f8->recipe) return true;
    Float8Tally *tally = f8->host_tally;
    double counts[] = {(double)tally->values, (double)tally->underflowed, (double)tally->saturated};
    if (!ranks_sum(counts, COUNT(counts), err)) return false;
    *tally = (Float8Tally){.values = (uint64_t)counts[0],
                           .underflowed = (uint64_t)counts[1],
                           .saturated = (uint64_t)counts[2]};
    return true;
}
