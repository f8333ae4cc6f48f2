/* The number formats: their tables, their rounding, and torchao's codes for a known block. */
#include "tests/support/check.h"

#include <stdlib.h>

#include "base/file.h"
#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"

/* The checksums are those of torchao's tables; the oracle tests compare entry by entry. */
static void codebooks_are_pinned(void **state) {
    static const struct {
        StateFormat format;
        uint32_t crc32;
        int index;
        float entry;
    } codebooks[] = {
        {STATE_S8, 0x1b137aeb, 200, 0x1.de6666p-3f},
        {STATE_U8, 0xe871278f, 1, 0x1.5cf754p-22f},
        {STATE_S4, 0x59b750ea, 8, 0x1.6872bp-8f},
        {STATE_U4, 0xb1a09b9b, 0, 0.0625f},
    };
    for (int64_t i = 0; i < COUNT(codebooks); i++) {
        const float *codebook = state_codebook(codebooks[i].format);
        Checksum sum = {0};
        checksum_add(&sum, codebook,
                     (int64_t)sizeof(float) << STATE_FORMATS[codebooks[i].format].bits);
        assert_int_equal(sum.crc32, codebooks[i].crc32);
        assert_true(codebook[codebooks[i].index] == codebooks[i].entry);
    }
}

/* arXiv 2309.01507 gives 0.0033 as the least positive entry of its dynamic codebook. */
static void the_ablations_codebooks_are_as_defined(void **state) {
    static const double dynamic[] = {0,       0.00325, 0.00775, 0.02125, 0.04375, 0.06625,
                                     0.08875, 0.15625, 0.26875, 0.38125, 0.49375, 0.60625,
                                     0.71875, 0.83125, 0.94375, 1};
    for (int code = 0; code < 256; code++) {
        assert_true(state_codebook(STATE_SL8)[code] == (float)((code - 127) / 127.));
        assert_true(state_codebook(STATE_UL8)[code] == (float)(code / 255.));
        if (code >= 16) continue;
        assert_true(state_codebook(STATE_SL4)[code] == (float)((code - 7) / 7.));
        assert_true(state_codebook(STATE_UL4)[code] == (float)(code / 15.));
        /* An entry is six roundings away from its definition. */
        assert_true(fabs(state_codebook(STATE_UD4)[code] - dynamic[code]) <=
                    6 * 0x1p-24 * dynamic[code]);
    }
}

static Moment moment_in(StateFormat format, int64_t block_size, uint8_t *codes, float *scales,
                        int64_t count) {
    return (Moment){format, block_size, false, tensor_make(codes, DTYPE_U8, 1, count),
                    tensor_make(scales, DTYPE_F32, 1, ceil_div(count, block_size))};
}

static void a_known_block_has_torchaos_codes(void **state) {
    static const struct {
        StateFormat format;
        bool squared;
        const char *start;
        int sum;
        float scale;
    } blocks[] = {
        {STATE_S8, false, "\x00\x34\xda\x0e\x4e\xe8\x1c\xc1", 32303, 0x1.9p-1f},
        {STATE_U8, true, "\xff\x67\x91\xcb\x28\xb2\xa3\x45", 37516, 0x1.388p-1f},
        {STATE_S4, false, "\x03\xc0\x4d\x1a\xe2\xc0\x3c\x17", 7726, 0x1.9p-1f},
        {STATE_U4, true, "\xf0\x39\x06\x50\xb2\x1d\x04\x80", 5091, 0x1.388p-1f},
        {STATE_E4M3, false, "\xfe\xef\x75\xfb\xdd\x7a\xf8\x68", 45517, 0x1.c92492p-10f},
    };
    for (int64_t b = 0; b < COUNT(blocks); b++) {
        int64_t size = STATE_FORMATS[blocks[b].format].block_size;
        float x[256], scale = 0;
        uint8_t codes[256] = {0};
        for (int i = 0; i < size; i++)
            x[i] = powf((float)(37 * i % 101 - 50) / 64, blocks[b].squared ? 2 : 1);
        Moment moment = moment_in(blocks[b].format, size, codes, &scale, size);
        reference_encode(&moment, x, 0, size, 0);
        int sum = 0;
        for (int i = 0; i < 256; i++) sum += codes[i];
        assert_memory_equal(codes, blocks[b].start, 8);
        assert_int_equal(sum, blocks[b].sum);
        assert_true(scale == blocks[b].scale);
    }
}

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static void search_finds_the_nearest_entry_of_any_codebook(void **state) {
    for (int bits = 4; bits <= 8; bits += 4) {
        float codebook[256];
        for (int c = 0; c < 1 << bits; c++) codebook[c] = (float)random_uniform(1, (uint64_t)c);
        qsort(codebook, (size_t)1 << bits, sizeof *codebook, ascending);
        for (uint64_t i = 0; i < 32768; i++) {
            float y = (float)random_uniform(2, i);
            int nearest = 0;
            for (int c = 1; c < 1 << bits; c++)
                if (fabs((double)codebook[c] - y) <= fabs((double)codebook[nearest] - y))
                    nearest = c;
            assert_int_equal(codebook_nearest(codebook, bits, y), nearest);
        }
    }
}

/* Every float within 40 of a tie between two codes, and a spread of all magnitudes, of both signs.
 * Every 16th value is the format's largest, so that each block's scale is exactly 1. */
static int64_t fill_hard_cases(float *x, StateFormat format) {
    const float *codebook = state_codebook(format), largest = STATE_FORMATS[format].max_value;
    int64_t count = 0;
    for (uint32_t c = 0; c + 1 < (codebook ? 1u << STATE_FORMATS[format].bits : FLOAT8_NAN); c++) {
        float tie = codebook ? (codebook[c] + codebook[c + 1]) / 2
                             : (float8_value(E4M3, c) + float8_value(E4M3, c + 1)) / 2;
        for (uint32_t k = 0; k < 200; k++) {
            if (count % 16 == 0) x[count++] = largest;
            float near = float_from_bits(float_to_bits(tie) + k / 2 - 40);
            float any = float_from_bits(random_bits(c, k) % float_to_bits(largest));
            x[count++] = (k % 2 ? -1.f : 1.f) * (k < 162 ? near : any);
        }
    }
    return count;
}

/* With beta1 = 0 the first moment is the gradient, so the update encodes whatever it is given. */
static void vector_code_rounds_like_scalar_code(void **state) {
    enum { MOST = 256 * 220 };
    static float x[MOST], weights[MOST], v[MOST], scales[MOST];
    static uint8_t wanted[MOST], got[MOST];
    for (StateFormat format = 0; format < STATE_FORMAT_COUNT; format++) {
        StateKind kind = STATE_FORMATS[format].kind;
        if (kind != STORES_CODEBOOK && kind != STORES_NEAREST) continue;
        int64_t n = fill_hard_cases(x, format);
        for (int set = 0; cpu_kernel_set(set); set++) {
            Arena arena = {0};
            Device *device = cpu_open(cpu_kernel_set(set)->name, 2, &arena, &test_error);
            expect_ok(device);
            Stream *s = &device->compute;
            device->workspace =
                arena_array(&arena, s->run->workspace_bytes(s, (KernelLimits){0}), 1, &test_error);
            memset(got, 0, sizeof got);
            AdamTensor t = {.weight = tensor_make(weights, DTYPE_F32, 1, n),
                            .grad = tensor_make(x, DTYPE_F32, 1, n),
                            .m = moment_in(format, 16, got, scales, n),
                            .v = {.values = tensor_make(v, DTYPE_F32, 1, n)}};
            s->run->adam_update(s, &t, 1,
                                &(AdamStep){.m_rate = 1,
                                            .m_correction = 1,
                                            .v_correction = 1,
                                            .eps = 1,
                                            .like_torchao = true,
                                            .grad_squares = &(double){1}});
            Moment direct = moment_in(format, 16, wanted, scales, n);
            reference_encode(&direct, x, 0, n, 0);
            assert_memory_equal(got, wanted, (size_t)ceil_div(n * STATE_FORMATS[format].bits, 8));
            arena_free(&arena);
        }
    }
}

/* What sharding relies on: a run of whole blocks has the same codes wherever it lies. */
static void slicing_commutes_with_coding(void **state) {
    enum { N = 4096, HALF = N / 2 };
    for (StateFormat format = 0; format < STATE_FORMAT_COUNT; format++) {
        const StateTraits *traits = &STATE_FORMATS[format];
        if (traits->block_size == 0) continue;
        float x[N], scales[N], half_scales[N], whole[N], part[HALF];
        uint8_t codes[N], half_codes[N];
        for (int i = 0; i < N; i++) x[i] = random_normal(3, (uint64_t)i) * (float)(i + 1);
        Moment all = moment_in(format, traits->block_size, codes, scales, N);
        Moment half = moment_in(format, traits->block_size, half_codes, half_scales, HALF);
        reference_encode(&all, x, 0, N, 7);
        reference_decode(whole, &all, 0, N);
        for (int64_t first = 0; first < N; first += HALF) {
            reference_encode(&half, x + first, 0, HALF, dither_at(7, first));
            reference_decode(part, &half, 0, HALF);
            assert_memory_equal(half_codes, codes + first * traits->bits / 8,
                                HALF * traits->bits / 8);
            assert_memory_equal(part, whole + first, sizeof part);
        }
    }
}

static const struct {
    StateFormat format;
    uint32_t least, most; /* of the codes that rise with their value */
    float least_value;
} DITHERED[] = {{STATE_R8, 1, 255, -127},    {STATE_R4, 1, 15, -7}, {STATE_L8, 0, 255, 0x1.2p-32f},
                {STATE_L4, 0, 15, 0x1p-23f}, {STATE_F8, 0, 126, 0}, {STATE_P8, 1, 126, 0x1p-9f}};

/* Saved state depends on these values. */
static void dithered_codes_are_pinned(void **state) {
    for (uint32_t code = 0; code < 256; code++) {
        assert_true(state_value(STATE_R8, NULL, code) == (float)code - 128);
        assert_true(state_value(STATE_L8, NULL, code) ==
                    ldexpf((float)(8 + (code + 1) % 8), (int)(code + 1) / 8 - 35));
        if ((code & FLOAT8_NAN) != FLOAT8_NAN)
            assert_true(state_value(STATE_F8, NULL, code) == float8_value(E4M3, code));
        if (code < FLOAT8_NAN)
            assert_true(state_value(STATE_P8, NULL, code) == float8_value(E4M3, code));
        if (code >= 16) continue;
        assert_true(state_value(STATE_R4, NULL, code) == (float)code - 8);
        assert_true(state_value(STATE_L4, NULL, code) ==
                    ldexpf(1, code < 8 ? 2 * (int)code - 23 : (int)code - 15));
    }
    assert_true(approx_sqrt(4) == 2 && approx_sqrt(2) == 1.5f && approx_sqrt(0) > 0);
}

/* Between two codes, the upper is taken with the probability that keeps the mean. 8,192 evenly
 * spread dithers show that to 1e-3, and L4's third is 171/512, which is off by less. */
static void dithering_is_unbiased(void **state) {
    enum { DRAWS = 8192 };
    for (int i = 0; i < COUNT(DITHERED); i++) {
        StateFormat format = DITHERED[i].format;
        assert_true(state_value(format, state_codebook(format), DITHERED[i].least) ==
                    DITHERED[i].least_value);
        assert_true(state_value(format, state_codebook(format), DITHERED[i].most) ==
                    STATE_FORMATS[format].max_value);
        for (uint32_t code = DITHERED[i].least; code < DITHERED[i].most; code++) {
            float low = state_value(format, state_codebook(format), code),
                  step = state_value(format, state_codebook(format), code + 1) - low;
            float share = (float)(random_bits(5, code) % 8) / 8, ups = 0;
            for (int draw = 0; draw < DRAWS; draw++) {
                uint32_t up = state_code(format, state_codebook(format), 0, low + share * step, 1,
                                         dither_at(code, draw)) -
                              code;
                assert_true(up <= (share > 0));
                ups += (float)up;
            }
            expect(fabsf(ups / DRAWS - share) <= 2e-3, "%s rounds %g of a step up in %g of cases",
                   STATE_FORMATS[format].name, share, ups / DRAWS);
        }
    }
}

/* A scale's rounding can put the largest value just beyond the last code. */
static void dithered_codes_stay_in_range(void **state) {
    for (int i = 0; i < COUNT(DITHERED); i++) {
        StateFormat format = DITHERED[i].format;
        float beyond = STATE_FORMATS[format].max_value * (1 + 0x1p-20f);
        assert_int_equal(state_code(format, state_codebook(format), 0, beyond, 1, UINT32_MAX),
                         DITHERED[i].most);
        if (DITHERED[i].least_value > 0)
            assert_int_equal(state_code(format, state_codebook(format), 0, 0, 1, 0),
                             DITHERED[i].least);
    }
    assert_int_equal(state_code(STATE_F8, NULL, 0, -20, 1, 0), float8_nearest(E4M3, -20));
}

static void e4m3_rounds_to_even_and_saturates(void **state) {
    for (uint32_t code = 0; code < 256; code++)
        assert_int_equal(float8_nearest(E4M3, float8_value(E4M3, code)) & 0xff, code);
    static const float pairs[][2] = {
        {0x1p-10f, 0}, {0x1.01p-10f, 0x1p-9f}, {0x3p-10f, 0x1p-8f}, {17, 16}, {19, 20},
        {1e9f, 448},   {-INFINITY, -448}};
    for (int64_t i = 0; i < COUNT(pairs); i++)
        assert_true(float8_value(E4M3, float8_nearest(E4M3, pairs[i][0])) == pairs[i][1]);
    assert_true(isnan(float8_value(E4M3, FLOAT8_NAN)));
}

static float through(DType dtype, float x) {
    uint16_t narrow;
    dtype_convert(&narrow, dtype, &x, DTYPE_F32, 1);
    dtype_convert(&x, DTYPE_F32, &narrow, dtype, 1);
    return x;
}

static void halves_round_to_even(void **state) {
    for (DType dtype = DTYPE_BF16; dtype <= DTYPE_F16; dtype++) {
        uint16_t last = dtype == DTYPE_F16 ? 0x7bff : 0x7f00;
        for (uint16_t code = 0; code < last; code++) {
            float pair[2];
            dtype_convert(pair, DTYPE_F32, (uint16_t[]){code, code + 1}, dtype, 2);
            float tie = pair[0] + (pair[1] - pair[0]) / 2;
            assert_true(through(dtype, -pair[0]) == -pair[0] &&
                        through(dtype, tie) == pair[code % 2]);
            assert_true(through(dtype, nextafterf(tie, 0)) == pair[0]);
            assert_true(through(dtype, nextafterf(tie, INFINITY)) == pair[1]);
        }
        assert_true(isinf(through(dtype, FLT_MAX)) &&
                    isnan(through(dtype, float_from_bits(0x7f800001))));
    }
    assert_true(through(DTYPE_F16, 65519) == 65504 && through(DTYPE_F16, 0x1p-24f) == 0x1p-24f);
}

static void stochastic_rounding_is_unbiased(void **state) {
    for (uint64_t i = 0; i < 32; i++) {
        float x = (float)(100 * random_uniform(4, i));
        double over_all_draws = 0, sampled = 0;
        for (uint32_t r = 0; r < 1 << 16; r++)
            over_all_draws += bf16_to_float(bf16_stochastic(x, r));
        for (uint64_t r = 0; r < 100000; r++)
            sampled += bf16_to_float(bf16_stochastic(x, random_bits(i, r)));
        assert_true(over_all_draws / (1 << 16) == x);
        assert_true(fabs(sampled / 100000 - x) <= 3e-5 + 3e-5 * x); /* torchao's own bound */
    }
}

static void stochastic_rounding_keeps_what_is_not_finite(void **state) {
    for (uint32_t r = 0; r < 1 << 16; r += 0xffff) {
        assert_true(isnan(bf16_to_float(bf16_stochastic(float_from_bits(0x7fffffff), r))));
        assert_true(isnan(bf16_to_float(bf16_stochastic(float_from_bits(0x7f800001), r))));
        assert_true(bf16_to_float(bf16_stochastic(-INFINITY, r)) == -INFINITY);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(codebooks_are_pinned),
        cmocka_unit_test(the_ablations_codebooks_are_as_defined),
        cmocka_unit_test(a_known_block_has_torchaos_codes),
        cmocka_unit_test(search_finds_the_nearest_entry_of_any_codebook),
        cmocka_unit_test(vector_code_rounds_like_scalar_code),
        cmocka_unit_test(slicing_commutes_with_coding),
        cmocka_unit_test(dithered_codes_are_pinned),
        cmocka_unit_test(dithering_is_unbiased),
        cmocka_unit_test(dithered_codes_stay_in_range),
        cmocka_unit_test(e4m3_rounds_to_even_and_saturates),
        cmocka_unit_test(halves_round_to_even),
        cmocka_unit_test(stochastic_rounding_is_unbiased),
        cmocka_unit_test(stochastic_rounding_keeps_what_is_not_finite),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
