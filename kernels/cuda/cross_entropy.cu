/* Softmax, loss and gradient in one kernel, so that no probabilities are ever stored.
 * A block takes one row of logits. It reads them for the softmax's divisor, and then again, from
 * the cache, as it overwrites them with their gradient. */
#include "kernels/cuda/rows.cuh"

/* Two blocks fill an SM on any GPU, so one reads while the other writes. With more,
 * an H100's cache would not hold the rows of GPT-2's logits until their second reading. */
enum { THREADS = 768 };

/* The difference comes first: it is exact for the logits that matter, however large they are. */
DEVICE float exp_below(float x, float row_max) {
    return fast_exp2((x - row_max) * LOG2_E);
}

/* ALIGNED refers to a row's whole packs. The few logits after them go to one thread each. */
template <bool ALIGNED>
static __global__ void __launch_bounds__(THREADS, ALIGNED ? 2 : 1)
    cross_entropy(Tensor losses, Tensor logits, Tensor targets, float grad_scale) {
    int64_t row = blockIdx.x, first = threadIdx.x * PACK, step = blockDim.x * PACK;
    int64_t end = logits.cols / PACK * PACK, tail = end + threadIdx.x;
    int32_t target = load_id(targets, row);
    float *slots = (float *)shared_memory();
    if (target == IGNORE_INDEX) {
        if (threadIdx.x == 0) store(losses, row, 0, 0);
        if (grad_scale == 0) return;
        for (int64_t col = first; col < end; col += step)
            store_pack<ALIGNED>(logits, row, col, Pack{});
        if (tail < logits.cols) store(logits, row, tail, 0);
        return;
    }

    /* The online softmax: when a pack raises the maximum, the sum so far is rescaled to match. */
    float target_logit = load(logits, row, target);
    float tail_logit = tail < logits.cols ? load(logits, row, tail) : -INFINITY;
    float my_max = fmaxf(tail_logit, -FLT_MAX), sum = exp_below(tail_logit, my_max);
    Loaded<ALIGNED> next = start_load<ALIGNED>(logits, row, first, first < end);
#pragma unroll 1
    for (int64_t col = first; col < end; col += step) {
        Pack z = widen(next);
        next = start_load<ALIGNED>(logits, row, col + step, col + step < end);
        float old_max = my_max;
        EACH_OF_PACK
            my_max = fmaxf(my_max, z.at[k]);
        sum *= exp_below(old_max, my_max);
        EACH_OF_PACK
            sum += exp_below(z.at[k], my_max);
    }
    float row_max = across_block(my_max, Max(), slots);
    sum = across_block(sum * exp_below(my_max, row_max), Sum(), slots);
    if (threadIdx.x == 0) store(losses, row, 0, logf(sum) + (row_max - target_logit));
    if (grad_scale == 0) return;

    float share = grad_scale / sum;
    __syncwarp(); /* a lone warp has met no barrier since it read the target's logit */
#pragma unroll 1
    for (int64_t col = first; col < end; col += step) {
        Pack z = load_pack<ALIGNED>(logits, row, col);
        EACH_OF_PACK
            z.at[k] = exp_below(z.at[k], row_max) * share;
        store_pack<ALIGNED>(logits, row, col, z);
    }
    if (tail < logits.cols) store(logits, row, tail, exp_below(tail_logit, row_max) * share);
    __syncthreads();
    if (threadIdx.x == 0)
        store(logits, row, target, fmaf(exp_below(target_logit, row_max), share, -grad_scale));
}

void cuda_cross_entropy(Stream *s, Tensor losses, Tensor logits, Tensor targets, float grad_scale) {
    bool aligned = is_aligned_bf16(tensor_cols(logits, 0, logits.cols / PACK * PACK));
    launch(s, "cross_entropy", aligned ? cross_entropy<true> : cross_entropy<false>,
           {logits.rows, threads_for(logits.cols, THREADS), WARP * sizeof(float)}, losses, logits,
           targets, grad_scale);
}
