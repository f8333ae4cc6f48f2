/* The LM head scores every token of the vocabulary at every position:
 *
 *  1. Normalise the residual stream.
 *  2. Multiply by the classifier, which gives (N, V) logits.
 *  3. Take the cross-entropy against the targets.
 *
 * The logits would be the largest activation by far. But a position's loss and gradient need only
 * its own row, so steps 2 and 3 go forward and at once backward, a chunk of rows at a time. */
#include "model/lm_head.h"

/* Chunks are few, because a bf16 gradient of the classifier is rounded once for each. */
enum { MAX_CHUNKS = 16 };

/* The rows that have a target: all N for text, each image's class token, or those that a packed
 * batch lists. Gathering the last kind is a lookup, with x for its table. */
static Tensor scored_rows(const LmHead *head, Tensor x, const Batch *batch) {
    if (batch->scored_rows.data) return tensor_rows(head->gathered, 0, batch->scored_rows.rows);
    return sees_images(head->shape) ? rows_at_position(x, batch, 0) : x;
}

static Tensor gather_scored_rows(Stream *s, const LmHead *head, Tensor x, const Batch *batch) {
    Tensor rows = scored_rows(head, x, batch);
    if (batch->scored_rows.data)
        s->run->embedding_forward(s, rows, x, batch->scored_rows, NO_TENSOR);
    return rows;
}

/* Where the gradient of those rows goes, and how it then reaches dx, whose other rows are zero. */
static Tensor scored_gradient(Stream *s, const LmHead *head, Tensor dx, const Batch *batch) {
    if (batch->scored_rows.data) return tensor_rows(head->dgathered, 0, batch->scored_rows.rows);
    if (sees_images(head->shape)) s->device->zero(s, dx.data, tensor_bytes(dx));
    return scored_rows(head, dx, batch);
}

static void scatter_gradient(Stream *s, Tensor dx, Tensor drows, const Batch *batch) {
    if (batch->scored_rows.data)
        s->run->embedding_backward(s, (Gradient){dx}, drows, batch->scored_rows, NO_ID);
}

void lm_head_loss(Stream *s, const LmHead *head, double *loss, Tensor x, const Batch *batch,
                  float scale) {
    x = gather_scored_rows(s, head, x, batch);
    Tensor losses = tensor_rows(head->losses, 0, x.rows);
    norm_forward(s, &head->norm, tensor_rows(head->normed, 0, x.rows), x); /* (N, C) */
    for (int64_t n = 0; n < x.rows; n += head->logits.rows) {
        int64_t rows = size_min(head->logits.rows, x.rows - n);
        Tensor normed = tensor_rows(head->normed, n, rows);
        Tensor logits = tensor_block(head->logits, 0, rows, 0, linear_outputs(&head->classifier));
        linear_forward(s, &head->classifier, logits, normed); /* (rows, V) */
        /* This overwrites the logits with their gradient. Any padding beyond V stays zero. */
        s->run->cross_entropy(s, tensor_rows(losses, n, rows),
                              tensor_cols(logits, 0, head->shape->vocab),
                              tensor_rows(batch->targets, n, rows), scale);
        if (scale == 0) continue;
        linear_backward(s, &head->classifier, tensor_rows(head->dnormed, n, rows), logits, normed);
    }
    s->run->add_sum(s, loss, &losses, 1, SUM_VALUES);
}

void lm_head_backward(Stream *s, const LmHead *head, Tensor dx, Tensor x, const Batch *batch) {
    x = scored_rows(head, x, batch);
    Tensor drows = scored_gradient(s, head, dx, batch);
    norm_backward(s, &head->norm, drows, OVERWRITE_DX, tensor_rows(head->dnormed, 0, x.rows), x);
    scatter_gradient(s, dx, drows, batch);
}

void lm_head_predict(Stream *s, const LmHead *head, Tensor logits, Tensor x, const Batch *batch) {
    x = rows_at_position(x, batch, sees_images(head->shape) ? 0 : batch->length - 1);
    Tensor normed = tensor_rows(head->normed, 0, x.rows);
    norm_forward(s, &head->norm, normed, x);              /* (B, C) */
    linear_forward(s, &head->classifier, logits, normed); /* (B, V) */
}

void lm_head_acquire(Params *params, const LmHead *head, Pass pass) {
    params_acquire(params, head->unit, pass);
    if (head->tied_to) params_acquire(params, head->tied_to, pass);
}

void lm_head_release(Params *params, const LmHead *head) {
    if (head->tied_to) params_release(params, head->tied_to);
    params_release(params, head->unit);
}

void lm_head_declare(ModelBuilder *b, LmHead *head, Unit *embedding, Param *token_table) {
    const ModelShape *shape = b->shape;
    const char *name = b->names->classifier;
    int64_t V = shape->vocab, C = shape->d_model;
    *head = (LmHead){shape, declare_unit(b, ROLE_OUTPUT), shape->tied ? embedding : NULL};
    norm_declare(b, &head->norm, b->names->final_norm, C);
    b->prefix[0] = '\0'; /* the classifier's name is outside the body */
    Param *weight = shape->tied ? token_table
                                : declare_param(b, name, ".weight", V, C, (Init){.std = INIT_STD});
    Param *bias = sees_images(shape) ? declare_param(b, name, ".bias", 0, V, (Init){0}) : NULL;
    head->classifier = (Linear){{{weight, bias}}, .count = 1, .transposed = true};
    if (b->failed) return;
    embedding->is_tied = shape->tied;
    /* A bias would give the padding logits that are not zero. Few rows meet such a head anyway. */
    weight->may_be_padded = !bias;
}

void lm_head_reserve(ModelBuilder *b, LmHead *head) {
    norm_reserve(b, &head->norm);
    reserve_activation(b, &head->normed, "a norm's output", b->shape->d_model);
    reserve_statistics(b, &head->losses, "losses", 1);
    reserve_gradient(b, &head->dnormed, SCRATCH_NORMED, b->shape->d_model);
    if (!b->workload->packs) return;
    /* No block uses its scratch meanwhile, and `normed` is spent once the loss is known. */
    reserve_borrowed(b, &head->gathered, &b->scratch[SCRATCH_WIDE], b->shape->d_model);
    reserve_borrowed(b, &head->dgathered, &head->normed, b->shape->d_model);
}

void lm_head_reserve_logits(ModelBuilder *b, LmHead *head) {
    Workload *work = b->workload;
    int64_t scored = sees_images(b->shape) ? work->batch : max_tokens(work);
    int64_t cols = round_up(linear_outputs(&head->classifier), 32); /* whole cache lines */
    int64_t spare = work->memory_limit - memory_total(b->memory, PLACE_DEVICE);
    for (;; work->head_rows /= 2) {
        work->head_rows = size_max(work->head_rows, FEWEST_HEAD_ROWS);
        int64_t rows = size_min(scored, size_max(work->head_rows, ceil_div(scored, MAX_CHUNKS)));
        head->logits = tensor_make(NULL, b->params->precision.compute, rows, cols);
        bool fits = size_add(tensor_bytes(head->logits), MEMORY_ALIGNMENT) <= spare;
        if (fits || work->head_rows == FEWEST_HEAD_ROWS) break;
    }
    memory_reserve(b->memory, &head->logits.data, "logits", PLACE_DEVICE, USE_ACTIVATIONS,
                   tensor_bytes(head->logits));
}
