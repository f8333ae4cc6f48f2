#include "kernels/math/state_formats.h"

#include <pthread.h>

const StateTraits STATE_FORMATS[STATE_FORMAT_COUNT] = {
    [STATE_F32] = {"fp32", "fp32", DTYPE_F32, .bits = 32},
    [STATE_BF16] = {"bf16", "bf16", DTYPE_BF16, .bits = 16},
    [STATE_FACTORED] = {"factored", "factored", DTYPE_F32, .bits = 32},
    [STATE_S8] = {"s8", "8bit", DTYPE_U8, .bits = 8, .block_size = 256, .largest = 1,
                  .has_codebook = true},
    [STATE_U8] = {"u8", "8bit", DTYPE_U8, .bits = 8, .block_size = 256, .largest = 1,
                  .has_codebook = true, .starts_at_zero = true},
    [STATE_SL8] = {"sl8", "8bit", DTYPE_U8, .bits = 8, .block_size = 256, .largest = 1,
                   .has_codebook = true},
    [STATE_UL8] = {"ul8", "8bit", DTYPE_U8, .bits = 8, .block_size = 256, .largest = 1,
                   .has_codebook = true, .starts_at_zero = true},
    [STATE_S4] = {"s4", "4bit", DTYPE_U8, .bits = 4, .block_size = 128, .largest = 1,
                  .has_codebook = true},
    [STATE_UD4] = {"ud4", "4bit", DTYPE_U8, .bits = 4, .block_size = 128, .largest = 1,
                   .has_codebook = true, .starts_at_zero = true},
    [STATE_SL4] = {"sl4", "4bit", DTYPE_U8, .bits = 4, .block_size = 128, .largest = 1,
                   .has_codebook = true},
    [STATE_UL4] = {"ul4", "4bit", DTYPE_U8, .bits = 4, .block_size = 128, .largest = 1,
                   .has_codebook = true, .starts_at_zero = true},
    [STATE_U4] = {"u4", "4bit", DTYPE_U8, .bits = 4, .block_size = 128, .largest = 1,
                  .has_codebook = true},
    [STATE_E4M3] = {"e4m3", "fp8", DTYPE_U8, .bits = 8, .block_size = 256, .largest = E4M3_MAX,
                    .starts_at_zero = true},
    [STATE_R8] = {"r8", "8bit", DTYPE_U8, .bits = 8, .block_size = 256, .largest = 127},
    [STATE_R4] = {"r4", "4bit", DTYPE_U8, .bits = 4, .block_size = 128, .largest = 7},
    [STATE_L8] = {"l8", "8bit", DTYPE_U8, .bits = 8, .block_size = 256, .largest = 1},
    [STATE_L4] = {"l4", "4bit", DTYPE_U8, .bits = 4, .block_size = 128, .largest = 1},
    [STATE_F8] = {"e4m3", "fp8", DTYPE_U8, .bits = 8, .block_size = 256, .largest = E4M3_MAX},
    [STATE_P8] = {"e4m3", "fp8", DTYPE_U8, .bits = 8, .block_size = 256, .largest = E4M3_MAX},
};

static float codebooks[STATE_FORMAT_COUNT][256];

static void fill_codebooks(void) {
    for (StateFormat format = 0; format < STATE_FORMAT_COUNT; format++) {
        const StateTraits *traits = &STATE_FORMATS[format];
        for (int code = 0; traits->has_codebook && code < 1 << traits->bits; code++)
            codebooks[format][code] = codebook_entry(format, traits->bits, code);
    }
}

const float *state_codebook(StateFormat format) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_codebooks);
    return STATE_FORMATS[format].has_codebook ? codebooks[format] : NULL;
}
