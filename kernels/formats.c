#include "kernels/formats.h"

#include <pthread.h>

const StateTraits STATE_FORMATS[STATE_FORMAT_COUNT] = {
    [STATE_F32] = {"fp32", "fp32", DTYPE_F32, .bits = 32},
    [STATE_BF16] = {"bf16", "bf16", DTYPE_BF16, .bits = 16},
    [STATE_S8] = {"s8", "8bit", DTYPE_U8, .bits = 8, .block_size = 256, .largest = 1,
                  .has_book = true},
    [STATE_U8] = {"u8", "8bit", DTYPE_U8, .bits = 8, .block_size = 256, .largest = 1,
                  .has_book = true, .starts_at_zero = true},
    [STATE_S4] = {"s4", "4bit", DTYPE_U8, .bits = 4, .block_size = 128, .largest = 1,
                  .has_book = true},
    [STATE_U4] = {"u4", "4bit", DTYPE_U8, .bits = 4, .block_size = 128, .largest = 1,
                  .has_book = true},
    [STATE_E4M3] = {"e4m3", "fp8", DTYPE_U8, .bits = 8, .block_size = 256, .largest = E4M3_LARGEST,
                    .starts_at_zero = true},
};

/* Edge j of `cells` equal cells of [0.1, 1], measured from the nearer end with one rounding.
 * That is how PyTorch's linspace rounds, and a third of the entries depend on it. */
static float cell_edge(int j, int cells) {
    float width = (1 - 0.1f) / (float)cells;
    return j < (cells + 1) / 2 ? fmaf(width, (float)j, 0.1f) : fmaf(-width, (float)(cells - j), 1);
}

/* A dynamic book spends its codes on large magnitudes: of the decades up to 1, each has twice as
 * many cells as the one below, and an entry is a cell's midpoint. Zero and +1 complete the table;
 * a signed book mirrors the midpoints but has no -1. */
static void fill_dynamic_book(float *book, int bits, bool is_signed) {
    static const float powers_of_ten[] = {1, 1e-1f, 1e-2f, 1e-3f, 1e-4f, 1e-5f, 1e-6f};
    int size = 1 << bits, decades = bits - 1;
    int zero = is_signed ? size / 2 - 1 : 0, next = zero + 1;
    for (int decade = 0; decade < decades; decade++) {
        int cells = (is_signed ? 1 : 2) << decade;
        for (int j = 0; j < cells; j++) {
            float midpoint = (cell_edge(j, cells) + cell_edge(j + 1, cells)) / 2;
            book[next++] = powers_of_ten[decades - 1 - decade] * midpoint;
        }
    }
    book[zero] = 0;
    book[size - 1] = 1;
    for (int k = 1; k <= zero; k++) book[zero - k] = -book[zero + k];
}

static float books[STATE_FORMAT_COUNT][256];

static void fill_books(void) {
    fill_dynamic_book(books[STATE_S8], 8, true);
    fill_dynamic_book(books[STATE_U8], 8, false);
    fill_dynamic_book(books[STATE_S4], 4, true);
    for (int k = 0; k < 16; k++) books[STATE_U4][k] = (float)(k + 1) / 16;
}

const float *state_book(StateFormat format) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_books);
    return STATE_FORMATS[format].has_book ? books[format] : NULL;
}
