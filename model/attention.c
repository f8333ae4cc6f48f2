/* Self-attention is the only place where positions exchange information:
 *
 *  1. Normalise x, and project each position to a query, a key and a value for each head.
 *  2. Some architectures normalise the queries and keys, and RoPE rotates them by their position.
 *  3. Scaled dot-product attention (SDPA) computes softmax(q k^T / sqrt(D)) v for each head. Text
 *     has a causal mask, which a sliding window narrows to the latest keys. Under GQA, H / Hkv
 *     query heads share one key and value head.
 *  4. Project the heads back to C, and add the result to the residual stream. */
#include "model/attention.h"

/* Splits qkv into its three parts. */
static Attention sdpa_arguments(const SelfAttention *a, Tensor out, Tensor qkv,
                                const Batch *batch) {
    int64_t Q = query_width(a->shape), K = key_width(a->shape);
    int64_t H = a->shape->heads, T = batch->length;
    Tensor q = tensor_cols(qkv, 0, Q), k = tensor_cols(qkv, Q, K), v = tensor_cols(qkv, Q + K, K);
    Attention op = {out, q, k, v, a->lse, batch->size, H};
    op.mask = (Mask){sees_images(a->shape), batch->starts.data, batch->starts.data ? T : 0};
    op.mask.window = a->window;
    if (a->shape->query_scalar) op.scale = (float)(1 / sqrt((double)a->shape->query_scalar));
    op.dropout = batch_dropout(batch, a->block, DROP_SCORES, size_mul(H * T, T));
    return op;
}

/* Appends the new keys and values to the KV cache, and has `op` attend to the cache, of which
 * the mask may pick a window. */
static void use_kv_cache(Stream *s, Attention *op, Tensor cache, Tensor qkv, const Batch *batch) {
    int64_t K = op->k.cols, positions = batch->cached + batch->length;
    s->run->convert(s, tensor_rows(cache, batch->cached, batch->length),
                    tensor_cols(qkv, op->q.cols, 2 * K));
    op->k = tensor_block(cache, 0, positions, 0, K);
    op->v = tensor_block(cache, 0, positions, K, K);
}

static void sdpa_forward(Stream *s, const SelfAttention *a, Tensor out, Tensor qkv,
                         const Batch *batch) {
    Attention op = sdpa_arguments(a, out, qkv, batch);
    if (batch->uses_cache) use_kv_cache(s, &op, a->kv_cache, qkv, batch);
    s->run->attention_forward(s, &op);
}

static void sdpa_backward(Stream *s, const SelfAttention *a, Tensor dqkv, Tensor dout,
                          const Batch *batch) {
    Attention op = sdpa_arguments(a, a->attended, a->qkv, batch);
    Attention d = sdpa_arguments(a, dout, dqkv, batch); /* gradients have the same layout */
    s->run->attention_backward(s, &(AttentionGradients){d.q, d.k, d.v, dout}, &op);
}

void attention_forward(Stream *s, const SelfAttention *a, Tensor out, Tensor x,
                       const Batch *batch) {
    norm_forward(s, &a->norm, a->normed, x);                         /* (N, C) */
    linear_forward(s, &a->qkv_proj, a->qkv, a->normed);              /* (N, (H + 2 Hkv) D) */
    qk_norm_forward(s, &a->qk_norm, a->qkv);                         /* q and k, in place */
    rope_forward(s, a->rope, a->qkv, batch->positions);              /* q and k, in place */
    sdpa_forward(s, a, a->attended, a->qkv, batch);                  /* (N, H D) */
    branch_end_forward(s, &a->out_proj, out, a->attended, x, batch); /* (N, C): x + attended W */
}

void attention_backward(Stream *s, const SelfAttention *a, Tensor dresidual, Tensor x,
                        const Batch *batch) {
    branch_end_backward(s, &a->out_proj, a->dattended, dresidual, a->attended, batch); /* (N, HD) */
    sdpa_backward(s, a, a->dqkv, a->dattended, batch);                /* (N, (H + 2 Hkv) D) */
    rope_backward(s, a->rope, a->dqkv, batch->positions);             /* dq and dk, in place */
    qk_norm_backward(s, &a->qk_norm, a->dqkv);                        /* dq and dk, in place */
    linear_backward(s, &a->qkv_proj, a->dnormed, a->dqkv, a->normed); /* (N, C) */
    norm_backward(s, &a->norm, dresidual, ADD_TO_DX, a->dnormed, x);  /* (N, C) */
}

void attention_declare(ModelBuilder *b, SelfAttention *a, const Rope ropes[ROPE_COUNT]) {
    const ModelShape *shape = b->shape;
    int64_t Q = query_width(shape), K = key_width(shape);
    LayerSpec spec = layer_spec(shape, b->block);
    *a = (SelfAttention){shape, b->block, .rope = &ropes[spec.rope], .window = spec.window};
    pre_norm_declare(b, &a->norm, b->names->attention_norm, &a->qkv_proj);
    linear_declare_parts(b, &a->qkv_proj, b->names->qkv, (int64_t[]){Q, K, K}, shape->qkv_bias);
    qk_norm_declare(b, &a->qk_norm);
    branch_end_declare(b, &a->out_proj, b->names->attention_out, b->names->attention_post_norm, Q,
                       shape->attention_out_bias, DROP_ATTENTION);
}

void attention_reserve(ModelBuilder *b, SelfAttention *a, Tensor *x) {
    const ModelShape *shape = b->shape;
    int64_t C = shape->d_model, Q = query_width(shape);
    pre_norm_reserve(b, &a->norm, &a->normed, x);
    reserve_activation(b, &a->qkv, "queries, keys and values", qkv_width(shape));
    qk_norm_reserve(b, &a->qk_norm);
    reserve_statistics(b, &a->lse, "attention's statistics", shape->heads);
    linear_reserve_input(b, &a->out_proj.linear, &a->attended, "attention's output", NULL);
    branch_end_reserve(b, &a->out_proj);

    reserve_gradient(b, &a->dattended, Q == C ? SCRATCH_NORMED : SCRATCH_ATTENDED, Q);
    reserve_gradient(b, &a->dqkv, SCRATCH_WIDE, qkv_width(shape));
    reserve_gradient(b, &a->dnormed, SCRATCH_NORMED, C);
    if (b->workload->generates)
        memory_tensor(b->memory, &a->kv_cache, "the KV cache", PLACE_DEVICE, USE_ACTIVATIONS,
                      a->qkv.dtype, b->workload->length, 2 * key_width(shape));
}
