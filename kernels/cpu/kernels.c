/* The CPU's fast kernels. The build compiles this file once for each instruction set, and names the
 * resulting table by KERNEL_SET; cpu_open picks a table at run time. Each header below holds one
 * kind of operation, as static functions. cpu.c adds the bf16 sets, using bf16_matmul.c. */
#include "kernels/cpu/activation.h"
#include "kernels/cpu/adam.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/cross_entropy.h"
#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/embedding.h"
#include "kernels/cpu/float8_cast.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/muon.h"
#include "kernels/cpu/norm.h"
#include "kernels/cpu/probes.h"
#include "kernels/cpu/sums.h"
#include "kernels/cpu/tensor_scales.h"

/* One operation runs at a time, so all share the same scratch memory. */
static int64_t workspace_bytes(const Stream *s, KernelLimits limits) {
    int64_t threads = s->device->threads, word = sizeof(float);
    int64_t amax_cols = round_up(size_max(limits.float8_width, MIN_AMAX_COLS), LANES);
    const int64_t needs[] = {
        threads * (int64_t)sizeof(MatmulScratch),
        threads * (int64_t)sizeof(AdamScratch),
        threads * MAX_TRACKERS * amax_cols * word,
        size_mul(threads * word, head_scratch(NULL, limits.seq_len, limits.head_size).floats),
        2 * round_up(limits.width, LANES) * MAX_GROUPS * word,        /* a norm's two gradients */
        size_mul(limits.table_rows + limits.tokens, sizeof(int64_t)), /* the embedding's lists */
    };
    int64_t most = 0;
    for (int64_t i = 0; i < COUNT(needs); i++) most = size_max(most, needs[i]);
    return most;
}

const Kernels KERNEL_SET = {
    .name = INSTRUCTION_SET,
    .workspace_bytes = workspace_bytes,
    .convert = convert,
    .convert_all = convert_all,
    .scale = scale,
    .fill_normal = fill_normal,
    .add_sum = add_sum,
    .matmul = matmul,
    .mirror = mirror,
    .find_amax = find_amax,
    .float8_cast = float8_cast,
    .float8_matmul = float8_matmul,
    .sum_rows = sum_rows,
    .embedding_forward = embedding_forward,
    .embedding_backward = embedding_backward,
    .norm_forward = norm_forward,
    .norm_backward = norm_backward,
    .head_norm_forward = head_norm_forward,
    .head_norm_backward = head_norm_backward,
    .activation_forward = activation_forward,
    .activation_backward = activation_backward,
    .rope = rope,
    .dropout = dropout,
    .attention_forward = attention_forward,
    .attention_backward = attention_pass,
    .cross_entropy = cross_entropy,
    .sum_factored_stats = sum_factored_stats,
    .adam_update = adam_update,
    .muon_look_ahead = muon_look_ahead,
    .muon_descend = muon_descend,
    .tensor_scaled_decode = tensor_scaled_decode,
    .tensor_scaled_encode = tensor_scaled_encode,
    .probe = probe,
};
