/* An error message here is a phrase that follows "llama.cpp's ARCHITECTURE". */
#include "model/gguf/gguf.h"

#include <inttypes.h>

enum { MOST_LAYERS = 512, YARN_FEW_TURNS = 1, YARN_MANY_TURNS = 32 }; /* llama.cpp's constants */
enum { LEAST_CUT_CONTEXT = 4096 }; /* what `nibble chat` sees by default */

static bool takes(const ModelShape *shape, GgufFeature feature) {
    return family_of(shape)->gguf_takes & feature;
}

static bool check_layers(const ModelShape *shape, Error *err) {
    const Family *family = family_of(shape);
    const ModelShape *usual = &family->defaults;
    const ConfigKeys *keys = &family->keys;
    if (shape->layers > MOST_LAYERS) return fail(err, "has at most %d layers", MOST_LAYERS);
    if (shape->activation != usual->activation)
        return fail(err, "takes no other %s than the usual one", keys->activation);
    const char *bias = shape->qkv_bias != usual->qkv_bias ? keys->qkv_bias
                       : shape->attention_out_bias != usual->attention_out_bias
                           ? keys->attention_out_bias
                       : shape->mlp_bias != usual->mlp_bias ? keys->mlp_bias
                                                            : NULL;
    if (bias && !takes(shape, GGUF_BIASES)) return fail(err, "has no %s", bias);
    if (query_width(shape) != shape->d_model && !takes(shape, GGUF_HEAD_SIZE))
        return fail(err, "takes no other %s than %s / %s", keys->head_size, keys->d_model,
                    keys->heads);
    int64_t n = family->no_rope_interval;
    for (int64_t i = 0; family->rotary && i < shape->layers; i++)
        if ((layer_spec(shape, i).rope == NO_ROPE) != (n > 0 && (i + 1) % n == 0))
            return fail(err, "takes no other no_rope_layers than one in every %" PRId64, n);
    return true;
}

/* q is normalised and then only rotated, so a factor on that norm's gain scales the scores. */
static bool amend_scale(GgufAmendments *amendments, const ModelShape *shape, Error *err) {
    const Family *family = family_of(shape);
    int64_t ours = shape->query_scalar ? shape->query_scalar : shape->head_size;
    int64_t theirs = shape->layers == family->gguf_width_scaled_layers
                         ? shape->d_model / shape->heads
                         : shape->head_size;
    amendments->query_factor = (float)sqrt((double)theirs / (double)ours);
    return ours == theirs || (family->qk_norm != NO_QK_NORM && theirs > 0) ||
           fail(err, "takes no other %s than %" PRId64, family->keys.query_scalar, theirs);
}

/* llama.cpp's pattern is that all layers slide but every nth, and it aborts without both kinds.
 * Without a window it computes the same as long as the whole text fits in the model's, so a wide
 * window becomes the context length. *rope is that of the layers that do not slide in llama.cpp. */
static bool put_window(const RopeConfig **rope, GgufMetadata *m, const ModelShape *shape,
                       Error *err) {
    int64_t sliding = 0, local = 0, n = 1, context = shape->max_seq_len;
    for (int64_t i = 0; i < shape->layers; i++) {
        sliding += layer_spec(shape, i).window > 0;
        local += layer_spec(shape, i).rope == LOCAL_ROPE;
        if (sliding == i + 1) n++;
    }
    *rope = local == shape->layers ? &shape->local_rope : &shape->rope;
    if (sliding > 0 && sliding < shape->layers && takes(shape, GGUF_WINDOW)) {
        for (int64_t i = 0; i < shape->layers; i++)
            if ((layer_spec(shape, i).window > 0) != ((i + 1) % n != 0))
                return fail(err, "takes only layer_types that slide in all layers but every nth");
        const RopeConfig *of_sliding = local > 0 ? &shape->local_rope : &shape->rope;
        if (of_sliding->scaling != ROPE_UNSCALED)
            return fail(err, "has no rope_scaling in the layers that slide");
        gguf_put_integer(m, ".attention.sliding_window", shape->window);
        gguf_put_integer(m, ".attention.sliding_window_pattern", n);
        gguf_put_float(m, ".rope.freq_base_swa", of_sliding->theta);
    } else if (local > 0 && local < shape->layers) {
        return fail(err, "has one rope_theta for all layers");
    } else if (sliding > 0 && shape->window < context) {
        const char *where = takes(shape, GGUF_WINDOW) ? " for all layers" : "";
        if (shape->window < LEAST_CUT_CONTEXT)
            return fail(err,
                        "has no sliding_window%s (a %s of at most %" PRId64 " would need none)",
                        where, family_of(shape)->keys.max_seq_len, shape->window);
        context = shape->window;
        notice("note: llama.cpp's %s has no sliding_window%s, so the file's context length is the "
               "window, %s tokens",
               m->architecture, where, show_count(context).text);
    }
    gguf_put_integer(m, ".context_length", context);
    return true;
}

/* llama.cpp multiplies q and k by the paper's 1 + 0.1 ln(factor), and in every layer by the
 * attn_factor that it is given. */
static bool put_yarn(GgufMetadata *m, const RopeConfig *r, const ModelShape *shape, Error *err) {
    float extra = (float)(r->attention_factor / (1 + 0.1 * log(r->factor)));
    if (r->few_turns != YARN_FEW_TURNS || r->many_turns != YARN_MANY_TURNS || !r->truncates)
        return fail(err, "takes YaRN only with the usual beta_fast, beta_slow and truncate");
    if (extra != 1 && takes(shape, GGUF_WINDOW))
        return fail(err, "takes YaRN only with the usual attention_factor");
    if (r->context > MAX_CONTEXT || r->context != floor(r->context))
        return fail(err, "takes no such original_max_position_embeddings as %g", r->context);
    gguf_put_integer(m, ".rope.scaling.original_context_length", (int64_t)r->context);
    if (extra != 1) gguf_put_float(m, ".rope.scaling.attn_factor", extra);
    return true;
}

static bool put_rope(GgufAmendments *amendments, GgufMetadata *m, const RopeConfig *r,
                     const ModelShape *shape, Arena *arena, Error *err) {
    const RopeConfig unscaled = {.theta = r->theta};
    int64_t D = shape->head_size;
    gguf_put_integer(m, ".rope.dimension_count", D);
    gguf_put_float(m, ".rope.freq_base", r->theta);
    if (r->scaling == ROPE_LINEAR || r->scaling == ROPE_YARN) {
        gguf_put_text(m, ".rope.scaling.type",
                      literal(r->scaling == ROPE_YARN ? "yarn" : "linear"));
        gguf_put_float(m, ".rope.scaling.factor", r->factor);
    }
    if (r->scaling == ROPE_YARN) return put_yarn(m, r, shape, err);
    if (r->scaling != ROPE_LLAMA3) return true;
    if (!takes(shape, GGUF_ROPE_DIVISORS)) return fail(err, "has no rope_type llama3");
    if (!(amendments->rope_divisors = arena_array(arena, D / 2, sizeof(float), err))) return false;
    for (int64_t pair = 0; pair < D / 2; pair++)
        amendments->rope_divisors[pair] =
            rope_frequency(&unscaled, pair, D) / rope_frequency(r, pair, D);
    return true;
}

bool gguf_put_shape(GgufAmendments *amendments, GgufMetadata *m, const ModelShape *shape,
                    Arena *arena, Error *err) {
    const Family *family = family_of(shape);
    const RopeConfig *rope;
    *amendments = (GgufAmendments){0};
    gguf_put_integer(m, ".block_count", shape->layers);
    gguf_put_integer(m, ".vocab_size", shape->vocab);
    gguf_put_integer(m, ".embedding_length", shape->d_model);
    gguf_put_integer(m, ".feed_forward_length", shape->d_ff);
    gguf_put_integer(m, ".attention.head_count", shape->heads);
    gguf_put_integer(m, ".attention.head_count_kv", shape->kv_heads);
    gguf_put_integer(m, ".attention.key_length", shape->head_size);
    gguf_put_integer(m, ".attention.value_length", shape->head_size);
    gguf_put_float(m,
                   family->norm == LAYER_NORM ? ".attention.layer_norm_epsilon"
                                              : ".attention.layer_norm_rms_epsilon",
                   shape->norm_eps);
    return (check_layers(shape, err) && amend_scale(amendments, shape, err) &&
            put_window(&rope, m, shape, err) &&
            (!family->rotary || put_rope(amendments, m, rope, shape, arena, err))) ||
           fail(err,
                "llama.cpp would compute this model differently, since its %s %s; export a Hugging "
                "Face folder instead",
                m->architecture, err->message);
}
