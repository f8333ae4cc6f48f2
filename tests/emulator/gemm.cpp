/* The memory and the arithmetic of a cuBLASLt matmul. Each sum is in fp32, in order of k. */
#include "tests/emulator/gemm.h"

#include <cuda_fp8.h>

#include <array>
#include <cmath>
#include <vector>

#include "base/dtype.h"
#include "base/sizes.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/kernel.h"

static char *address(const Matrix &m, int64_t row, int64_t col) {
    return m.data + (row + col * m.ld) * element_bytes(m);
}

static int64_t span_bytes(const Matrix &m) {
    return ((m.cols - 1) * m.ld + m.rows) * element_bytes(m);
}

/* Two matrices may be interleaved, as blocks of a third, so this goes column by column. */
static bool overlap(const Matrix &x, const Matrix &y) {
    if (!x.data || !y.data) return false;
    if (x.data + span_bytes(x) <= y.data || y.data + span_bytes(y) <= x.data) return false;
    for (int64_t i = 0, j = 0; i < x.cols && j < y.cols;) {
        if (address(x, x.rows, i) <= address(y, 0, j))
            i++;
        else if (address(y, y.rows, j) <= address(x, 0, i))
            j++;
        else
            return true;
    }
    return false;
}

void gemm_check_memory(const Gemm &g) {
    const std::pair<const char *, const Matrix *> operands[] = {
        {"a GEMM's A", &g.a},
        {"a GEMM's B", &g.b},
        {"a GEMM's C", &g.c},
        {"a GEMM's D", &g.d},
        {"a GEMM's bias", &g.bias},
        {"a GEMM's workspace", &g.workspace},
        {"a GEMM's A scale", &g.a_scales},
        {"a GEMM's B scale", &g.b_scales}};
    for (const auto &[name, m] : operands) {
        if (!m->data) continue;
        require(space_of(m->data, span_bytes(*m), name) == ON_DEVICE, "%s is not device memory",
                name);
        bool in_place = m == &g.c && g.c.data == g.d.data && g.c.ld == g.d.ld;
        require(m == &g.d || in_place || !overlap(*m, g.d), "%s overlaps D", name);
        require(m == &g.workspace || !overlap(*m, g.workspace), "%s overlaps the workspace", name);
    }
}

/* Both ways by the toolkit's conversions, so that a mistake in nibble's own cannot cancel out. */
uint32_t emulator::to_float8(float x, bool is_e5m2) {
    if (x == 0) return std::signbit(x) << 7; /* most of a tile, in a small model */
    return x != x ? 0x7f
                  : __nv_cvt_float_to_fp8(x, __NV_SATFINITE, is_e5m2 ? __NV_E5M2 : __NV_E4M3);
}

template <typename Float8> static float decode(uint8_t code) {
    static const std::array<float, 256> values = [] {
        std::array<float, 256> all;
        Float8 x;
        for (int i = 0; i < 256; i++) x.__x = i, all[i] = (float)x;
        return all;
    }();
    return values[code];
}

static float load(const Matrix &m, int64_t row, int64_t col) {
    const char *from = address(m, row, col);
    if (m.type == CUDA_R_8F_E4M3) return decode<__nv_fp8_e4m3>(*from);
    if (m.type == CUDA_R_8F_E5M2) return decode<__nv_fp8_e5m2>(*from);
    return m.type == CUDA_R_16BF ? bf16_to_float(*(const uint16_t *)from) : *(const float *)from;
}

static void store(const Matrix &m, int64_t row, int64_t col, float x) {
    if (m.type == CUDA_R_16BF)
        *(uint16_t *)address(m, row, col) = bf16_nearest(x);
    else
        *(float *)address(m, row, col) = x;
}

enum { TILE_ROWS = 8, TILE_COLS = 4 };

/* Lays out the index that is not k in panels of WIDTH: (panels, k, WIDTH), padded with zeros. */
template <int WIDTH> static std::vector<float> pack(const Matrix &m, bool k_is_row) {
    int64_t depth = k_is_row ? m.rows : m.cols, others = k_is_row ? m.cols : m.rows;
    std::vector<float> packed(round_up(others, WIDTH) * depth);
    for (int64_t col = 0; col < m.cols; col++)
        for (int64_t row = 0; row < m.rows; row++) {
            uint64_t k = k_is_row ? row : col, i = k_is_row ? col : row;
            packed[(i / WIDTH * depth + k) * WIDTH + i % WIDTH] = load(m, row, col);
        }
    return packed;
}

UNCHECKED static void multiply_panels(float tile[TILE_COLS][TILE_ROWS], const float *a,
                                      const float *b, int64_t depth) {
    Float4 sums[TILE_COLS][TILE_ROWS / 4] = {};
    for (int64_t k = 0; k < depth; k++, a += TILE_ROWS, b += TILE_COLS)
        for (int j = 0; j < TILE_COLS; j++)
            for (int i = 0; i < TILE_ROWS / 4; i++) sums[j][i] += ((const Float4 *)a)[i] * b[j];
    memcpy(tile, sums, sizeof sums);
}

static float scale_of(const Matrix &scales, int64_t line) {
    return scales.data ? load(scales, scales.rows > 1 ? line : 0, 0) : 1;
}

static void finish_tile(const Gemm &g, float tile[TILE_COLS][TILE_ROWS], int64_t top,
                        int64_t left) {
    for (int64_t col = left; col < std::min(left + TILE_COLS, g.d.cols); col++)
        for (int64_t row = top; row < std::min(top + TILE_ROWS, g.d.rows); row++) {
            float scale = g.alpha * scale_of(g.a_scales, row) * scale_of(g.b_scales, col);
            float x = scale * tile[col - left][row - top];
            if (g.c.data) x += g.beta * load(g.c, row, col);
            store(g.d, row, col, x);
            /* Some real algorithms add the bias in a second pass, so this one rounds twice too. */
            if (g.bias.data) store(g.d, row, col, load(g.d, row, col) + load(g.bias, row, 0));
        }
}

/* Only its ends: filling 32 MiB would take far longer than a small matmul does. */
static void scribble(const Matrix &workspace) {
    int64_t bytes = span_bytes(workspace), part = std::min<int64_t>(bytes, 64 << 10);
    memset(workspace.data, NAN_BYTE, part);
    memset(workspace.data + bytes - part, NAN_BYTE, part);
}

void gemm_run(const Gemm &g) {
    if (g.workspace.data) scribble(g.workspace);
    int64_t depth = g.transpose_a ? g.a.rows : g.a.cols;
    std::vector<float> a = pack<TILE_ROWS>(g.a, g.transpose_a);
    std::vector<float> b = pack<TILE_COLS>(g.b, !g.transpose_b);
    for (int64_t left = 0; left < g.d.cols; left += TILE_COLS)
        for (int64_t top = 0; top < g.d.rows; top += TILE_ROWS) {
            float tile[TILE_COLS][TILE_ROWS];
            multiply_panels(tile, &a[top * depth], &b[left * depth], depth);
            finish_tile(g, tile, top, left);
        }
}
