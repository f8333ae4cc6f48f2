/* kernels/selftest/float8_pairs.h: a matrix of float8 codes on every side. */
#pragma once

#include "kernels/selftest/pairs.h"

/* A Float8Matrix with its padding, which starts as guard bytes: a cast must clear what a larger
 * batch has left there. Without lines, it is left out. */
typedef struct {
    TensorPair codes, inverse_scales;
    int64_t lines, depth;
    Float8Format format;
    bool scales_lines;
} MatrixPair;

typedef enum { LEFT_OUT, ONE_SCALE, LINE_SCALES } Scaling;

static inline MatrixPair matrix_twin(Bench *b, Float8Format format, Scaling scaling, int64_t lines,
                                     int64_t depth) {
    if (scaling == LEFT_OUT) return (MatrixPair){0};
    Layout layout = b->layout;
    b->layout = layout == LAYOUT_RAGGED ? LAYOUT_16 : LAYOUT_256;
    TensorPair codes = pair_blank(b, DTYPE_U8, float8_padded(lines), float8_padded(depth));
    TensorPair scales =
        pair_blank(b, DTYPE_F32, 1, scaling == LINE_SCALES ? float8_padded(lines) : 1);
    b->layout = layout;
    return (MatrixPair){codes, scales, lines, depth, format, scaling == LINE_SCALES};
}

static inline Float8Matrix matrix_on(const MatrixPair *m, int side) {
    if (m->lines == 0) return (Float8Matrix){0};
    return (Float8Matrix){tensor_block(m->codes.on[side], 0, m->lines, 0, m->depth), m->format,
                          m->scales_lines, m->inverse_scales.on[side].data};
}
