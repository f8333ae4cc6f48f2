/* The reference for Adam: decode a run of blocks, update it, and encode it again. */
#include "kernels/reference/reference.h"

void reference_sum_factored_stats(Stream *s, FactoredStats factored, Tensor grad, int64_t first,
                                  const double *grad_squares) {
    double *columns = factored.sums + factored.rows;
    for (int64_t i = 0; gradient_is_usable(*grad_squares) && i < grad.cols; i++) {
        double term = factored_term((float)element(grad, 0, i), factored_ceiling(*grad_squares));
        factored.sums[(first + i) / factored.cols] += term;
        columns[(first + i) % factored.cols] += term;
        columns[factored.cols] += term;
    }
}

static void advance_factored_stats(const AdamTensor *t, const AdamStep *step) {
    float *kept = t->v.values.data;
    for (int64_t k = 0; k < factored_count(t->factored); k++) {
        t->factored.previous[k] = kept[k];
        kept[k] = adam_margin(step, adam_clip(step), kept[k], t->factored.sums[k]);
    }
}

/* Element i of the shard's v, if the matrix has these margins. */
static float factored_v(const AdamTensor *t, const float *kept, int64_t i) {
    int64_t rows = t->factored.rows, cols = t->factored.cols, at = t->first + i;
    return factored_row_share(kept[at / cols], kept[rows + cols]) * kept[rows + at % cols];
}

float reference_load_weight(const AdamTensor *t, int64_t i) {
    float p = (float)element(t->weight, 0, i);
    return t->remainder.data ? p + (float)element(t->remainder, 0, i) : p;
}

void reference_store_weight(const AdamTensor *t, const AdamStep *step, int64_t i, float p) {
    if (t->weight.dtype == DTYPE_BF16 && step->rounding == ROUND_STOCHASTIC)
        p = bf16_to_float(bf16_stochastic(
            p, random_bits(adam_rounding_key(step, t->key), (uint64_t)(t->first + i))));
    set_element(t->weight, 0, i, p);
    if (t->remainder.data) set_element(t->remainder, 0, i, p - (float)element(t->weight, 0, i));
}

/* A run of MAX_BLOCK_SIZE elements holds whole blocks of every size. */
static void update_run(const AdamTensor *t, const AdamStep *step, int64_t first, int64_t count) {
    float m[MAX_BLOCK_SIZE], v[MAX_BLOCK_SIZE], z[MAX_BLOCK_SIZE] = {0};
    bool is_factored = t->v.format == STATE_FACTORED;

    /* From codes to floats. An m that was stored as its ratio to the root of v is restored. */
    reference_decode(m, &t->m, first, count);
    if (!is_factored) reference_decode(v, &t->v, first, count);
    for (int64_t i = 0; is_factored && i < count; i++)
        v[i] = factored_v(t, t->factored.previous, first + i);
    if (step->amsgrad) reference_decode(z, &t->v_max, first, count);
    for (int64_t i = 0; is_ratio(t->m.format) && i < count; i++) m[i] *= ratio_unit(v[i]);

    /* The update itself. */
    AdamRates rates = adam_rates(step, t->lr_scale, t->decay, t->m.format, t->v.format);
    for (int64_t i = 0; i < count; i++) {
        if (is_factored) v[i] = factored_v(t, t->v.values.data, first + i);
        AdamElement e = {reference_load_weight(t, first + i), m[i], v[i], z[i]};
        e = adam_element(step, rates, e, (float)element(t->grad, 0, first + i));
        reference_store_weight(t, step, first + i, e.p);
        m[i] = e.m, v[i] = e.v, z[i] = e.z;
    }

    /* And back to codes. */
    for (int64_t i = 0; is_ratio(t->m.format) && i < count; i++) {
        float scale =
            t->v.block_size ? (float)element(t->v.scales, 0, (first + i) / t->v.block_size) : 0;
        m[i] = ratio_of(m[i], v[i], least_second_moment(t->v.format, scale));
    }
    reference_encode(&t->m, m, first, count, adam_dither(step, t->key, t->first, MOMENT_M));
    if (!is_factored)
        reference_encode(&t->v, v, first, count, adam_dither(step, t->key, t->first, MOMENT_V));
    if (step->amsgrad)
        reference_encode(&t->v_max, z, first, count,
                         adam_dither(step, t->key, t->first, MOMENT_V_MAX));
}

void reference_adam_update(Stream *s, const AdamTensor *tensors, int64_t count,
                           const AdamStep *step) {
    if (!gradient_is_usable(*step->grad_squares)) return;
    for (const AdamTensor *t = tensors; t < tensors + count; t++) {
        if (t->v.format == STATE_FACTORED) advance_factored_stats(t, step);
        for (int64_t first = 0; first < t->weight.cols; first += MAX_BLOCK_SIZE)
            update_run(t, step, first, size_min(MAX_BLOCK_SIZE, t->weight.cols - first));
    }
}
