/* kernels/math/muon.h: the elementwise steps of Muon, shared by every back end.
 *
 *     1. m += (1 - momentum) * (g - m)
 *     2. d = g + momentum * (m - g)         Nesterov's look-ahead direction
 *     3. d = NewtonSchulz(d)                orthogonalises the whole matrix, in optim/muon.c
 *     4. p -= lr * (decay * p + d)
 *
 * The kernel muon_look_ahead does steps 1 and 2, and muon_descend does step 4. In between, d lives
 * in the gradient's buffer. Both kernels take Adam's structs, with m_rate = 1 - momentum and no
 * v. */
#pragma once

#include "kernels/math/adam.h"

ELEMENTWISE float muon_momentum(const AdamStep *step, float m, float clipped_g) {
    m = adam_lerp(m, clipped_g, step->m_rate);
    return pick(fabsf(m) < FLT_MIN, 0, m);
}

ELEMENTWISE float muon_direction(const AdamStep *step, float new_m, float clipped_g) {
    return adam_lerp(new_m, clipped_g, step->m_rate);
}

ELEMENTWISE float muon_weight(AdamRates rates, float p, float d) {
    return fmaf(-rates.lr, d, fmaf(-rates.shrink, p, p));
}
