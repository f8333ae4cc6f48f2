/* kernels/cuda/rows.cuh: how a thread reads and writes a tensor: eight neighbours at a time.
 *
 * Eight bf16 values are one 16-byte access, and eight floats are two. A row's ragged end, and a row
 * that is not aligned, go element by element. The dtype is tested at run time: all threads agree on
 * it, so the test is cheap beside the access, and each kernel is compiled once. */
#pragma once

#include "kernels/cuda/launch.cuh"

enum { PACK = 8 };

struct Pack {
    float at[PACK];
};

#define EACH_OF_PACK _Pragma("unroll") for (int k = 0; k < PACK; k++)

DEVICE char *address(const Tensor &t, int64_t row, int64_t col) {
    return (char *)t.data + (row * t.stride + col) * (t.dtype == DTYPE_BF16 ? 2 : 4);
}

DEVICE int32_t load_id(const Tensor &ids, int64_t row) {
    return *(const int32_t *)address(ids, row, 0);
}

DEVICE float load(const Tensor &t, int64_t row, int64_t col) {
    const char *from = address(t, row, col);
    return t.dtype == DTYPE_BF16 ? bf16_to_float(*(const uint16_t *)from) : *(const float *)from;
}

DEVICE void store(const Tensor &t, int64_t row, int64_t col, float x) {
    if (t.dtype == DTYPE_BF16)
        *(uint16_t *)address(t, row, col) = (uint16_t)pack_bf16(x, 0);
    else
        *(float *)address(t, row, col) = x;
}

DEVICE bool is_whole_pack(const Tensor &t, int64_t row, int64_t col) {
    return col + PACK <= t.cols && (uintptr_t)address(t, row, col) % 16 == 0;
}

/* Elements past the row's end read as `outside`. */
DEVICE Pack load_pack(const Tensor &t, int64_t row, int64_t col, float outside = 0) {
    Pack x;
    if (!is_whole_pack(t, row, col)) {
        EACH_OF_PACK
            x.at[k] = col + k < t.cols ? load(t, row, col + k) : outside;
    } else if (t.dtype == DTYPE_BF16) {
        uint4 all = *(const uint4 *)address(t, row, col);
        const uint32_t pairs[] = {all.x, all.y, all.z, all.w};
        EACH_OF_PACK
            x.at[k] = bf16_to_float((uint16_t)(pairs[k / 2] >> k % 2 * 16));
    } else {
        const float4 *from = (const float4 *)address(t, row, col);
        float4 a = from[0], b = from[1];
        x = {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
    }
    return x;
}

/* Elements past the row's end are dropped. */
DEVICE void store_pack(const Tensor &t, int64_t row, int64_t col, const Pack &x) {
    if (!is_whole_pack(t, row, col)) {
        EACH_OF_PACK
            if (col + k < t.cols) store(t, row, col + k, x.at[k]);
    } else if (t.dtype == DTYPE_BF16) {
        *(uint4 *)address(t, row, col) = {pack_bf16(x.at[0], x.at[1]), pack_bf16(x.at[2], x.at[3]),
                                          pack_bf16(x.at[4], x.at[5]), pack_bf16(x.at[6], x.at[7])};
    } else {
        float4 *to = (float4 *)address(t, row, col);
        to[0] = {x.at[0], x.at[1], x.at[2], x.at[3]};
        to[1] = {x.at[4], x.at[5], x.at[6], x.at[7]};
    }
}

DEVICE Pack operator+(Pack a, const Pack &b) {
    EACH_OF_PACK
        a.at[k] += b.at[k];
    return a;
}

/* out = x + addend, which is optional and may be `out`. */
DEVICE void store_sum(const Tensor &out, int64_t row, int64_t col, const Pack &x,
                      const Tensor &addend) {
    store_pack(out, row, col, addend.data ? x + load_pack(addend, row, col) : x);
}

DEVICE void contribute(const Gradient &grad, int64_t row, int64_t col, const Pack &x) {
    store_pack(grad.tensor, row, col, grad.accumulate ? x + load_pack(grad.tensor, row, col) : x);
}
