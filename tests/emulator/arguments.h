/* tests/emulator/arguments.h: checks a kernel's arguments, as far as their types tell what they
 * hold. */
#pragma once

#include "tests/emulator/kernel.h"

extern "C" {
#include "kernels/kernels.h"
}

namespace emulator {

template <typename... Parameters> static size_t argument_bytes() {
    size_t bytes = 0;
    ((bytes = round_up(bytes, alignof(Parameters)) + sizeof(Parameters)), ...);
    return bytes;
}

template <typename T> static void check_argument(const void *kernel, const T &argument) {
    static_assert(std::is_trivially_copyable_v<T>, "a launch copies its arguments as bytes");
    if constexpr (std::is_pointer_v<T>) check_reachable(kernel, argument, 0);
}

static inline void check_argument(const void *kernel, const Tensor &t) {
    if (t.rows > 0 && t.cols > 0)
        check_reachable(kernel, t.data, ((t.rows - 1) * t.stride + t.cols) * DTYPES[t.dtype].size);
}

static inline void check_argument(const void *kernel, const Gradient &gradient) {
    check_argument(kernel, gradient.tensor);
}

static inline void check_argument(const void *kernel, const Attention &op) {
    for (const Tensor &t : {op.out, op.q, op.k, op.v, op.lse}) check_argument(kernel, t);
}

static inline void check_argument(const void *kernel, const AttentionGradients &grads) {
    for (const Tensor &t : {grads.dq, grads.dk, grads.dv, grads.dout}) check_argument(kernel, t);
}

} // namespace emulator
