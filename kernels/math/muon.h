/* kernels/math/muon.h: what Muon does to each element, for every back end.
 *
 *     m += (1 - momentum) * (g - m)
 *     d = g + momentum * (m - g)              the direction: Nesterov's look ahead
 *     d = orthogonalised(d)                   over the whole matrix, in optim/muon.c
 *     p -= lr * (decay * p + d)
 *
 * The gradient's memory carries d from the first half to the second. Both halves take Adam's
 * descriptors, in which m_rate is 1 - momentum and there is no v. */
#pragma once

#include "kernels/math/adam.h"

ELEMENTWISE float muon_momentum(const AdamStep *step, float m, float clipped_g) {
    m = adam_mix(m, clipped_g, step->m_rate);
    return pick(fabsf(m) < FLT_MIN, 0, m);
}

ELEMENTWISE float muon_direction(const AdamStep *step, float new_m, float clipped_g) {
    return adam_mix(new_m, clipped_g, step->m_rate);
}

ELEMENTWISE float muon_weight(AdamRates rates, float p, float d) {
    return fmaf(-rates.lr, d, fmaf(-rates.shrink, p, p));
}
