/* kernels/math/adam.h: the mathematics of one Adam update, for every back end.
 *
 * For weight p with gradient g, at update t:
 *
 *     AdamW: p -= lr * decay * p             Adam: g += decay * p
 *     m += (1 - beta1) * (g - m)             v += (1 - beta2) * (g^2 - v)
 *     z = v                                  AMSGrad: z = max(z, v)
 *     p -= lr * (m / (1 - beta1^t)) / (sqrt(z) / sqrt(1 - beta2^t) + eps)
 *
 * The step uses m and z as computed, before they are rounded for storage. Each written operation
 * rounds once (the build forbids contraction), so all back ends give the same bits. */
#pragma once

#include <float.h>

#include "base/random.h"
#include "kernels/math/adafactor.h"

/* How an updated weight becomes bf16. An update under half a unit in the last place is erased by
 * nearest rounding, applied with the right probability by stochastic rounding, and carried over to
 * the next step by Kahan's. */
typedef enum { ROUND_STOCHASTIC, ROUND_NEAREST, ROUND_KAHAN } Rounding;

/* One tensor's share of the update. Its parts are flat, and cover the same elements. */
typedef struct {
    Tensor weight, grad;
    Tensor remainder; /* Kahan only: what rounding took from the weight, in bf16 */
    Moment m, v;
    Moment v_max;           /* AMSGrad only */
    FactoredStats factored; /* for a factored v, whose values are those of the whole matrix */
    double lr_scale;
    float decay;
    RandomKey key; /* for stochastic rounding and dithering */
    int64_t first; /* where this lies in the whole tensor, if it is a slice of whole blocks */
} AdamTensor;

/* What all tensors share in one update. */
typedef struct {
    double lr;
    float m_rate, v_rate;             /* 1 - beta */
    float m_correction, v_correction; /* 1 - beta1^t and sqrt(1 - beta2^t) */
    float eps;
    bool decoupled, amsgrad;
    bool like_torchao; /* with its very roundings, and its subnormal moments */
    Rounding rounding;
    int64_t number;             /* t */
    double max_norm;            /* 0 for no clipping */
    const double *grad_squares; /* where the kernel runs: the whole gradient's, or the unit's */
} AdamStep;

/* If not, the update leaves everything as it was. A finite gradient whose square overflows is
 * refused too, since it would make v infinite. */
ELEMENTWISE bool gradient_is_usable(double squares) {
    return squares <= FLT_MAX;
}

/* The factors that one tensor's elements need. */
typedef struct {
    float lr, clip;
    float decay, shrink;          /* the second is lr * decay in AdamW, and 0 in Adam */
    float step_size, root_factor; /* lr / m_correction and 1 / v_correction */
    /* Without a gradient a moment would decay into subnormal numbers and stick there, and a CPU is
     * ten times slower on those. So they become zero. Dithered codes have none. */
    bool flushes;
    bool is_factored;
    float most_ratio; /* of m to sqrt(v), at which a weight moves by the rate */
} AdamRates;

ELEMENTWISE float adam_clip(const AdamStep *step) {
    double clip = step->max_norm / (sqrt(*step->grad_squares) + 1e-6);
    return step->max_norm > 0 && clip < 1 ? (float)clip : 1;
}

ELEMENTWISE AdamRates adam_rates(const AdamStep *step, double lr_scale, float decay, StateFormat m,
                                 StateFormat v) {
    AdamRates rates;
    rates.lr = (float)(step->lr * lr_scale);
    rates.clip = adam_clip(step);
    rates.decay = decay;
    rates.shrink = step->decoupled ? rates.lr * decay : 0;
    rates.is_factored = v == STATE_FACTORED;
    rates.flushes =
        !step->like_torchao && !(is_dithered(m) && (is_dithered(v) || rates.is_factored));
    rates.most_ratio = step->m_correction / step->v_correction;
    rates.step_size = rates.lr / step->m_correction;
    rates.root_factor = 1 / step->v_correction;
    return rates;
}

/* A choice made by a mask. gcc may turn a chain of ?: into branches, and then cannot vectorise. */
ELEMENTWISE float pick(bool condition, float yes, float no) {
    uint32_t mask = 0u - condition;
    return float_from_bits((float_to_bits(yes) & mask) | (float_to_bits(no) & ~mask));
}

/* a + rate * (b - a), measured from whichever end is nearer. */
ELEMENTWISE float adam_mix(float a, float b, float rate) {
    return fmaf(pick(rate < 0.5f, rate, rate - 1), b - a, pick(rate < 0.5f, a, b));
}

typedef struct {
    float p, m, v;
    float z; /* without AMSGrad, it comes out as v */
} AdamElement;

ELEMENTWISE float adam_gradient(const AdamStep *step, AdamRates rates, float g, float p) {
    return pick(step->decoupled, g * rates.clip, g * rates.clip + rates.decay * p);
}

ELEMENTWISE AdamElement adam_moments(const AdamStep *step, AdamRates rates, AdamElement e,
                                     float g) {
    e.m = adam_mix(e.m, g, step->m_rate);
    e.v = adam_mix(e.v, g * g, step->v_rate);
    e.m = pick(rates.flushes & (fabsf(e.m) < FLT_MIN), 0, e.m);
    e.v = pick(rates.flushes & (e.v < FLT_MIN), 0, e.v);
    e.z = pick(step->amsgrad & (e.z > e.v), e.z, e.v);
    return e;
}

/* A factored v is advanced through its margins, before any element is. */
ELEMENTWISE float adam_margin(const AdamStep *step, float clip, float kept, double sum) {
    return adam_mix(kept, (float)(sum * clip * clip), step->v_rate);
}

/* So here e.v is already new. Being an estimate, it can be far too small for some element. Holding
 * m to what v admits keeps every step within about the rate, as Adam's own v does. */
ELEMENTWISE AdamElement adam_factored_moments(const AdamStep *step, AdamRates rates, AdamElement e,
                                              float g) {
    float most = rates.most_ratio * ratio_unit(e.v);
    e.m = adam_mix(e.m, g, step->m_rate);
    e.m = e.m < most ? e.m : most;
    e.m = e.m > -most ? e.m : -most;
    e.m = pick(rates.flushes & (fabsf(e.m) < FLT_MIN), 0, e.m);
    e.z = pick(step->amsgrad & (e.z > e.v), e.z, e.v);
    return e;
}

/* The new weight, from the new moments. torchao's form has three divisions where one will do. */
ELEMENTWISE float adam_weight(const AdamStep *step, AdamRates rates, float p, float m, float z) {
    return fmaf(-rates.step_size, m / fmaf(sqrtf(z), rates.root_factor, step->eps),
                fmaf(-rates.shrink, p, p));
}

ELEMENTWISE float adam_weight_like_torchao(const AdamStep *step, AdamRates rates, float p, float m,
                                           float z) {
    return p - rates.shrink * p -
           rates.lr * (m / step->m_correction) / (sqrtf(z) / step->v_correction + step->eps);
}

ELEMENTWISE AdamElement adam_element(const AdamStep *step, AdamRates rates, AdamElement e,
                                     float g) {
    g = adam_gradient(step, rates, g, e.p);
    e = rates.is_factored ? adam_factored_moments(step, rates, e, g)
                          : adam_moments(step, rates, e, g);
    e.p = step->like_torchao ? adam_weight_like_torchao(step, rates, e.p, e.m, e.z)
                             : adam_weight(step, rates, e.p, e.m, e.z);
    return e;
}

ELEMENTWISE RandomKey adam_rounding_key(const AdamStep *step, RandomKey tensor_key) {
    return random_fold(tensor_key, (uint64_t)step->number);
}

enum { MOMENT_M, MOMENT_V, MOMENT_V_MAX, MOMENTS };

/* What dither_at needs for a moment of a slice that starts at element `first`. */
ELEMENTWISE uint32_t adam_dither(const AdamStep *step, RandomKey tensor_key, int64_t first,
                                 int moment) {
    return dither_at((uint32_t)random_fold(adam_rounding_key(step, tensor_key), (uint64_t)moment),
                     first);
}
