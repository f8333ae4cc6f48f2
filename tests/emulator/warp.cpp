/* What the lanes of a warp do together. For the matrices, g = lane / 4 and q = lane % 4. */
#include "tests/emulator/emulator.h"
#include "tests/emulator/kernel.h"

#include "base/dtype.h"

using namespace emulator;

static const uint32_t ALL_LANES = 0xffffffff;

struct Collective {
    uint64_t given, taken;
    int source;
};

static void exchange(void *const operands[LANES]) {
    Collective *const *lanes = (Collective *const *)operands;
    for (int lane = 0; lane < LANES; lane++) {
        if (!lanes[lane]) continue;
        int source = lanes[lane]->source;
        require(lanes[source], "a shuffle reads lane %d, which is outside its mask", source);
        lanes[lane]->taken = lanes[source]->given;
    }
}

/* Lanes form segments of `width`. One that would read outside its segment reads itself, except
 * that xor may reach an earlier segment. */
static int source_lane(Shuffle kind, int lane, int argument, int width) {
    int first = lane & -width, last = first + width - 1;
    argument &= LANES - 1;
    if (kind == SHUFFLE_INDEX) return first + (argument & (width - 1));
    if (kind == SHUFFLE_UP) return lane - argument >= first ? lane - argument : lane;
    int source = kind == SHUFFLE_XOR ? lane ^ argument : lane + argument;
    return source <= last ? source : lane;
}

uint64_t emulator::shuffle(Shuffle kind, uint32_t mask, uint64_t value, int argument, int width,
                           Site site) {
    static const WarpOperation KINDS[] = {{"__shfl_sync", exchange},
                                          {"__shfl_xor_sync", exchange},
                                          {"__shfl_up_sync", exchange},
                                          {"__shfl_down_sync", exchange}};
    require(width > 0 && width <= LANES && !(width & (width - 1)), "a shuffle of width %d", width);
    Collective mine = {value, 0, source_lane(kind, thread_number() % LANES, argument, width)};
    warp_meet(KINDS[kind], mask, &mine, site);
    return mine.taken;
}

static void count_votes(void *const operands[LANES]) {
    uint32_t *const *votes = (uint32_t *const *)operands, all = 0;
    for (int lane = 0; lane < LANES; lane++)
        if (votes[lane]) all |= *votes[lane] << lane;
    for (int lane = 0; lane < LANES; lane++)
        if (votes[lane]) *votes[lane] = all;
}

uint32_t emulator::ballot(uint32_t mask, bool predicate, Site site) {
    static const WarpOperation VOTE = {"a vote", count_votes};
    uint32_t vote = predicate;
    warp_meet(VOTE, mask, &vote, site);
    return vote;
}

void emulator::warp_barrier(uint32_t mask, Site site) {
    static const WarpOperation BARRIER = {"__syncwarp", [](void *const *) {}};
    warp_meet(BARRIER, mask, NULL, site);
}

struct MatrixLoad {
    uint32_t *out;
    const uint16_t *row; /* already checked */
};

template <bool TRANSPOSED> static void load_four(void *const operands[LANES]) {
    MatrixLoad *const *lanes = (MatrixLoad *const *)operands;
    for (int i = 0; i < 4; i++) {
        MatrixLoad *const *rows = lanes + 8 * i;
        for (int lane = 0; lane < LANES; lane++) {
            int g = lane / 4, q = lane % 4;
            uint32_t low = TRANSPOSED ? rows[2 * q]->row[g] : rows[g]->row[2 * q];
            uint32_t high = TRANSPOSED ? rows[2 * q + 1]->row[g] : rows[g]->row[2 * q + 1];
            lanes[lane]->out[i] = low | high << 16;
        }
    }
}

void emulator::load_matrices(uint32_t *out, const void *row, bool transposed, Site site) {
    static const WarpOperation PLAIN = {"ldmatrix", load_four<false>, true};
    static const WarpOperation TRANSPOSED = {"ldmatrix.trans", load_four<true>, true};
    check_shared(row, "ldmatrix", site);
    MatrixLoad mine = {out, (const uint16_t *)row};
    warp_meet(transposed ? TRANSPOSED : PLAIN, ALL_LANES, &mine, site);
}

struct Fragments {
    float *c;
    const uint32_t *a;
    uint32_t b[2];
};

/* Products of bf16 values are exact in fp32. They are added to c in order of k. */
static void multiply(void *const operands[LANES]) {
    Fragments *const *lanes = (Fragments *const *)operands;
    float a[16][16], b[16][8], c[16][8];
    for (int lane = 0; lane < LANES; lane++) {
        const Fragments &f = *lanes[lane];
        int g = lane / 4, q = lane % 4;
        for (int half = 0; half < 2; half++) {
            int k = 2 * q + half, shift = 16 * half;
            for (int i = 0; i < 4; i++)
                a[g + i % 2 * 8][k + i / 2 * 8] = bf16_to_float(f.a[i] >> shift);
            for (int i = 0; i < 2; i++) b[k + i * 8][g] = bf16_to_float(f.b[i] >> shift);
        }
        for (int i = 0; i < 4; i++) c[g + i / 2 * 8][2 * q + i % 2] = f.c[i];
    }
    for (int k = 0; k < 16; k++)
        for (int row = 0; row < 16; row++)
            for (int col = 0; col < 8; col += 4)
                *(Float4 *)&c[row][col] += a[row][k] * *(Float4 *)&b[k][col];
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < 4; i++)
            lanes[lane]->c[i] = c[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
}

void emulator::multiply_tiles(float *c, const uint32_t *a, uint32_t b0, uint32_t b1, Site site) {
    static const WarpOperation MMA = {"mma", multiply, true};
    Fragments mine = {c, a, {b0, b1}};
    warp_meet(MMA, ALL_LANES, &mine, site);
}
