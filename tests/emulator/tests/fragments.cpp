/* The emulated mma and ldmatrix against CUTLASS's account of them.
 *
 * A kernel and the emulator could share one mistake. So nothing here comes from hardware.cuh: the
 * shapes and strides are those of CuTe's MMA_Traits for SM80_16x8x16 and its Copy_Traits for
 * SM75_U32x4_LDSM_N and SM75_U16x8_LDSM_T. */
#include "tests/emulator/tests/cases.h"

struct Mode {
    int size, stride;
};
typedef std::vector<Mode> Layout;

/* (lane, value) to a column-major index: A is (m 16, k 16), B (n 8, k 16) and C (m 16, n 8). */
static const Layout A = {{4, 32}, {8, 1}, {2, 16}, {2, 8}, {2, 128}};
static const Layout B = {{4, 16}, {8, 1}, {2, 8}, {2, 64}};
static const Layout C = {{4, 32}, {8, 1}, {2, 16}, {2, 8}};

/* (lane, bit of its registers) to a bit of the source, in which lane i names bits 128 i and on. */
static const Layout PLAIN = {{32, 32}, {32, 1}, {4, 1024}};
static const Layout TRANSPOSED = {{4, 256}, {8, 16}, {16, 1}, {2, 128}, {4, 1024}};

static int place(const Layout &layout, int lane, int value) {
    int rest = lane + 32 * value, index = 0;
    for (Mode mode : layout) index += rest % mode.size * mode.stride, rest /= mode.size;
    return index;
}

/* Whole numbers below 32, so that every product and sum is exact. */
static float element(int matrix, int index) {
    return random_bits(random_fold(0, matrix), index) % 32;
}

static uint32_t pair(int matrix, const Layout &layout, int i) {
    return pack_bf16(element(matrix, place(layout, threadIdx.x, 2 * i)),
                     element(matrix, place(layout, threadIdx.x, 2 * i + 1)));
}

static __global__ void multiply(float *out) {
    uint32_t a[4] = {pair(0, A, 0), pair(0, A, 1), pair(0, A, 2), pair(0, A, 3)};
    if (planted("a's registers out of order")) std::swap(a[1], a[2]);
    float c[4];
    for (int i = 0; i < 4; i++) c[i] = element(2, place(C, threadIdx.x, i));
    multiply_tiles(c, a, pair(1, B, 0), pair(1, B, 1));
    for (int i = 0; i < 4; i++) out[place(C, threadIdx.x, i)] = c[i];
}

static void mma() {
    float *c = result_of(multiply, 16 * 8, 1, 32);
    for (int m = 0; m < 16; m++)
        for (int n = 0; n < 8; n++) {
            float sum = element(2, m + 16 * n);
            for (int k = 0; k < 16; k++) sum += element(0, m + 16 * k) * element(1, n + 8 * k);
            want(c[m + 16 * n] == sum);
        }
}

/* Each half-word is its own number in the source. The rows lie backwards in shared memory. */
template <bool TRANSPOSE> static __global__ void load(uint16_t *out) {
    uint16_t *row = (uint16_t *)shared_memory() + 8 * (31 - threadIdx.x);
    for (int i = 0; i < 8; i++) row[i] = 8 * threadIdx.x + i;
    __syncwarp();
    if (planted("ldmatrix from global memory")) row = out;
    if (planted("ldmatrix from a misaligned row") && threadIdx.x == 9) row += 4;
    uint32_t registers[4];
    TRANSPOSE ? load_matrices_transposed(registers, row) : load_matrices(registers, row);
    memcpy(out + 8 * threadIdx.x, registers, sizeof registers);
}

template <bool TRANSPOSE> static void ldmatrix() {
    uint16_t *got = result_of(load<TRANSPOSE>, 32 * 8, 1, 32, 32 * 16);
    for (int i = 0; i < 32 * 8; i++)
        want(16 * got[i] == place(TRANSPOSE ? TRANSPOSED : PLAIN, i / 8, i % 8 * 16));
}

const std::vector<Case> CASES = {
    {mma, "a's registers out of order", WRONG},
    {ldmatrix<false>, "ldmatrix from global memory", "outside shared memory"},
    {ldmatrix<true>, "ldmatrix from a misaligned row", "misaligned"},
};
