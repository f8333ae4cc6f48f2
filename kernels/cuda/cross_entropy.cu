/* Softmax, loss and gradient in one kernel, so that no probabilities are ever stored.
 * A block takes one row of logits. It reads them for the softmax's divisor, and then again, from
 * the cache, as it overwrites them with their gradient. */
#include "kernels/cuda/rows.cuh"

/* Two blocks fill a multiprocessor on any GPU, so one reads while the other writes. With more,
 * an H100's cache would not hold the rows of GPT-2's logits until their second reading. */
enum { THREADS = 768 };

/* The difference comes first: it is exact for the logits that matter, however large they are. */
DEVICE float exp_below(float x, float peak) {
    return fast_exp2((x - peak) * LOG2_E);
}

/* NEAT speaks of a row's whole packs. The few logits after them go to one thread each. */
template <bool NEAT>
static __global__ void __launch_bounds__(THREADS, NEAT ? 2 : 1)
    cross_entropy(Tensor losses, Tensor logits, Tensor targets, float grad_scale) {
    int64_t row = blockIdx.x, first = threadIdx.x * PACK, step = blockDim.x * PACK;
    int64_t end = logits.cols / PACK * PACK, odd = end + threadIdx.x;
    int32_t target = load_id(targets, row);
    float *slots = (float *)shared_memory();
    if (target == IGNORE_INDEX) {
        if (threadIdx.x == 0) store(losses, row, 0, 0);
        if (grad_scale == 0) return;
        for (int64_t col = first; col < end; col += step)
            store_pack<NEAT>(logits, row, col, Pack{});
        if (odd < logits.cols) store(logits, row, odd, 0);
        return;
    }

    /* The online softmax: when a pack raises the peak, the sum so far shrinks to match. */
    float of_target = load(logits, row, target);
    float of_odd = odd < logits.cols ? load(logits, row, odd) : -INFINITY;
    float my_peak = fmaxf(of_odd, -FLT_MAX), sum = exp_below(of_odd, my_peak);
    Loaded<NEAT> next = start_load<NEAT>(logits, row, first, first < end);
#pragma unroll 1
    for (int64_t col = first; col < end; col += step) {
        Pack z = widen(next);
        next = start_load<NEAT>(logits, row, col + step, col + step < end);
        float old_peak = my_peak;
        EACH_OF_PACK
            my_peak = fmaxf(my_peak, z.at[k]);
        sum *= exp_below(old_peak, my_peak);
        EACH_OF_PACK
            sum += exp_below(z.at[k], my_peak);
    }
    float peak = across_block(my_peak, Max(), slots);
    sum = across_block(sum * exp_below(my_peak, peak), Sum(), slots);
    if (threadIdx.x == 0) store(losses, row, 0, logf(sum) + (peak - of_target));
    if (grad_scale == 0) return;

    float share = grad_scale / sum;
    __syncwarp(); /* a lone warp has met no barrier since it read the target's logit */
#pragma unroll 1
    for (int64_t col = first; col < end; col += step) {
        Pack z = load_pack<NEAT>(logits, row, col);
        EACH_OF_PACK
            z.at[k] = exp_below(z.at[k], peak) * share;
        store_pack<NEAT>(logits, row, col, z);
    }
    if (odd < logits.cols) store(logits, row, odd, exp_below(of_odd, peak) * share);
    __syncthreads();
    if (threadIdx.x == 0)
        store(logits, row, target, fmaf(exp_below(of_target, peak), share, -grad_scale));
}

void cuda_cross_entropy(Stream *s, Tensor losses, Tensor logits, Tensor targets, float grad_scale) {
    bool neat = is_neat(tensor_cols(logits, 0, logits.cols / PACK * PACK));
    launch(s, "cross_entropy", neat ? cross_entropy<true> : cross_entropy<false>,
           {logits.rows, threads_for(logits.cols, THREADS), WARP * sizeof(float)}, losses, logits,
           targets, grad_scale);
}
