/* Softmax, loss and gradient in one kernel, so that no probabilities are ever stored.
 * A block takes one row of logits. It reads them for the softmax's divisor, and then again, from
 * the cache, as it overwrites them with their gradient. */
#include "kernels/cuda/rows.cuh"

/* The difference comes first: it is exact for the logits that matter, however large they are. */
DEVICE float exp_below(float x, float peak) {
    return fast_exp2((x - peak) * LOG2_E);
}

static __global__ void __launch_bounds__(MOST_THREADS)
    cross_entropy(Tensor losses, Tensor logits, Tensor targets, float grad_scale) {
    int64_t row = blockIdx.x, first = threadIdx.x * PACK, step = blockDim.x * PACK;
    int32_t target = load_id(targets, row);
    float *slots = (float *)shared_memory();
    if (target == UNSCORED) {
        if (threadIdx.x == 0) store(losses, row, 0, 0);
        for (int64_t col = first; grad_scale != 0 && col < logits.cols; col += step)
            store_pack(logits, row, col, Pack{});
        return;
    }

    /* The online softmax: when a pack raises the peak, the sum so far shrinks to match. */
    float my_peak = -FLT_MAX, sum = 0;
    for (int64_t col = first; col < logits.cols; col += step) {
        Pack z = load_pack(logits, row, col, -INFINITY);
        float old_peak = my_peak;
        EACH_OF_PACK
            my_peak = fmaxf(my_peak, z.at[k]);
        sum *= exp_below(old_peak, my_peak);
        EACH_OF_PACK
            sum += exp_below(z.at[k], my_peak);
    }
    float peak = across_block(my_peak, Max(), slots);
    sum = across_block(sum * exp_below(my_peak, peak), Sum(), slots);

    /* By the thread that will overwrite the target's logit, so that no other can be there first. */
    if (target / PACK % blockDim.x == threadIdx.x)
        store(losses, row, 0, logf(sum) + (peak - load(logits, row, target)));
    if (grad_scale == 0) return;
    float share = 1 / sum;
    for (int64_t col = first; col < logits.cols; col += step) {
        Pack z = load_pack(logits, row, col);
        EACH_OF_PACK
            z.at[k] = grad_scale *
                      fmaf(exp_below(z.at[k], peak), share, col + k == target ? -1.0f : 0.0f);
        store_pack(logits, row, col, z);
    }
}

void cuda_cross_entropy(Stream *s, Tensor losses, Tensor logits, Tensor targets, float grad_scale) {
    launch(s, "cross_entropy", cross_entropy,
           {logits.rows, threads_for(logits.cols, MOST_THREADS), WARP * sizeof(float)}, losses,
           logits, targets, grad_scale);
}
