/* Moments with per-tensor or rank-1 scales. A thread decodes or encodes one byte of codes. */
#include "kernels/cuda/launch.cuh"

enum { THREADS = 256 }; /* enough to fill a codebook at once */

/* Computes the codebook in shared memory. Every thread of the block must call this. */
DEVICE const float *fill_codebook(StateFormat format, StateKind kind, int bits) {
    float *codebook = (float *)shared_memory();
    if (kind == STORES_CODEBOOK && threadIdx.x < 1u << bits)
        codebook[threadIdx.x] = codebook_entry(format, bits, (int)threadIdx.x);
    __syncthreads();
    return codebook;
}

DEVICE int64_t thread_index() {
    return (int64_t)blockIdx.x * THREADS + threadIdx.x;
}

/* The first code of a byte has its highest bits. */
static __global__ void tensor_scaled_decode(const __grid_constant__ TensorScaledMoment w,
                                            StateKind kind, int bits) {
    const float *codebook = fill_codebook(w.moment.format, kind, bits);
    int64_t byte = thread_index(), i = byte * (8 / bits);
    for (int shift = 8 - bits; shift >= 0 && i < w.x.cols; shift -= bits, i++) {
        uint32_t code = ((const uint8_t *)w.moment.values.data)[byte] >> shift & ((1u << bits) - 1);
        ((float *)w.x.data)[i] =
            state_value(w.moment.format, codebook, code) * tensor_scale_at(&w, i);
    }
}

static __global__ void set_scales(Moment moment, const float *amax, StateKind kind, float max_value,
                                  const double *grad_squares) {
    int64_t i = thread_index();
    if (i < moment.scales.cols && gradient_is_usable(*grad_squares))
        ((float *)moment.scales.data)[i] = block_scale(kind, amax[i], max_value);
}

static __global__ void tensor_scaled_encode(const __grid_constant__ TensorScaledMoment w,
                                            StateKind kind, int bits, const double *grad_squares) {
    const float *codebook = fill_codebook(w.moment.format, kind, bits);
    int64_t byte = thread_index(), i = byte * (8 / bits);
    if (i >= w.x.cols || !gradient_is_usable(*grad_squares)) return;
    uint32_t codes = 0;
    for (int shift = 8 - bits; shift >= 0 && i < w.x.cols; shift -= bits, i++) {
        float x = ((const float *)w.x.data)[i];
        uint32_t code = state_code(w.moment.format, codebook, bits, x, tensor_scale_at(&w, i), 0);
        codes |= (w.moment.keep_positive ? code_kept_positive(code, x) : code) << shift;
    }
    ((uint8_t *)w.moment.values.data)[byte] = (uint8_t)codes;
}

static Grid one_each(Tensor row) {
    return {ceil_div(row.cols, THREADS), THREADS, THREADS * sizeof(float)};
}

void cuda_tensor_scaled_decode(Stream *s, const TensorScaledMoment *w) {
    if (w->x.cols > 0)
        launch(s, "tensor_scaled_decode", tensor_scaled_decode, one_each(w->moment.values), *w,
               moment_kind(&w->moment), STATE_FORMATS[w->moment.format].bits);
}

void cuda_tensor_scaled_encode(Stream *s, const TensorScaledMoment *w, const float *amax,
                               const double *grad_squares) {
    const StateTraits *traits = &STATE_FORMATS[w->moment.format];
    launch(s, "tensor_scaled_encode", set_scales, one_each(w->moment.scales), w->moment, amax,
           traits->kind, traits->max_value, grad_squares);
    if (w->x.cols > 0)
        launch(s, "tensor_scaled_encode", tensor_scaled_encode, one_each(w->moment.values), *w,
               traits->kind, traits->bits, grad_squares);
}
