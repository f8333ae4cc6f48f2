/* The MLP works on each position alone:
 *
 *  1. Normalise x, and project it up from C to F.
 *  2. Apply the activation function, such as GELU. A gated MLP (SwiGLU) has two up projections, and
 *     computes f(gate) * up.
 *  3. Project back down to C, and add the result to the residual stream. */
#include "model/mlp.h"

/* The function's argument, and the factor that multiplies its result if the MLP is gated. */
static Tensor argument_of(const Mlp *m, Tensor hidden) {
    return tensor_cols(hidden, 0, m->activated.cols);
}

static Tensor factor_of(const Mlp *m, Tensor hidden) {
    int64_t F = m->activated.cols;
    return hidden.cols > F ? tensor_cols(hidden, F, F) : NO_TENSOR;
}

static void activation_forward(Stream *s, const Mlp *m, Tensor y, Tensor hidden) {
    s->run->activation_forward(s, m->function, y, argument_of(m, hidden), factor_of(m, hidden),
                               linear_will_read(s, &m->down_proj.linear, y));
}

/* Overwrites `hidden` with its gradient. The last two arguments matter only to float8 layers. */
static void activation_backward(Stream *s, const Mlp *m, Tensor hidden, Tensor dy) {
    s->run->activation_backward(s, m->function, argument_of(m, hidden), factor_of(m, hidden), dy,
                                linear_will_read_gradient(s, &m->up_proj, 0, hidden),
                                linear_will_read_gradient(s, &m->up_proj, 1, hidden));
}

void mlp_forward(Stream *s, const Mlp *m, Tensor out, Tensor x, const Batch *batch) {
    norm_forward(s, &m->norm, m->normed, x);                           /* (N, C) */
    linear_forward(s, &m->up_proj, m->hidden, m->normed);              /* (N, F) or (N, 2 F) */
    activation_forward(s, m, m->activated, m->hidden);                 /* (N, F) */
    branch_end_forward(s, &m->down_proj, out, m->activated, x, batch); /* (N, C): x + activated W */
}

/* Two gradients overwrite the activations that they belong to. That is safe, because
 * linear_backward computes dW, the last reader of its x, before dx. */
void mlp_backward(Stream *s, const Mlp *m, Tensor dresidual, Tensor x, const Batch *batch) {
    Tensor dactivated = m->activated, dhidden = m->hidden;
    if (m->down_proj.linear.input_is_recomputed) activation_forward(s, m, m->activated, m->hidden);

    branch_end_backward(s, &m->down_proj, dactivated, dresidual, m->activated, batch); /* (N, F) */
    activation_backward(s, m, dhidden, dactivated);                  /* (N, F) or (N, 2 F) */
    linear_backward(s, &m->up_proj, m->dnormed, dhidden, m->normed); /* (N, C) */
    norm_backward(s, &m->norm, dresidual, ADD_TO_DX, m->dnormed, x); /* (N, C) */
}

void mlp_declare(ModelBuilder *b, Mlp *m) {
    const ModelShape *shape = b->shape;
    int64_t F = shape->d_ff;
    m->function = shape->activation;
    pre_norm_declare(b, &m->norm, b->names->mlp_norm, &m->up_proj);
    linear_declare_parts(b, &m->up_proj, b->names->up, (int64_t[]){F, up_width(shape) - F, 0},
                         shape->mlp_bias);
    branch_end_declare(b, &m->down_proj, b->names->down, b->names->mlp_post_norm, F,
                       shape->mlp_bias, DROP_MLP);
}

void mlp_reserve(ModelBuilder *b, Mlp *m, Tensor *x) {
    m->down_proj.linear.input_is_recomputed = b->workload->activates_twice;
    pre_norm_reserve(b, &m->norm, &m->normed, x);
    reserve_activation(b, &m->hidden, "the MLP's hidden layer", up_width(b->shape));
    /* Only attention's backward pass uses the wide scratch buffer, so the MLP may borrow it. */
    linear_reserve_input(b, &m->down_proj.linear, &m->activated, "the MLP's hidden layer",
                         &b->scratch[SCRATCH_WIDE]);
    branch_end_reserve(b, &m->down_proj);
    reserve_gradient(b, &m->dnormed, SCRATCH_NORMED, b->shape->d_model);
}
