/* The reference for float8 matrices. kernels/math/float8.h has the rule for one element. */
#include "kernels/reference/reference.h"

static uint8_t *code_at(Tensor codes, int64_t row, int64_t col) {
    return tensor_at(codes, row, col);
}

static void raise_to(float *largest, int64_t i, float x) {
    if (largest && magnitude_bits(x) > float_to_bits(largest[i])) largest[i] = fabsf(x);
}

void reference_find_amax(Stream *s, Amax largest, Tensor x) {
    for (int64_t r = 0; r < x.rows; r++) {
        for (int64_t c = 0; c < x.cols; c++) {
            float value = (float)element(x, r, c);
            raise_to(largest.of_all, 0, value);
            raise_to(largest.of_rows, r, value);
            raise_to(largest.of_cols, c, value);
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
    const float *of_lines = transposes ? op->largest.of_cols : op->largest.of_rows;
    for (int64_t line = 0; line < float8_padded(out.codes.rows); line++) {
        memset(code_at(out.codes, line, 0), 0, (size_t)float8_padded(out.codes.cols));
        if (out.scales_lines) out.inverse_scales[line] = 0;
    }
    for (int64_t line = 0; line < out.codes.rows; line++) {
        float largest = out.scales_lines ? of_lines[line] : *op->largest.of_all;
        float scale = float8_scale(out.format, largest, op->scale_rule);
        out.inverse_scales[out.scales_lines ? line : 0] = 1 / scale;
        for (int64_t k = 0; k < out.codes.cols; k++)
            *code_at(out.codes, line, k) =
                transposes ? cast_element(out.format, op->x, k, line, scale, NULL)
                           : cast_element(out.format, op->x, line, k, scale, op->tally);
    }
}

void reference_float8_cast(Stream *s, const Float8Cast *op) {
    if (op->straight.codes.data) cast_matrix(op, op->straight, false);
    if (op->transposed.codes.data) cast_matrix(op, op->transposed, true);
}

static double decoded(Float8Matrix m, int64_t line, int64_t k) {
    double value = float8_value(m.format, *code_at(m.codes, line, k));
    return value * m.inverse_scales[m.scales_lines ? line : 0];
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
