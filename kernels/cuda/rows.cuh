/* kernels/cuda/rows.cuh: how a thread reads and writes a tensor, in packs of eight elements.
 *
 * Eight bf16 values are one 16-byte access, and eight floats are two. A row's ragged end, and a row
 * that is not aligned, are accessed element by element. The dtype and alignment are tested at run
 * time, which is cheap but keeps a thread from having several loads in flight. A kernel that needs
 * those is compiled a second time with ALIGNED set, for tensors that pass is_aligned_bf16. */
#pragma once

#include <type_traits>

#include "kernels/cuda/launch.cuh"

enum { PACK = 8 };

typedef Floats<PACK> Pack;

/* One thread for each pack of `count` elements, in whole warps, but at most `most`. */
static inline int64_t threads_for(int64_t count, int64_t most) {
    return size_min(round_up(ceil_div(count, PACK), WARP), most);
}

#define EACH_OF_PACK _Pragma("unroll") for (int k = 0; k < PACK; k++)

/* bf16, in rows of whole, aligned packs. */
static inline bool is_aligned_bf16(Tensor t) {
    return t.dtype == DTYPE_BF16 && (uintptr_t)t.data % 16 == 0 && (t.cols | t.stride) % PACK == 0;
}

DEVICE char *address(const Tensor &t, int64_t row, int64_t col) {
    return (char *)t.data + (row * t.stride + col) * (t.dtype == DTYPE_BF16 ? 2 : 4);
}

/* `count` columns of one row, as a tensor of their own. */
DEVICE Tensor stretch_of(const Tensor &t, int64_t row, int64_t col, int64_t count) {
    return {address(t, row, col), t.dtype, 1, count, count};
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

DEVICE uint4 *bf16_pack_at(const Tensor &t, int64_t row, int64_t col) {
    return (uint4 *)((uint16_t *)t.data + row * t.stride + col);
}

DEVICE Pack widen(uint4 all) {
    const uint32_t pairs[] = {all.x, all.y, all.z, all.w};
    Pack x;
    EACH_OF_PACK
        x.at[k] = float_from_bits(k % 2 ? pairs[k / 2] & 0xffff0000 : pairs[k / 2] << 16);
    return x;
}

DEVICE uint4 narrow(const Pack &x) {
    return {pack_bf16(x.at[0], x.at[1]), pack_bf16(x.at[2], x.at[3]), pack_bf16(x.at[4], x.at[5]),
            pack_bf16(x.at[6], x.at[7])};
}

/* Elements past the row's end read as `outside`. With ALIGNED, the pack must lie inside. */
template <bool ALIGNED = false>
DEVICE Pack load_pack(const Tensor &t, int64_t row, int64_t col, float outside = 0) {
    if (ALIGNED || (t.dtype == DTYPE_BF16 && is_whole_pack(t, row, col)))
        return widen(*bf16_pack_at(t, row, col));
    if (is_whole_pack(t, row, col)) {
        const float4 *from = (const float4 *)address(t, row, col);
        float4 a = from[0], b = from[1];
        return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
    }
    Pack x;
    EACH_OF_PACK
        x.at[k] = col + k < t.cols ? load(t, row, col + k) : outside;
    return x;
}

/* Starts a load ahead of its use, or gives zeros if not `wanted`. A thread waits for a load only
 * where it first needs the bits, so an ALIGNED pack stays raw until it is passed to `widen`. */
template <bool ALIGNED> using Loaded = std::conditional_t<ALIGNED, uint4, Pack>;

template <bool ALIGNED>
DEVICE Loaded<ALIGNED> start_load(const Tensor &t, int64_t row, int64_t col, bool wanted) {
    if constexpr (ALIGNED)
        return wanted ? *bf16_pack_at(t, row, col) : uint4{};
    else
        return wanted ? load_pack(t, row, col) : Pack{};
}

DEVICE Pack widen(const Pack &x) {
    return x;
}

/* Elements past the row's end are dropped. With ALIGNED, the pack must lie inside. */
template <bool ALIGNED = false>
DEVICE void store_pack(const Tensor &t, int64_t row, int64_t col, const Pack &x) {
    if (ALIGNED || (t.dtype == DTYPE_BF16 && is_whole_pack(t, row, col))) {
        __stwb(bf16_pack_at(t, row, col), narrow(x)); /* nvcc would split a plain store in four */
    } else if (is_whole_pack(t, row, col)) {
        float4 *to = (float4 *)address(t, row, col);
        to[0] = {x.at[0], x.at[1], x.at[2], x.at[3]};
        to[1] = {x.at[4], x.at[5], x.at[6], x.at[7]};
    } else {
        EACH_OF_PACK
            if (col + k < t.cols) store(t, row, col + k, x.at[k]);
    }
}

DEVICE Pack operator*(Pack a, const Pack &b) {
    EACH_OF_PACK
        a.at[k] *= b.at[k];
    return a;
}

/* out = x + addend, which is optional and may be `out`. */
DEVICE void store_sum(const Tensor &out, int64_t row, int64_t col, const Pack &x,
                      const Tensor &addend) {
    store_pack(out, row, col, addend.data ? x + load_pack(addend, row, col) : x);
}

DEVICE void store_gradient(const Gradient &grad, int64_t row, int64_t col, const Pack &x) {
    store_pack(grad.tensor, row, col, grad.accumulate ? x + load_pack(grad.tensor, row, col) : x);
}
