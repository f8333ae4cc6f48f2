/* Tests each PTX wrapper of hardware.cuh against its definition. In each test, the host fills a
 * Trial, one warp runs the wrapper on it, and the host judges the result. */
#include <math.h>

#include "kernels/cuda/launch.cuh"

enum { WORDS = 8 }; /* words that a lane is given, and that it may return */

struct alignas(16) Trial {
    uint32_t in[WARP][WORDS], out[WARP][WORDS];
};

/* Fills trial->in. */
typedef void Prepare(Trial *trial);

/* Whether trial->out is right; if not, `err` says where. */
typedef bool Judge(const Trial *trial, Error *err);

static bool expect_word(const Trial *trial, int lane, int word, uint32_t wanted, Error *err) {
    uint32_t got = trial->out[lane][word];
    return got == wanted ||
           fail(err, "word %d of lane %d is 0x%08x, not 0x%08x", word, lane, got, wanted);
}

static uint32_t pair(uint32_t low, uint32_t high) {
    return low | high << 16;
}

/* Each half of a word is its own number, from 1 up. */
static void number_halves(Trial *trial) {
    for (uint32_t i = 0; i < WARP * WORDS; i++)
        trial->in[i / WORDS][i % WORDS] = pair(2 * i + 1, 2 * i + 2);
}

DEVICE uint4 &four_words(uint32_t (&words)[WORDS], int half) {
    return *(uint4 *)&words[4 * half];
}

/* Two groups, of which a lane reads the first while the second may be pending. Every third lane
 * does not want its second copy, which must put zeros over what was there. */
static __global__ void try_copy(Trial *trial) {
    uint4 *slots = (uint4 *)shared_memory();
    int lane = threadIdx.x, other = WARP - 1 - lane;
    slots[lane] = slots[WARP + lane] = {~0u, ~0u, ~0u, ~0u};
    __syncthreads();
    copy_async(&slots[lane], &trial->in[lane][0], true);
    copy_commit();
    copy_async(&slots[WARP + other], &trial->in[other][4], other % 3 != 0);
    copy_commit();
    copy_wait<1>();
    four_words(trial->out[lane], 0) = slots[lane];
    copy_wait<0>();
    __syncthreads();
    four_words(trial->out[lane], 1) = slots[WARP + lane];
}

static bool judge_copy(const Trial *trial, Error *err) {
    for (int lane = 0; lane < WARP; lane++)
        for (int word = 0; word < WORDS; word++) {
            bool copied = word < 4 || lane % 3 != 0;
            if (!expect_word(trial, lane, word, copied ? trial->in[lane][word] : 0, err))
                return false;
        }
    return true;
}

/* The row whose address a lane passes: shuffled, to show that every address is used. */
ELEMENTWISE int named_row(int lane) {
    return (5 * lane + 3) % WARP;
}

template <bool TRANSPOSED> static __global__ void try_load(Trial *trial) {
    uint4 *rows = (uint4 *)shared_memory();
    int lane = threadIdx.x;
    rows[lane] = four_words(trial->in[lane], 0);
    __syncthreads();
    uint32_t got[4];
    if (TRANSPOSED)
        load_matrices_transposed(got, &rows[named_row(lane)]);
    else
        load_matrices(got, &rows[named_row(lane)]);
    four_words(trial->out[lane], 0) = {got[0], got[1], got[2], got[3]};
}

static uint32_t matrix_element(const Trial *trial, int matrix, int row, int col) {
    return trial->in[named_row(8 * matrix + row)][col / 2] >> col % 2 * 16 & 0xffff;
}

template <bool TRANSPOSED> static bool judge_load(const Trial *trial, Error *err) {
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0, g = lane / 4, q = lane % 4; i < 4; i++) {
            uint32_t halves[2];
            for (int k = 0; k < 2; k++)
                halves[k] = TRANSPOSED ? matrix_element(trial, i, 2 * q + k, g)
                                       : matrix_element(trial, i, g, 2 * q + k);
            if (!expect_word(trial, lane, i, pair(halves[0], halves[1]), err)) return false;
        }
    return true;
}

enum { MATRIX_A, MATRIX_B };

/* Integers from -15 to 15: bf16 holds them, and fp32 their sums of products, exactly. */
static float small_integer(int matrix, int row, int col) {
    return (float)(random_bits(random_fold(0, matrix), 16 * row + col) % 31) - 15;
}

static uint32_t two_integers(int matrix, int row, int col, int down, int right) {
    return pair(bf16_nearest(small_integer(matrix, row, col)),
                bf16_nearest(small_integer(matrix, row + down, col + right)));
}

/* A lane's four registers of a, then its two of b. */
static void fill_matrices(Trial *trial) {
    for (int lane = 0; lane < WARP; lane++) {
        int g = lane / 4, q = lane % 4;
        for (int i = 0; i < 4; i++)
            trial->in[lane][i] = two_integers(MATRIX_A, g + i % 2 * 8, 2 * q + i / 2 * 8, 0, 1);
        for (int i = 0; i < 2; i++)
            trial->in[lane][4 + i] = two_integers(MATRIX_B, 2 * q + 8 * i, g, 1, 0);
    }
}

/* c starts as 4 * lane + the register's number. */
static __global__ void try_multiply(Trial *trial) {
    const uint32_t *in = trial->in[threadIdx.x], a[4] = {in[0], in[1], in[2], in[3]};
    float c[4];
    for (int i = 0; i < 4; i++) c[i] = (float)(4 * threadIdx.x + i);
    multiply_tiles(c, a, in[4], in[5]);
    for (int i = 0; i < 4; i++) trial->out[threadIdx.x][i] = float_to_bits(c[i]);
}

static bool judge_multiply(const Trial *trial, Error *err) {
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 4; i++) {
            int row = lane / 4 + i / 2 * 8, col = lane % 4 * 2 + i % 2;
            float wanted = (float)(4 * lane + i), got = float_from_bits(trial->out[lane][i]);
            for (int k = 0; k < 16; k++)
                wanted += small_integer(MATRIX_A, row, k) * small_integer(MATRIX_B, k, col);
            if (got != wanted) return fail(err, "c(%d, %d) is %g, not %g", row, col, got, wanted);
        }
    return true;
}

/* The first lanes get these edge cases, and the rest get random bits. */
static void awkward_floats(Trial *trial) {
    static const uint32_t awkward[] = {
        0x3f808000, 0x3f818000, 0xbf808000, 0xbf818000, /* ties, to even on either side */
        0x3f807fff, 0x3f808001, 0x00000000, 0x80000000, /* next to a tie; zeros */
        0x00008000, 0x00018000, 0x80400001, 0x007fffff, /* subnormals, which must not be flushed */
        0x7f7f7fff, 0x7f7f8000, 0x7f800000, 0xff800000, /* either side of overflow; infinities */
        0x7fc00000, 0x7f800001, 0xffffffff, 0x3f800000, /* NaNs, and a number beside one */
    };
    for (int i = 0; i < WARP * WORDS; i++)
        trial->in[i / WORDS][i % WORDS] = i < COUNT(awkward) ? awkward[i] : random_bits(1, i);
}

static __global__ void try_pack(Trial *trial) {
    const uint32_t *in = trial->in[threadIdx.x];
    for (int i = 0; i < WORDS; i += 2)
        trial->out[threadIdx.x][i] = pack_bf16(float_from_bits(in[i]), float_from_bits(in[i + 1]));
}

static bool judge_pack(const Trial *trial, Error *err) {
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < WORDS; i++) {
            float x = float_from_bits(trial->in[lane][i]);
            uint16_t got = (uint16_t)(trial->out[lane][i - i % 2] >> i % 2 * 16);
            if (isnan(x) ? !isnan(bf16_to_float(got)) : got != bf16_nearest(x))
                return fail(err, "%a became 0x%04x, not 0x%04x", x, got, bf16_nearest(x));
        }
    return true;
}

/* Each positive code's value, and then the point halfway to the next. After the largest value come
 * floats that would overflow, infinity and NaN. */
template <Float8Format FORMAT> static void float8_boundaries(Trial *trial) {
    const float largest = float8_max(FORMAT), step = largest / (FORMAT == E4M3 ? 14 : 7);
    const float beyond[] = {largest + step / 2, INFINITY, NAN};
    for (uint32_t i = 0, last = 2 * float8_max_code(FORMAT); i < WARP * WORDS; i++) {
        float x = i > last ? beyond[(i - last - 1) % COUNT(beyond)]
                           : (float8_value(FORMAT, i / 2) + float8_value(FORMAT, (i + 1) / 2)) / 2;
        trial->in[i / WORDS][i % WORDS] = float_to_bits(x);
    }
}

/* The float below, the float itself, the one above, and its negative. Rounding is monotonic, so two
 * conversions that agree on both sides of every boundary agree everywhere. */
ELEMENTWISE float around(uint32_t bits, int i) {
    return float_from_bits(i < 3 ? bits + i - 1 : bits ^ 0x80000000);
}

template <Float8Format FORMAT> static __global__ void try_float8(Trial *trial) {
#pragma unroll 1
    for (int i = 0; i < WORDS; i++) {
        uint32_t x = trial->in[threadIdx.x][i];
        trial->out[threadIdx.x][i] =
            pack_float8(FORMAT, around(x, 0), around(x, 1), around(x, 2), around(x, 3));
    }
}

template <Float8Format FORMAT> static bool judge_float8(const Trial *trial, Error *err) {
    for (int i = 0; i < 4 * WARP * WORDS; i++) {
        int lane = i / 4 / WORDS, word = i / 4 % WORDS;
        float x = around(trial->in[lane][word], i % 4);
        uint32_t got = trial->out[lane][word] >> i % 4 * 8 & 0xff;
        uint32_t wanted = float8_code(FORMAT, x, 1);
        if (got != wanted) return fail(err, "%a became 0x%02x, not 0x%02x", x, got, wanted);
    }
    return true;
}

/* The edges; then the whole range of normal results, and more closely the range of a softmax. */
static void exponents(Trial *trial) {
    static const float edges[] = {0, -INFINITY, INFINITY, NAN, -125, -126.5f, -1e30f, 128};
    for (int i = 0; i < WARP * WORDS; i++) {
        double u = random_uniform(2, i);
        float x = i < COUNT(edges) ? edges[i] : (float)(i % 2 ? 252 * u - 125 : -8 * u);
        trial->in[i / WORDS][i % WORDS] = float_to_bits(x);
    }
}

static __global__ void try_exp2(Trial *trial) {
    for (int i = 0; i < WORDS; i++)
        trial->out[threadIdx.x][i] =
            float_to_bits(fast_exp2(float_from_bits(trial->in[threadIdx.x][i])));
}

/* Neighbouring positive floats have neighbouring bits. A softmax relies on 2^0 and 2^-inf being
 * exact, as the PTX manual says that they are. */
static bool judge_exp2(const Trial *trial, Error *err) {
    for (int i = 0; i < WARP * WORDS; i++) {
        float x = float_from_bits(trial->in[i / WORDS][i % WORDS]);
        float got = float_from_bits(trial->out[i / WORDS][i % WORDS]);
        float wanted = x < -126 ? 0 : x >= 128 ? INFINITY : (float)exp2((double)x);
        int64_t apart = (int64_t)float_to_bits(got) - float_to_bits(wanted);
        int64_t allowed = x == 0 || wanted == 0 || isinf(wanted) ? 0 : 2;
        if (isnan(x) ? !isnan(got) : apart < -allowed || apart > allowed)
            return fail(err, "2^%.9g is %.9g, not %.9g", x, got, wanted);
    }
    return true;
}

struct Wrapper {
    const char *name;
    Prepare *prepare;
    void (*kernel)(Trial *trial);
    Judge *judge;
};

static bool try_wrapper(Device *device, const Wrapper *wrapper, Arena *arena, Error *err) {
    Stream *s = &device->compute;
    Trial *here = (Trial *)device->allocate(device, PLACE_PINNED, sizeof(Trial), arena, err);
    if (!here) return false;
    Trial *there = (Trial *)device->allocate(device, PLACE_DEVICE, sizeof(Trial), arena, err);
    if (!there) return false;
    wrapper->prepare(here);
    memset(here->out, 0xa5, sizeof here->out); /* never a right answer */
    device->copy(s, there, here, sizeof(Trial));
    launch(s, wrapper->name, wrapper->kernel, {1, WARP, 2 * WARP * sizeof(uint4)}, there);
    device->copy(s, here, there, sizeof(Trial));
    return device->synchronize(s, err) && wrapper->judge(here, err);
}

void cuda_check_wrappers(Device *device, WrapperReport *report, void *listener) {
    const Wrapper wrappers[] = {
        {"copy_async", number_halves, try_copy, judge_copy},
        {"load_matrices", number_halves, try_load<false>, judge_load<false>},
        {"load_matrices_transposed", number_halves, try_load<true>, judge_load<true>},
        {"multiply_tiles", fill_matrices, try_multiply, judge_multiply},
        {"pack_bf16", awkward_floats, try_pack, judge_pack},
        {"pack_float8, E4M3", float8_boundaries<E4M3>, try_float8<E4M3>, judge_float8<E4M3>},
        {"pack_float8, E5M2", float8_boundaries<E5M2>, try_float8<E5M2>, judge_float8<E5M2>},
        {"fast_exp2", exponents, try_exp2, judge_exp2},
    };
    for (int64_t i = 0; i < COUNT(wrappers); i++) {
        Arena arena = {};
        Error err;
        bool works = try_wrapper(device, &wrappers[i], &arena, &err);
        report(listener, wrappers[i].name, works ? NULL : err.message);
        arena_free(&arena);
    }
}
