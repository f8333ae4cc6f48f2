/* The reference for float8 matmuls: find the amax, cast with the scale that it gives, and multiply.
 * kernels/math/float8.h has the steps, and the rule for one element. */
#include "kernels/reference/reference.h"

static uint8_t *code_at(Tensor codes, int64_t row, int64_t col) {
    return tensor_at(codes, row, col);
}

static void raise_to(float *amax, int64_t i, float x) {
    if (amax && magnitude_bits(x) > float_to_bits(amax[i])) amax[i] = fabsf(x);
}

void reference_find_amax(Stream *s, Amax amax, Tensor x) {
    for (int64_t r = 0; r < x.rows; r++) {
        for (int64_t c = 0; c < x.cols; c++) {
            float value = (float)element(x, r, c);
            raise_to(amax.of_all, 0, value);
            raise_to(amax.of_rows, r, value);
            raise_to(amax.of_cols, c, value);
        }
    }
}

static uint8_t cast_element(Float8Format format, Tensor x, int64_t row, int64_t col, float scale,
                            Float8Tally *tally) {
    if (x.dtype == DTYPE_U8) return *code_at(x, row, col);
    float value = (float)element(x, row, col);
    uint32_t code = float8_code(format, value, scale);
    if (tally) {
        tally->values++;
        tally->underflowed += float8_underflowed(value, code);
        tally->saturated += float8_saturated(format, code);
    }
    return (uint8_t)code;
}

static void cast_matrix(const Float8Cast *op, Float8Matrix out, bool transposes) {
    const float *row_amax = transposes ? op->amax.of_cols : op->amax.of_rows;
    for (int64_t row = 0; row < float8_padded(out.codes.rows); row++) {
        memset(code_at(out.codes, row, 0), 0, (size_t)float8_padded(out.codes.cols));
        if (out.is_rowwise) out.inverse_scales[row] = 0;
    }
    for (int64_t row = 0; row < out.codes.rows; row++) {
        float amax = out.is_rowwise ? row_amax[row] : *op->amax.of_all;
        float scale = float8_scale(out.format, amax, op->scale_rule);
        out.inverse_scales[out.is_rowwise ? row : 0] = 1 / scale;
        for (int64_t k = 0; k < out.codes.cols; k++)
            *code_at(out.codes, row, k) =
                transposes ? cast_element(out.format, op->x, k, row, scale, NULL)
                           : cast_element(out.format, op->x, row, k, scale, op->tally);
    }
}

void reference_float8_cast(Stream *s, const Float8Cast *op) {
    if (op->straight.codes.data) cast_matrix(op, op->straight, false);
    if (op->transposed.codes.data) cast_matrix(op, op->transposed, true);
}

static double decoded(Float8Matrix m, int64_t row, int64_t k) {
    double value = float8_value(m.format, *code_at(m.codes, row, k));
    return value * m.inverse_scales[m.is_rowwise ? row : 0];
}

void reference_float8_matmul(Stream *s, const Float8Matmul *op) {
    for (int64_t m = 0; m < op->out.rows; m++) {
        for (int64_t n = 0; n < op->out.cols; n++) {
            double sum = element_or_zero(op->bias, 0, n) + element_or_zero(op->addend, m, n);
            for (int64_t k = 0; k < op->a.codes.cols; k++)
                sum += decoded(op->a, m, k) * decoded(op->b, n, k);
            set_element(op->out, m, n, sum);
        }
    }
}
