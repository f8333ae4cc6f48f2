/* kernels/math/state_formats.h: the number formats of optimizer state, each defined once.
 *
 * A quantised tensor is cut into blocks of consecutive elements; the last may be short. A block
 * keeps one float scale, taken from its largest magnitude, and each element keeps a code:
 *
 *     code = nearest(x / scale)        x is about value(code) * scale
 *
 * There are two families. In torchao's, a code is an index into an ascending table (a "book") or an
 * E4M3 float, and every rounding is where torchao has it, so equal moments give equal codes and
 * scales. Ours are "dithered": a code is some bits of a float, rounded up or down at random so that
 * it is right on average. They need no table, and no moment gets stuck on its code. */
#pragma once

#include "kernels/math/float8.h"

typedef enum {
    STATE_F32,
    STATE_BF16,
    STATE_FACTORED, /* for the v of a matrix: kernels/math/adafactor.h */
    STATE_S8,       /* dynamic books (arXiv 2110.02861): signed for m, unsigned for v */
    STATE_U8,
    STATE_SL8, /* linear books, with zero: signed and unsigned */
    STATE_UL8,
    STATE_S4, /* the same four in 4 bits */
    STATE_UD4,
    STATE_SL4,
    STATE_UL4,
    STATE_U4, /* linear and without zero (arXiv 2309.01507) */
    STATE_E4M3,
    STATE_R8, /* dithered, for m: its ratio to the root of v, in equal steps */
    STATE_R4,
    STATE_L8, /* dithered, for v: steps that grow with the value */
    STATE_L4,
    STATE_F8, /* dithered E4M3: signed for m, positive for v */
    STATE_P8,
    STATE_FORMAT_COUNT,
} StateFormat;

typedef struct {
    const char *name;  /* as in checkpoints */
    const char *label; /* as in options and messages */
    DType storage;
    int bits;
    int64_t block_size; /* the default; 0 for plain floats, which have no scales */
    float largest;      /* the value that a block's largest magnitude maps to */
    bool has_codebook;
    bool starts_at_zero; /* code 0 means zero, and code 1 the least positive value */
} StateTraits;

extern const StateTraits STATE_FORMATS[STATE_FORMAT_COUNT];

enum { MIN_BLOCK_SIZE = 16, MAX_BLOCK_SIZE = 4096 }; /* and a power of two */

/* The format's 2^bits values in host memory, or NULL if it has no book. */
const float *state_codebook(StateFormat format);

/* One moment of one tensor. All-zero bytes decode to zero in every format. */
typedef struct {
    StateFormat format;
    int64_t block_size;
    /* Never store a positive value as zero. A second moment that vanished while the first survived
     * would leave only eps in Adam's divisor, and throw the weight thousands of steps away. */
    bool keep_positive;
    Tensor values; /* floats or codes; of two 4-bit codes, the first is the high nibble */
    Tensor scales; /* (1, blocks) fp32 */
} Moment;

/* The length of `values` and of `scales` for that many elements. */
static inline int64_t moment_values(const Moment *moment, int64_t elements) {
    return STATE_FORMATS[moment->format].bits == 4 ? ceil_div(elements, 2) : elements;
}

static inline int64_t moment_scales(const Moment *moment, int64_t elements) {
    return moment->block_size > 0 ? ceil_div(elements, moment->block_size) : 0;
}

ELEMENTWISE bool is_dithered(StateFormat format) {
    return format >= STATE_R8;
}

ELEMENTWISE bool is_ratio(StateFormat format) {
    return format == STATE_R8 || format == STATE_R4;
}

/* torchao's floor is the square of a gradient of 1e-6, which real ones go below. Ours only keep
 * decoded values from being subnormal. */
ELEMENTWISE float block_scale(StateFormat format, float largest_magnitude, float largest_value) {
    float floor = is_ratio(format) ? 0x1p-50f : is_dithered(format) ? 0x1p-90f : 1e-12f;
    return (largest_magnitude > floor ? largest_magnitude : floor) / largest_value;
}

/* The code for x under Moment.keep_positive. */
ELEMENTWISE uint32_t code_kept_positive(uint32_t code, float x) {
    return code | ((code == 0) & (x > 0));
}

/* Edge j of `cells` equal cells of [0.1, 1], measured from the nearer end with one rounding.
 * That is how PyTorch's linspace rounds, and a third of the entries depend on it. */
ELEMENTWISE float codebook_cell_edge(int j, int cells) {
    float width = (1 - 0.1f) / (float)cells;
    return j < (cells + 1) / 2 ? fmaf(width, (float)j, 0.1f) : fmaf(-width, (float)(cells - j), 1);
}

/* A dynamic book spends its codes on large magnitudes: of the decades up to 1, each has twice as
 * many cells as the one below, and an entry is a cell's midpoint. Zero and +1 complete the table;
 * a signed book mirrors the midpoints but has no -1. */
ELEMENTWISE float dynamic_entry(bool is_signed, int size, int code) {
    int offset = is_signed ? code - (size / 2 - 1) : code; /* from the code of zero */
    if (offset == 0 || code == size - 1) return offset == 0 ? 0 : 1;

    int cell = (offset < 0 ? -offset : offset) - 1, cells = 2 - is_signed;
    for (; cell >= cells; cells *= 2) cell -= cells;
    float tens = 1; /* exact, so its inverse is the float nearest to that power of ten */
    for (int more = cells; more < size >> (1 + is_signed); more *= 2) tens *= 10;
    float midpoint = (codebook_cell_edge(cell, cells) + codebook_cell_edge(cell + 1, cells)) / 2;
    return (offset < 0 ? -1.0f : 1.0f) / tens * midpoint;
}

/* A signed linear book reaches from -1 to 1, and never uses its last code. */
ELEMENTWISE float codebook_entry(StateFormat format, int bits, int code) {
    int size = 1 << bits, zero = size / 2 - 1;
    switch (format) {
    case STATE_SL8:
    case STATE_SL4: return (float)(code - zero) / (float)zero;
    case STATE_UL8:
    case STATE_UL4: return (float)code / (float)(size - 1);
    case STATE_U4: return (float)(code + 1) / (float)size;
    default: return dynamic_entry(format == STATE_S8 || format == STATE_S4, size, code);
    }
}

/* The index of the entry nearest to y. A tie goes to the larger entry, and NaN to index 0. */
ELEMENTWISE uint32_t codebook_nearest(const float *codebook, int bits, float y) {
    uint32_t size = 1u << bits, below = 0;
    for (uint32_t step = size / 2; step > 0; step /= 2)
        below += codebook[below + step] <= y ? step : 0;
    uint32_t above = below + 1 < size ? below + 1 : below;
    return y - codebook[below] >= (codebook[above] - codebook[below]) * 0.5f ? above : below;
}

/* Adam moves a weight by m / sqrt(v), which is near 1 in size whatever the gradient's. So equal
 * steps in that ratio serve small and large gradients alike, where equal steps in m would not.
 * The root need not be exact, and halving v's exponent comes within 7% of it. */
ELEMENTWISE float ratio_unit(float v) {
    return float_from_bits((float_to_bits(v) >> 1) + (float_to_bits(1) >> 1));
}

/* Element i's random bits, given the bits that were drawn for its moment in this step. Neighbours
 * get bits that are spread evenly and not independently, which costs one addition. */
ELEMENTWISE uint32_t dither_at(uint32_t drawn, int64_t i) {
    return drawn + (uint32_t)i * 0x9e3779b9u;
}

/* Code c is the float whose bits are first + c * 2^dropped. No step between two codes crosses a
 * power of two, so there a float's bits rise evenly with its value, and adding random bits below
 * the code's rounds without bias. */
ELEMENTWISE float grid_value(uint32_t code, float first, int dropped) {
    return float_from_bits(float_to_bits(first) + (code << dropped));
}

ELEMENTWISE int32_t grid_code(float y, uint32_t dither, float first, int dropped) {
    return (int32_t)(float_to_bits(y) - float_to_bits(first) + (dither >> (32 - dropped))) >>
           dropped;
}

/*     R8   -127 to 127, as the floats from 257 to 511
 *     R4   -7 to 7, as those from 17 to 31
 *     L8   eight codes in each octave, down from 1 to 2^-32
 *     L4   the powers of 2 down from 1 to 2^-7, and then every second one down to 2^-23
 *
 * v's codes leave out zero, which would leave only eps in Adam's divisor. */
#define L8_LEAST 0x1.2p-32f

/* E4M3's subnormal values, from 0 to 2^-6, are the floats from 2^-7 to 2^-6, stretched. */
ELEMENTWISE float e4m3_magnitude(uint32_t code) {
    float y = grid_value(code, 0x1p-7f, 20), stretched = fmaf(y, 2, -0x1p-6f);
    return stretched < y ? stretched : y;
}

ELEMENTWISE int32_t e4m3_code(float magnitude, uint32_t dither) {
    float squeezed = fmaf(magnitude, 0.5f, 0x1p-7f);
    return grid_code(squeezed > magnitude ? squeezed : magnitude, dither, 0x1p-7f, 20);
}

ELEMENTWISE float dithered_value(StateFormat format, uint32_t code) {
    switch (format) {
    case STATE_R8: return (float)((int32_t)code - 128);
    case STATE_R4: return (float)((int32_t)code - 8);
    case STATE_L8: return grid_value(code, L8_LEAST, 20);
    case STATE_L4: return grid_value(code + (code < 8 ? code : 8), 0x1p-23f, 23);
    case STATE_P8: return e4m3_magnitude(code);
    default: return float_from_bits(float_to_bits(e4m3_magnitude(code & 127)) | code >> 7 << 31);
    }
}

/* L4 rounds to a power of two first. One that lies between two codes is a third of the way up. */
ELEMENTWISE int32_t l4_code(float y, uint32_t dither) {
    int32_t power = grid_code(y, dither, 0x1p-23f, 23), goes_up = (int32_t)(dither & 511) < 171;
    int32_t fine = power - 8, coarse = (power + goes_up) >> 1;
    return fine > coarse ? fine : coarse;
}

ELEMENTWISE uint32_t code_within(int32_t code, int32_t least, int32_t most) {
    code = code > least ? code : least;
    return (uint32_t)(code < most ? code : most);
}

ELEMENTWISE uint32_t code_at_most(int32_t code, uint32_t most) {
    return (uint32_t)code < most ? (uint32_t)code : most;
}

/* The code for x * factor. */
ELEMENTWISE uint32_t dithered_code(StateFormat format, float x, float factor, uint32_t dither) {
    float y = x * factor;
    switch (format) {
    case STATE_R8: return code_at_most(grid_code(fmaf(x, factor, 384), dither, 256, 15), 255);
    case STATE_R4: return code_at_most(grid_code(fmaf(x, factor, 24), dither, 16, 19), 15);
    case STATE_L8: return code_within(grid_code(y, dither, L8_LEAST, 20), 0, 255);
    case STATE_L4: return code_within(l4_code(y, dither), 0, 15);
    case STATE_P8: return code_within(e4m3_code(y, dither), 1, FLOAT8_NAN - 1);
    default:
        return code_at_most(e4m3_code(fabsf(y), dither), FLOAT8_NAN - 1) |
               float_to_bits(y) >> 31 << 7;
    }
}

/* What m is stored as. A v below the least code comes back as that code's value, and so the ratio
 * is to that. Else m would be lifted with v in every step, and could grow without end. */
ELEMENTWISE float ratio_of(float m, float v, float least_v) {
    return m / ratio_unit(v > least_v ? v : least_v);
}

/* With the scale that v was read with: the next is not known in time. */
ELEMENTWISE float least_second_moment(StateFormat format, float scale) {
    return scale * (format == STATE_L8   ? L8_LEAST
                    : format == STATE_L4 ? 0x1p-23f
                    : format == STATE_P8 ? 0x1p-9f
                                         : 0);
}

/* Any format's value of a code, and its code for x. `book` is the format's, if it has one. */
ELEMENTWISE float state_value(StateFormat format, const float *codebook, uint32_t code) {
    if (is_dithered(format)) return dithered_value(format, code);
    return format == STATE_E4M3 ? float8_value(E4M3, code) : codebook[code];
}

ELEMENTWISE uint32_t state_code(StateFormat format, const float *codebook, float x, float scale,
                                uint32_t dither) {
    if (is_dithered(format)) return dithered_code(format, x, 1 / scale, dither);
    if (format == STATE_E4M3) return float8_nearest(E4M3, x / scale);
    return format >= STATE_S4 ? codebook_nearest(codebook, 4, x / scale)
                              : codebook_nearest(codebook, 8, x / scale);
}
