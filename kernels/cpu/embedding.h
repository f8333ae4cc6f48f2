/* kernels/cpu/embedding.h: looking up rows of a table, and the table's gradient. */
#pragma once

#include "kernels/cpu/partition.h"
#include "kernels/cpu/simd.h"
#include "kernels/device.h"

static void embedding_forward(Stream *s, Tensor out, Tensor table, Tensor ids, Tensor addend) {
#pragma omp parallel for num_threads(s->device->threads)
    for (int64_t n = 0; n < out.rows; n++) {
        Row to = row_of(out, n), entry = row_of(table, ((const int32_t *)ids.data)[n]);
        for (int64_t c = 0; c < out.cols; c += LANES) {
            Vec x = row_load(entry, c);
            row_store(to, c, addend.data ? x + row_load(row_of(addend, n), c) : x);
        }
    }
}

/* `out` gets the sum of dout's rows along the linked list that starts at token `first`. */
static void sum_uses(Row out, bool accumulate, Tensor dout, int64_t first, const int64_t *next) {
    for (int64_t c = 0; c < out.length; c += LANES) {
        Vec sum = vec_all(0);
        for (int64_t n = first; n >= 0; n = next[n]) sum += row_load(row_of(dout, n), c);
        row_store(out, c, accumulate ? sum + row_load(out, c) : sum);
    }
}

/* One thread first links the tokens of each id into a list. Each element of the table is then
 * summed by one thread and rounded once: in bf16, adding a frequent token's terms one at a time
 * would lose most of them. One id may be most of a batch, so threads divide the columns first, and
 * the ids only if there are threads to spare. */
static void embedding_backward(Stream *s, Gradient dtable, Tensor dout, Tensor ids,
                               int32_t padding) {
    int64_t table_rows = dtable.tensor.rows;
    int64_t *first_use = s->device->workspace, *next_use = first_use + table_rows;
    for (int64_t id = 0; id < table_rows; id++) first_use[id] = -1;
    for (int64_t n = dout.rows - 1; n >= 0; n--) {
        int32_t id = ((const int32_t *)ids.data)[n];
        next_use[n] = first_use[id];
        if (id != padding) first_use[id] = n;
    }
    int64_t across = size_min(s->device->threads, ceil_div(dout.cols, SUM_COLS));
    int64_t down = s->device->threads / across;
#pragma omp parallel num_threads(s->device->threads)
    {
#pragma omp for nowait
        for (int64_t id = 0; id < (dtable.accumulate ? 0 : table_rows); id++) {
            if (first_use[id] < 0) sum_uses(row_of(dtable.tensor, id), false, dout, -1, NULL);
        }
#pragma omp for nowait
        for (int64_t part = 0; part < down * across; part++) {
            Span cols = span_part(dout.cols, SUM_COLS, across, part % across);
            Tensor out = tensor_cols(dtable.tensor, cols.first, cols.count);
            Tensor terms = tensor_cols(dout, cols.first, cols.count);
            for (int64_t n = 0; n < dout.rows; n++) {
                int64_t id = ((const int32_t *)ids.data)[n];
                if (first_use[id] == n && id % down == part / across)
                    sum_uses(row_of(out, id), dtable.accumulate, terms, n, next_use);
            }
        }
    }
}
