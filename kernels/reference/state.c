/* The reference for optimizer state: from codes and scales to floats, and back.
 * kernels/math/state_formats.h has the rule for one element. */
#include "kernels/reference/reference.h"

static uint32_t code_at(const Moment *moment, int64_t i) {
    const uint8_t *bytes = moment->values.data;
    if (STATE_FORMATS[moment->format].bits == 8) return bytes[i];
    return i % 2 == 0 ? bytes[i / 2] >> 4 : bytes[i / 2] & 15;
}

/* Codes are stored in order, so an odd count leaves the last low nibble zero. */
static void set_code(const Moment *moment, int64_t i, uint32_t code) {
    uint8_t *bytes = moment->values.data;
    if (STATE_FORMATS[moment->format].bits == 8)
        bytes[i] = (uint8_t)code;
    else
        bytes[i / 2] = (uint8_t)(i % 2 == 0 ? code << 4 : bytes[i / 2] | code);
}

void reference_decode(float *x, const Moment *moment, int64_t first, int64_t count) {
    const float *codebook = state_codebook(moment->format), *scales = moment->scales.data;
    for (int64_t i = first; i < first + count; i++)
        x[i - first] = moment->block_size == 0
                           ? (float)element(moment->values, 0, i)
                           : state_value(moment->format, codebook, code_at(moment, i)) *
                                 scales[i / moment->block_size];
}

static void encode_block(const Moment *moment, const float *x, int64_t first, int64_t count,
                         uint32_t dither) {
    const float *codebook = state_codebook(moment->format);
    float largest = 0;
    for (int64_t i = 0; i < count; i++) largest = (float)larger(largest, fabsf(x[i]));
    float scale = block_scale(moment->format, largest, STATE_FORMATS[moment->format].largest);
    set_element(moment->scales, 0, first / moment->block_size, scale);
    for (int64_t i = 0; i < count; i++) {
        uint32_t code =
            state_code(moment->format, codebook, x[i], scale, dither_at(dither, first + i));
        set_code(moment, first + i, moment->keep_positive ? code_kept_positive(code, x[i]) : code);
    }
}

void reference_encode(const Moment *moment, const float *x, int64_t first, int64_t count,
                      uint32_t dither) {
    if (moment->block_size == 0)
        for (int64_t i = 0; i < count; i++) set_element(moment->values, 0, first + i, x[i]);
    else
        for (int64_t i = 0; i < count; i += moment->block_size)
            encode_block(moment, x + i, first + i, size_min(moment->block_size, count - i), dither);
}

void reference_tensor_scaled_decode(Stream *s, const TensorScaledMoment *w) {
    StateFormat format = w->moment.format;
    for (int64_t i = 0; i < w->x.cols; i++)
        set_element(w->x, 0, i,
                    state_value(format, state_codebook(format), code_at(&w->moment, i)) *
                        tensor_scale_at(w, i));
}

void reference_tensor_scaled_encode(Stream *s, const TensorScaledMoment *w, const float *largest,
                                    const double *grad_squares) {
    const Moment *moment = &w->moment;
    StateFormat format = moment->format;
    if (!gradient_is_usable(*grad_squares)) return;
    for (int64_t i = 0; i < moment->scales.cols; i++)
        set_element(moment->scales, 0, i,
                    block_scale(format, largest[i], STATE_FORMATS[format].largest));
    for (int64_t i = 0; i < w->x.cols; i++) {
        float x = (float)element(w->x, 0, i);
        uint32_t code = state_code(format, state_codebook(format), x, tensor_scale_at(w, i), 0);
        set_code(moment, i, moment->keep_positive ? code_kept_positive(code, x) : code);
    }
}
