/* kernels/cpu/elementwise.h: casts, scaling, initialisation, RoPE and dropout. Each makes one pass
 * over memory, a vector at a time, and converts from and to bf16 on the way. */
#pragma once

#include "kernels/cpu/pack.h"
#include "kernels/cpu/partition.h"
#include "kernels/device.h"

static void convert(Stream *s, Tensor out, Tensor x) {
#pragma omp parallel for collapse(2)                                                               \
    num_threads(s->device->threads) if (x.rows > 1 || x.cols > PIECE)
    for (int64_t r = 0; r < x.rows; r++) {
        for (int64_t c = 0; c < x.cols; c += PIECE) {
            int64_t cols = size_min(PIECE, x.cols - c);
            copy_rows(tensor_block(out, r, 1, c, cols), tensor_block(x, r, 1, c, cols));
        }
    }
}

static void convert_all(Stream *s, const Tensor *outs, const Tensor *xs, int64_t count) {
    for (int64_t i = 0; i < count; i++) convert(s, outs[i], xs[i]);
}

static void scale(Stream *s, Tensor out, Tensor x, float factor, const double *squares) {
    Row to = row_of(tensor_flat(out), 0), from = row_of(tensor_flat(x), 0);
    float by = scale_factor(factor, squares);
#pragma omp parallel for num_threads(s->device->threads) if (from.length > PIECE)
    for (int64_t i = 0; i < from.length; i += LANES) row_store(to, i, row_load(from, i) * by);
}

static void fill_normal(Stream *s, Tensor out, float mean, float std, RandomKey key,
                        int64_t first) {
    enum { RUN = 1024 };
    out = tensor_flat(out);
#pragma omp parallel for num_threads(s->device->threads)
    for (int64_t at = 0; at < out.cols; at += RUN) {
        float values[RUN];
#pragma omp simd
        for (int i = 0; i < RUN; i++)
            values[i] = mean + std * random_normal(key, (uint64_t)(first + at + i));
        copy_rows(tensor_cols(out, at, size_min(RUN, out.cols - at)),
                  scratch_matrix(values, 1, RUN));
    }
}

static void rope(Stream *s, Tensor x, Tensor positions, Tensor cos_sin, float direction) {
    int64_t half = cos_sin.cols / 2;
#pragma omp parallel for num_threads(s->device->threads)
    for (int64_t n = 0; n < x.rows; n++) {
        int32_t position = ((const int32_t *)positions.data)[n];
        Row cosines = row_of(tensor_cols(cos_sin, 0, half), position);
        Row sines = row_of(tensor_cols(cos_sin, half, half), position);
        for (int64_t head = 0; head < x.cols; head += cos_sin.cols) {
            Row low = row_of(tensor_cols(x, head, half), n),
                high = row_of(tensor_cols(x, head + half, half), n);
            for (int64_t d = 0; d < half; d += LANES) {
                Vec a = row_load(low, d), b = row_load(high, d);
                Vec cosine = row_load(cosines, d), sine = row_load(sines, d) * direction;
                row_store(low, d, vec_fma(a, cosine, -b * sine));
                row_store(high, d, vec_fma(b, cosine, a * sine));
            }
        }
    }
}

INLINE Vec dropout_factors(Dropout dropout, int64_t first) {
    Vec factors;
    EACH_LANE factors[lane] = dropout_factor(dropout, (uint64_t)(first + lane));
    return factors;
}

static void dropout(Stream *s, Tensor out, Tensor x, Tensor addend, Dropout drop) {
#pragma omp parallel for num_threads(s->device->threads)
    for (int64_t n = 0; n < x.rows; n++) {
        Row in = row_of(x, n), to = row_of(out, n);
        int64_t first = dropout_row(drop, n, in.length);
        for (int64_t c = 0; c < in.length; c += LANES) {
            Vec dropped = row_load(in, c);
            if (drop.rate > 0) dropped *= dropout_factors(drop, first + c);
            row_store(to, c, addend.data ? dropped + row_load(row_of(addend, n), c) : dropped);
        }
    }
}
