/* tests/emulator/gemm.h: a cuBLASLt matmul, as it stands when it is queued. */
#pragma once

#include <library_types.h>
#include <stdint.h>

/* Column-major: element (row, col) is number row + col * ld. */
struct Layout {
    cudaDataType type;
    int64_t rows, cols, ld;
};

static inline bool is_float8(cudaDataType type) {
    return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2;
}

static inline int64_t element_bytes(const Layout &layout) {
    return is_float8(layout.type) ? 1 : layout.type == CUDA_R_16BF ? 2 : 4;
}

struct Matrix : Layout {
    char *data; /* null for an operand that is not used */
};

/* d = alpha * a_scales * b_scales * op(a) * op(b) + beta * c + bias, where the bias is a column.
 * Scales are columns too: of one value, or of one for each row and each column of d. */
struct Gemm {
    Matrix a, b, c, d, bias;
    bool transpose_a, transpose_b;
    float alpha, beta;
    Matrix workspace; /* a column */
    Matrix a_scales, b_scales;
    bool fast_accum;
};

void gemm_check_memory(const Gemm &gemm);
void gemm_run(const Gemm &gemm);
