/* kernels/math/codebook.h: the codebooks of bitsandbytes and torchao (arXiv 2110.02861).
 *
 * A codebook is an ascending table of 2^bits values in [-1, 1], and a code is an index into the
 * table. Every rounding is torchao's, so equal moments give equal codes. */
#pragma once

#include <math.h>

#include "base/dtype.h"

/* Edge j of `cells` equal cells of [0.1, 1], measured from the nearer end with one rounding.
 * That is how PyTorch's linspace rounds, and a third of the entries depend on it. */
ELEMENTWISE float codebook_cell_edge(int j, int cells) {
    float width = (1 - 0.1f) / (float)cells;
    return j < (cells + 1) / 2 ? fmaf(width, (float)j, 0.1f) : fmaf(-width, (float)(cells - j), 1);
}

/* A dynamic codebook spends its codes on large magnitudes. Each decade up to 1 is cut into twice as
 * many cells as the decade below, and an entry is a cell's midpoint. Zero and +1 complete the
 * table. A signed codebook mirrors the midpoints, but has no -1. */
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

/* The index of the entry nearest to y. A tie goes to the larger entry, and NaN to index 0. */
ELEMENTWISE uint32_t codebook_nearest(const float *codebook, int bits, float y) {
    uint32_t size = 1u << bits, below = 0;
    for (uint32_t step = size / 2; step > 0; step /= 2)
        below += codebook[below + step] <= y ? step : 0;
    uint32_t above = below + 1 < size ? below + 1 : below;
    return y - codebook[below] >= (codebook[above] - codebook[below]) * 0.5f ? above : below;
}
