/* kernels/cuda/lists.cuh: one launch for many tensors, like PyTorch's multi-tensor apply.
 *
 * Most of a unit's tensors are biases and norm weights, which take a GPU less time than a launch
 * does. So a kernel gets a list of tensors, and each block looks up which one it works on. */
#pragma once

#include "kernels/cuda/rows.cuh"

enum { MOST_LISTED = 16 }; /* enough for a transformer block of any architecture */

struct List {
    Tensor at[MOST_LISTED];                /* each as one row */
    int64_t first_blocks[MOST_LISTED + 1]; /* past the last tensor: the total number of blocks */
    int64_t span;                          /* the elements that a block takes */
};

/* A list of the first MOST_LISTED tensors, or of all if there are fewer. */
static inline List list_of(const Tensor *tensors, int64_t count, int64_t span) {
    List list = {};
    list.span = span;
    for (int i = 0; i < MOST_LISTED; i++) {
        if (i < count) list.at[i] = tensor_flat(tensors[i]);
        list.first_blocks[i + 1] = list.first_blocks[i] + ceil_div(list.at[i].cols, span);
    }
    return list;
}

static inline int64_t blocks_for(const List &list) {
    return list.first_blocks[MOST_LISTED];
}

/* Whole warps, and no more than the longest tensor has use for. */
static inline int64_t threads_for(const List &list, int64_t packs_in_thread) {
    int64_t longest = 0;
    for (const Tensor &t : list.at) longest = size_max(longest, t.cols);
    return threads_for(ceil_div(longest, packs_in_thread), 256);
}

/* A block's elements: [first, end) of tensor `number`. */
struct Listed {
    int number;
    int64_t first, end;
};

DEVICE Listed find_listed(const List &list) {
    int number = 0;
#pragma unroll
    for (int step = MOST_LISTED / 2; step > 0; step /= 2)
        if (list.first_blocks[number + step] <= blockIdx.x) number += step;
    int64_t first = (blockIdx.x - list.first_blocks[number]) * list.span;
    return {number, first, min(first + list.span, list.at[number].cols)};
}

/* Runs the next statement for each of this thread's packs within `my`. */
#define EACH_LISTED_PACK(my)                                                                       \
    _Pragma("unroll 1") for (int64_t col = (my).first + threadIdx.x * PACK; col < (my).end;        \
                             col += blockDim.x * PACK)
