#include "kernels/math/state_formats.h"

#include <pthread.h>

/* name, label, kind, moments, storage, bits, block_size, max_value */
const StateTraits STATE_FORMATS[STATE_FORMAT_COUNT] = {
    [STATE_F32] = {"fp32", "fp32", STORES_FLOATS, FOR_M | FOR_V, DTYPE_F32, 32},
    [STATE_BF16] = {"bf16", "bf16", STORES_FLOATS, FOR_M | FOR_V, DTYPE_BF16, 16},
    [STATE_FACTORED] = {"factored", "factored", STORES_FACTORS, FOR_V, DTYPE_F32, 32},
    [STATE_R8] = {"r8", "8bit", STORES_RATIO, FOR_M, DTYPE_U8, 8, 256, 127},
    [STATE_R4] = {"r4", "4bit", STORES_RATIO, FOR_M, DTYPE_U8, 4, 128, 7},
    [STATE_L8] = {"l8", "8bit", STORES_DITHERED, FOR_V, DTYPE_U8, 8, 256, 1, .min_value = L8_MIN},
    [STATE_L4] = {"l4", "4bit", STORES_DITHERED, FOR_V, DTYPE_U8, 4, 128, 1, .min_value = L4_MIN},
    [STATE_F8] = {"e4m3", "fp8", STORES_DITHERED, FOR_M, DTYPE_U8, 8, 256, E4M3_MAX},
    [STATE_P8] = {"e4m3", "fp8", STORES_DITHERED, FOR_V, DTYPE_U8, 8, 256, E4M3_MAX,
                  .min_value = 0x1p-9f},
    [STATE_E4M3] = {"e4m3", "fp8", STORES_NEAREST, FOR_M | FOR_V, DTYPE_U8, 8, 256, E4M3_MAX,
                    .starts_at_zero = true},
    [STATE_S8] = {"s8", "8bit", STORES_CODEBOOK, FOR_M, DTYPE_U8, 8, 256, 1},
    [STATE_U8] = {"u8", "8bit", STORES_CODEBOOK, FOR_V, DTYPE_U8, 8, 256, 1,
                  .starts_at_zero = true},
    [STATE_SL8] = {"sl8", "8bit", STORES_CODEBOOK, FOR_M, DTYPE_U8, 8, 256, 1},
    [STATE_UL8] = {"ul8", "8bit", STORES_CODEBOOK, FOR_V, DTYPE_U8, 8, 256, 1,
                   .starts_at_zero = true},
    [STATE_S4] = {"s4", "4bit", STORES_CODEBOOK, FOR_M, DTYPE_U8, 4, 128, 1},
    [STATE_UD4] = {"ud4", "4bit", STORES_CODEBOOK, FOR_V, DTYPE_U8, 4, 128, 1,
                   .starts_at_zero = true},
    [STATE_SL4] = {"sl4", "4bit", STORES_CODEBOOK, FOR_M, DTYPE_U8, 4, 128, 1},
    [STATE_UL4] = {"ul4", "4bit", STORES_CODEBOOK, FOR_V, DTYPE_U8, 4, 128, 1,
                   .starts_at_zero = true},
    [STATE_U4] = {"u4", "4bit", STORES_CODEBOOK, FOR_V, DTYPE_U8, 4, 128, 1},
};

static float codebooks[STATE_FORMAT_COUNT][256];

static void fill_codebooks(void) {
    for (StateFormat format = 0; format < STATE_FORMAT_COUNT; format++) {
        const StateTraits *traits = &STATE_FORMATS[format];
        for (int code = 0; traits->kind == STORES_CODEBOOK && code < 1 << traits->bits; code++)
            codebooks[format][code] = codebook_entry(format, traits->bits, code);
    }
}

const float *state_codebook(StateFormat format) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_codebooks);
    return STATE_FORMATS[format].kind == STORES_CODEBOOK ? codebooks[format] : NULL;
}
