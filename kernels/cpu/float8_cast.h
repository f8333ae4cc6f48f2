/* kernels/cpu/float8_cast.h: casts x to float8, as x and as x^T, in one pass.
 *
 * The cast takes a patch of x at a time. To transpose bytes, it gathers the codes of four rows of a
 * column into a 32-bit word, and then transposes squares of words as if they were floats. */
#pragma once

#include "base/threads.h"
#include "kernels/cpu/simd.h"
#include "kernels/device.h"

enum { PATCH_ROWS = 64, PATCH_COLS = 256, WORD_ROWS = PATCH_ROWS / 4 };

typedef struct {
    int64_t row, rows, col, cols; /* padding included */
    int64_t filled;               /* the columns that are not padding */
    float values[PATCH_COLS];     /* of one row */
    uint32_t codes[PATCH_COLS];
    float col_scales[PATCH_COLS];
    uint32_t words[WORD_ROWS][PATCH_COLS];
    uint64_t underflowed, saturated;
} Patch;

INLINE float scale_of_line(const Float8Cast *op, const Float8Matrix *m, const float *line_amax,
                           int64_t line) {
    if (line >= m->codes.rows) return 0;
    return float8_scale(m->format, m->is_rowwise ? line_amax[line] : *op->amax.of_all,
                        op->scale_rule);
}

static void write_inverse_scales(const Float8Cast *op, const Float8Matrix *m,
                                 const float *line_amax) {
    int64_t count = !m->codes.data ? 0 : m->is_rowwise ? float8_padded(m->codes.rows) : 1;
    for (int64_t line = 0; line < count; line++)
        m->inverse_scales[line] =
            line < m->codes.rows ? 1 / scale_of_line(op, m, line_amax, line) : 0;
}

/* A patch's rows are too short for the hardware prefetcher, so this prefetches a later one. */
INLINE void read_values(Patch *patch, Tensor x, int64_t n) {
    enum { AHEAD = 4 };
    x = tensor_cols(x, patch->col, patch->filled);
    Row row = row_of(x, n), later = row_of(x, size_min(n + AHEAD, x.rows - 1));
    for (int64_t c = 0; c < patch->cols; c += LANES) {
        row_prefetch(later, c);
        vec_store(patch->values + c, row_load(row, c));
    }
}

/* Casts one row with the patch's column scales if `by_cols`, and else with `scale`. */
INLINE void find_codes(Patch *patch, Float8Format format, bool by_cols, float scale) {
    int64_t cols = patch->cols;
#pragma omp simd
    for (int64_t c = 0; c < cols; c++)
        patch->codes[c] =
            float8_code(format, patch->values[c], by_cols ? patch->col_scales[c] : scale);
    /* a NaN scale made the padding NaN */
    for (int64_t c = patch->filled; c < cols; c++) patch->codes[c] = 0;
}

INLINE void count_codes(Patch *patch, Float8Format format) {
    int64_t cols = patch->cols;
    uint32_t underflowed = 0, saturated = 0;
#pragma omp simd reduction(+ : underflowed, saturated)
    for (int64_t c = 0; c < cols; c++) {
        underflowed += float8_underflowed(patch->values[c], patch->codes[c]);
        saturated += float8_saturated(format, patch->codes[c]);
    }
    patch->underflowed += underflowed;
    patch->saturated += saturated;
}

INLINE void store_straight(Tensor codes, const Patch *patch, int64_t r) {
    uint8_t *bytes = tensor_at(codes, patch->row + r, patch->col);
    int64_t cols = patch->cols;
#pragma omp simd
    for (int64_t c = 0; c < cols; c++) bytes[c] = (uint8_t)patch->codes[c];
}

/* Each row shifts the earlier rows down by a byte, so the first of four ends in the lowest byte. */
INLINE void add_to_words(Patch *patch, int64_t r) {
    uint32_t *words = patch->words[r / 4];
    int64_t cols = patch->cols;
#pragma omp simd
    for (int64_t c = 0; c < cols; c++) words[c] = words[c] >> 8 | patch->codes[c] << 24;
}

/* Row r of the patch. `format` is a constant at every call. */
INLINE void cast_row(const Float8Cast *op, Float8Format format, Patch *patch, int64_t r) {
    const Float8Matrix *straight = &op->straight;
    read_values(patch, op->x, patch->row + r);
    if (straight->codes.data) {
        find_codes(patch, format, false,
                   scale_of_line(op, straight, op->amax.of_rows, patch->row + r));
        store_straight(straight->codes, patch, r);
        if (op->tally) count_codes(patch, format);
    }
    if (!op->transposed.codes.data) return;
    bool same_codes = straight->codes.data && !straight->is_rowwise && !op->transposed.is_rowwise;
    if (!same_codes) find_codes(patch, format, true, 0);
    add_to_words(patch, r);
}

/* For a row that is padding, or that already holds codes. */
static void copy_row(const Float8Cast *op, Patch *patch, int64_t r) {
    int64_t n = patch->row + r, filled = n < op->x.rows ? patch->filled : 0;
    const uint8_t *bytes = filled ? tensor_at(op->x, n, patch->col) : NULL;
    for (int64_t c = 0; c < filled; c++) patch->codes[c] = bytes[c];
    for (int64_t c = filled; c < patch->cols; c++) patch->codes[c] = 0;
    if (op->straight.codes.data) store_straight(op->straight.codes, patch, r);
    if (op->transposed.codes.data) add_to_words(patch, r);
}

static void transpose_words(Tensor codes, const Patch *patch) {
    for (int64_t c = 0; c < patch->cols; c += LANES) {
        for (int64_t r = 0; r < patch->rows; r += 4 * LANES) {
            int64_t bytes = size_min(4 * LANES, patch->rows - r);
            uint8_t *out = tensor_at(codes, patch->col + c, patch->row + r);
            Vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++)
                memcpy(&square[i], &patch->words[r / 4 + i][c], sizeof(Vec));
            vec_transpose(square);
            if (bytes == sizeof(Vec)) {
                UNROLL for (int i = 0; i < LANES; i++)
                    memcpy(out + i * codes.stride, &square[i], sizeof(Vec));
            } else {
                for (int i = 0; i < LANES; i++)
                    memcpy(out + i * codes.stride, &square[i], (size_t)bytes);
            }
        }
    }
}

static void cast_patch(const Float8Cast *op, Patch *patch) {
    Float8Format format = (op->straight.codes.data ? &op->straight : &op->transposed)->format;
    for (int64_t r = 0; r < patch->rows; r++) {
        if (patch->row + r >= op->x.rows || op->x.dtype == DTYPE_U8)
            copy_row(op, patch, r);
        else if (format == E4M3)
            cast_row(op, E4M3, patch, r);
        else
            cast_row(op, E5M2, patch, r);
    }
    if (op->transposed.codes.data) transpose_words(op->transposed.codes, patch);
}

/* A thread's patches go down the columns, so it seldom has to recompute the column scales. */
static void cast_patches(Worker *w, const void *args) {
    const Float8Cast *op = args;
    int64_t rows = float8_padded(op->x.rows), cols = float8_padded(op->x.cols);
    int64_t down = ceil_div(rows, PATCH_ROWS);
    Patch patch = {.col = -1};
    EACH_TASK(i, w) {
        int64_t col = i / down * PATCH_COLS;
        for (int64_t c = 0; col != patch.col && c < PATCH_COLS; c++)
            patch.col_scales[c] = scale_of_line(op, &op->transposed, op->amax.of_cols, col + c);
        patch.row = i % down * PATCH_ROWS, patch.rows = size_min(PATCH_ROWS, rows - patch.row);
        patch.col = col, patch.cols = size_min(PATCH_COLS, cols - col);
        patch.filled = size_min(patch.cols, op->x.cols - col);
        cast_patch(op, &patch);
    }
    if (!op->tally || !op->straight.codes.data) return;
    workers_lock();
    op->tally->underflowed += patch.underflowed;
    op->tally->saturated += patch.saturated;
    workers_unlock();
}

static void float8_cast(Stream *s, const Float8Cast *op) {
    int64_t down = ceil_div(float8_padded(op->x.rows), PATCH_ROWS);
    int64_t across = ceil_div(float8_padded(op->x.cols), PATCH_COLS);
    parallel_for(s->device->threads, down * across, cast_patches, op);
    write_inverse_scales(op, &op->straight, op->amax.of_rows);
    write_inverse_scales(op, &op->transposed, op->amax.of_cols);
    if (op->tally && op->straight.codes.data) op->tally->values += (uint64_t)tensor_count(op->x);
}
