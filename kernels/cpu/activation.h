/* kernels/cpu/activation.h: GELU, SiLU and their gated forms, at one exponential an element.
 * kernels/reference/layers.c has the mathematics. */
#pragma once

#include "kernels/cpu/amax.h"

typedef struct {
    Vec value, slope;
} Gate;

/* The argument of each gate's one exponential. (1 + tanh(u)) / 2 is the sigmoid of 2u. */
INLINE Vec gate_exponent(Activation f, Vec x) {
    const float linear = (float)(2 * GELU_SCALE), cubic = (float)(2 * GELU_SCALE * GELU_CUBIC);
    if (f == GELU_EXACT) return x * x * -0.5f;
    return f == GELU_TANH ? -x * vec_fma(x * x, vec_all(cubic), vec_all(linear)) : -x;
}

/* The normal distribution's tail is its density times a polynomial in t, to within 7.5e-8
 * (Abramowitz and Stegun, 26.2.17). */
INLINE Gate normal_gate(Vec x, Vec exponential) {
    static const float terms[] = {1.330274429f, -1.821255978f, 1.781477937f, -0.356563782f,
                                  0.319381530f};
    Vec density = exponential * (float)(GELU_SCALE / 2);
    Vec t = 1 / vec_fma(vec_abs(x), vec_all(0.2316419f), vec_all(1)), sum = vec_all(terms[0]);
    UNROLL for (int i = 1; i < COUNT(terms); i++) sum = vec_fma(sum, t, vec_all(terms[i]));
    Vec tail = density * sum * t;
    return (Gate){vec_select(x < 0, tail, 1 - tail), density};
}

INLINE Gate gate(Activation f, Vec x, Vec exponential) {
    if (f == GELU_EXACT) return normal_gate(x, exponential);
    Vec value = 1 / (1 + exponential), slope = value * (1 - value);
    if (f == GELU_TANH)
        slope *= vec_fma(x * x, vec_all((float)(6 * GELU_SCALE * GELU_CUBIC)),
                         vec_all((float)(2 * GELU_SCALE)));
    return (Gate){value, slope};
}

/* A row is processed in pieces, and the exponentials get a loop of their own, because the processor
 * overlaps the iterations of one long loop badly. */
enum { ACTIVATION_PIECE = 1024 };

/* Memory would be idle meanwhile, so this prefetches what the second loop needs. */
INLINE void gate_exponentials(Activation f, float *out, Row x, Row up, Row y) {
    for (int64_t c = 0; c < x.length; c += INTERLEAVED * LANES) {
        Vec e[INTERLEAVED];
        UNROLL for (int i = 0; i < INTERLEAVED; i++) e[i] =
            gate_exponent(f, row_load(x, c + i * LANES));
        UNROLL for (int i = 0; i < INTERLEAVED * LANES; i += 16) {
            row_prefetch(y, c + i);
            if (up.data) row_prefetch(up, c + i);
        }
        vec_exp_each(e, INTERLEAVED);
        UNROLL for (int i = 0; i < INTERLEAVED; i++) vec_store(out + c + i * LANES, e[i]);
    }
}

INLINE Row piece_of(Tensor t, int64_t row, int64_t first) {
    return t.data ? row_of(tensor_cols(t, first, size_min(ACTIVATION_PIECE, t.cols - first)), row)
                  : (Row){0};
}

INLINE void activation_row_forward(Activation f, Row out, Row x, Row up, Row next_x) {
    float exponentials[ACTIVATION_PIECE];
    gate_exponentials(f, exponentials, x, up, out);
    for (int64_t c = 0; c < x.length; c += LANES) {
        row_prefetch(next_x, c);
        Vec z = row_load(x, c), y = z * gate(f, z, vec_load(exponentials + c)).value;
        row_store(out, c, up.data ? y * row_load(up, c) : y);
    }
}

/* Calls a function with the activation as a constant. */
#define WITH_ACTIVATION(f, function, ...)                                                          \
    ((f) == GELU_TANH ? function(GELU_TANH, __VA_ARGS__)                                           \
     : (f) == SILU    ? function(SILU, __VA_ARGS__)                                                \
                      : function(GELU_EXACT, __VA_ARGS__))

typedef struct {
    const Stream *s;
    Activation f;
    Tensor x, up, y; /* y is the output, or in backward its gradient */
    Amax amax[MAX_TRACKERS];
} Activating;

static void activation_rows_forward(Worker *w, const void *args) {
    Activating op = *(const Activating *)args;
    AmaxTracker tracker = amax_start(op.s, w->thread, 0, op.amax[0], op.y.cols);
    EACH_TASK(n, w) {
        for (int64_t c = 0; c < op.x.cols; c += ACTIVATION_PIECE)
            WITH_ACTIVATION(op.f, activation_row_forward, piece_of(op.y, n, c),
                            piece_of(op.x, n, c), piece_of(op.up, n, c),
                            piece_of(op.x, size_min(n + 1, op.x.rows - 1), c));
        amax_add_row(&tracker, op.y, n);
    }
    amax_finish(&tracker);
}

static void activation_forward(Stream *s, Activation f, Tensor out, Tensor x, Tensor up,
                               Amax out_amax) {
    parallel_for(s->device->threads, x.rows, activation_rows_forward,
                 &(Activating){s, f, x, up, out, {out_amax}});
}

INLINE void activation_row_backward(Activation f, Row x, Row up, Row dout, Row next_x) {
    float exponentials[ACTIVATION_PIECE];
    gate_exponentials(f, exponentials, x, up, dout);
    for (int64_t c = 0; c < x.length; c += LANES) {
        row_prefetch(next_x, c);
        Vec z = row_load(x, c), dy = row_load(dout, c);
        Gate g = gate(f, z, vec_load(exponentials + c));
        Vec dz = dy * vec_fma(z, g.slope, g.value);
        row_store(x, c, up.data ? dz * row_load(up, c) : dz);
        if (up.data) row_store(up, c, dy * z * g.value);
    }
}

static void activation_rows_backward(Worker *w, const void *args) {
    Activating op = *(const Activating *)args;
    AmaxTracker dx = amax_start(op.s, w->thread, 0, op.amax[0], op.x.cols);
    AmaxTracker dup = amax_start(op.s, w->thread, 1, op.amax[1], op.x.cols);
    EACH_TASK(n, w) {
        for (int64_t c = 0; c < op.x.cols; c += ACTIVATION_PIECE)
            WITH_ACTIVATION(op.f, activation_row_backward, piece_of(op.x, n, c),
                            piece_of(op.up, n, c), piece_of(op.y, n, c),
                            piece_of(op.x, size_min(n + 1, op.x.rows - 1), c));
        amax_add_row(&dx, op.x, n);
        amax_add_row(&dup, op.up, n);
    }
    amax_finish(&dx);
    amax_finish(&dup);
}

static void activation_backward(Stream *s, Activation f, Tensor x, Tensor up, Tensor dout,
                                Amax dx_amax, Amax dup_amax) {
    parallel_for(s->device->threads, x.rows, activation_rows_backward,
                 &(Activating){s, f, x, up, dout, {dx_amax, dup_amax}});
}
