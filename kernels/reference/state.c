/* The reference for quantised optimizer state: from codes to floats, and back.
 *
 * Each block of elements has one scale, and each element has a code of 8 or 4 bits, so that x =
 * value(code) * scale. kernels/math/state_formats.h says what the codes of each format mean. */
#include "kernels/reference/reference.h"

static uint32_t code_at(const Moment *moment, int64_t i) {
    const uint8_t *bytes = moment->values.data;
    if (STATE_FORMATS[moment->format].bits == 8) return bytes[i];
    return i % 2 == 0 ? bytes[i / 2] >> 4 : bytes[i / 2] & 15;
}

/* Two 4-bit codes share a byte, high nibble first. Codes are written in order, so an odd count
 * leaves the last low nibble zero. */
static void set_code(const Moment *moment, int64_t i, uint32_t code) {
    uint8_t *bytes = moment->values.data;
    if (STATE_FORMATS[moment->format].bits == 8)
        bytes[i] = (uint8_t)code;
    else
        bytes[i / 2] = (uint8_t)(i % 2 == 0 ? code << 4 : bytes[i / 2] | code);
}

static float decode_element(const Moment *moment, int64_t i, float scale) {
    return state_value(moment->format, state_codebook(moment->format), code_at(moment, i)) * scale;
}

static void encode_element(const Moment *moment, int64_t i, float x, float scale, uint32_t dither) {
    StateFormat format = moment->format;
    uint32_t code =
        state_code(format, state_codebook(format), STATE_FORMATS[format].bits, x, scale, dither);
    set_code(moment, i, moment->keep_positive ? code_kept_positive(code, x) : code);
}

/* A moment without blocks holds plain floats. */
void reference_decode(float *x, const Moment *moment, int64_t first, int64_t count) {
    const float *scales = moment->scales.data;
    for (int64_t i = first; i < first + count; i++)
        x[i - first] = moment->block_size == 0
                           ? (float)element(moment->values, 0, i)
                           : decode_element(moment, i, scales[i / moment->block_size]);
}

/* The scale maps the block's amax, its largest |x|, to the format's largest value. */
static void encode_block(const Moment *moment, const float *x, int64_t first, int64_t count,
                         uint32_t dither) {
    const StateTraits *traits = &STATE_FORMATS[moment->format];
    float amax = 0;
    for (int64_t i = 0; i < count; i++) amax = (float)larger(amax, fabsf(x[i]));
    float scale = block_scale(traits->kind, amax, traits->max_value);
    set_element(moment->scales, 0, first / moment->block_size, scale);
    for (int64_t i = 0; i < count; i++)
        encode_element(moment, first + i, x[i], scale, dither_at(dither, first + i));
}

void reference_encode(const Moment *moment, const float *x, int64_t first, int64_t count,
                      uint32_t dither) {
    if (moment->block_size == 0)
        for (int64_t i = 0; i < count; i++) set_element(moment->values, 0, first + i, x[i]);
    else
        for (int64_t i = 0; i < count; i += moment->block_size)
            encode_block(moment, x + i, first + i, size_min(moment->block_size, count - i), dither);
}

/* Per-tensor and rank-1 scales (kernels/math/tensor_scales.h). */

void reference_tensor_scaled_decode(Stream *s, const TensorScaledMoment *w) {
    for (int64_t i = 0; i < w->x.cols; i++)
        set_element(w->x, 0, i, decode_element(&w->moment, i, tensor_scale_at(w, i)));
}

void reference_tensor_scaled_encode(Stream *s, const TensorScaledMoment *w, const float *amax,
                                    const double *grad_squares) {
    if (!gradient_is_usable(*grad_squares)) return;
    const StateTraits *traits = &STATE_FORMATS[w->moment.format];
    for (int64_t i = 0; i < w->moment.scales.cols; i++)
        set_element(w->moment.scales, 0, i, block_scale(traits->kind, amax[i], traits->max_value));
    for (int64_t i = 0; i < w->x.cols; i++)
        encode_element(&w->moment, i, (float)element(w->x, 0, i), tensor_scale_at(w, i), 0);
}
